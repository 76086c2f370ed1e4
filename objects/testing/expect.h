/* Criterion assertions on Belay's results. */
#ifndef BELAY_OBJECTS_TESTING_EXPECT_H
#define BELAY_OBJECTS_TESTING_EXPECT_H

#include <belay/process.h>
#include <belay/status.h>
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define assert_contains(text, part) cr_assert(strstr(text, part), "no \"%s\" in: %s", part, text)
#define assert_error(part) assert_contains(belay_last_error(), part)

/* A log that expects only errors, and keeps the last in its context. */
enum { KEPT_ERROR_SIZE = 200 };
static inline void keep_error(void *context, belay_log_level level, const char *message) {
  cr_assert_eq(level, BELAY_LOG_ERROR);
  snprintf(context, KEPT_ERROR_SIZE, "%s", message);
}

#endif
