/* A hit by the short cut must pass for any other. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "cache/cache.h"
#include "cache/testing/toy.h"
#include "objects/gate.h"
#include "objects/testing/expect.h"
#include "objects/testing/probe.h"

static bool is_on_loan(const belay_cache_entry *entry) {
  return entry && bly_loan_for(bly_this_thread(), entry)->handle == entry;
}

static belay_cache_entry *borrow(belay_cache *cache, int number) {
  touch(cache, number, 1);
  belay_cache_entry *entry = hold(cache, number, 1);
  cr_assert(is_on_loan(entry));
  return entry;
}

/* A hit that was held up would take what it found there for an offer. */
TIDY_TEST(shortcuts, that_were_outgrown_offer_nothing) {
  BELAY_AUTO belay_cache *cache = make_cache(100, NULL);
  bly_bucket *first = cache->index->shortcuts.buckets;
  for (int i = 0; i < 100; i++) touch(cache, i, 1);
  cr_assert_neq(cache->index->shortcuts.buckets, first);
  for (int way = 0; way < BLY_BUCKET_WAYS; way++) cr_assert_null(first->ways[way]);
}

TIDY_TEST(shortcuts, end_when_a_close_reaches_the_cache) {
  BELAY_AUTO belay_cache *cache = make_cache(10, NULL);
  belay_release(borrow(cache, 1));
  CHECK_OK(belay_enter(cache, NULL));
  cr_assert_eq(belay_close(cache), BELAY_BUSY);
  belay_cache_entry *entry;
  cr_assert_eq(fetch_toy(cache, &(recipe){.number = 1}, &entry), BELAY_CLOSED);
  belay_leave(cache);
}

TIDY_TEST(shortcuts, end_when_a_close_reaches_the_entry) {
  BELAY_AUTO belay_cache *cache = make_cache(10, NULL);
  BELAY_AUTO belay_cache_entry *entry = borrow(cache, 1);
  CHECK_OK(belay_enter(entry, NULL));
  cr_assert_eq(belay_close(belay_cache_entry_value(entry)), BELAY_BUSY);
  cr_assert_neq(touch(cache, 1, 1), belay_cache_entry_id(entry));
  belay_leave(entry);
}

TIDY_TEST(shortcuts, give_way_to_the_count_for_a_second_hold) {
  BELAY_AUTO belay_cache *cache = make_cache(10, NULL);
  belay_cache_entry *first = borrow(cache, 1), *second = hold(cache, 1, 1);
  CHECK_OK(belay_cache_clear(cache));
  belay_release(first);
  cr_assert(second == first && toys_open == 1 && stats_of(cache).hits == 2);
  belay_release(second);
  cr_assert_eq(toys_open, 0);
}

TIDY_TEST(shortcuts, leave_the_leak_report_as_it_would_be) {
  BELAY_AUTO belay_cache *cache = make_cache(10, NULL);
  BELAY_AUTO belay_cache_entry *entry = borrow(cache, 1);
  char *on_loan = strdup(probe_report(BELAY_REPORT_LEAKS));
  assert_contains(on_loan, "held by 2 unreleased references");
  belay_release(belay_retain(entry)); /* which returns the loan, and leaves a counted reference */
  cr_assert_not(is_on_loan(entry));
  cr_assert_str_eq(probe_report(BELAY_REPORT_LEAKS), on_loan);
  free(on_loan);
}

Test(shortcuts, do_not_hide_a_wrong_release_from_checking_mode) {
  static char message[KEPT_ERROR_SIZE];
  setenv("BELAY_CHECK", "1", 1);
  belay_set_log(keep_error, message);
  BELAY_AUTO belay_cache *cache = make_cache(10, NULL);
  touch(cache, 1, 1);
  belay_cache_entry *entry = hold(cache, 1, 1);
  for (int i = 0; i < 3; i++) belay_release(entry);
  assert_contains(message, "was released after its last release");
}

/* Only the short cut gives a loan. */
TIDY_TEST(shortcuts, find_nearly_all_keys_of_any_shape_until_they_go) {
  enum { KEPT = 1000 };
  for (size_t size = 4; size <= 36; size += 4)
    for (size_t place = 0; place < size; place += 2) {
      BELAY_AUTO belay_cache *cache = make_cache(KEPT, NULL);
      int lent = 0;
      for (int i = 0; i < 5 * KEPT; i++) {
        bool compiles = i < 3 * KEPT; /* then the last two thousand again */
        uint16_t number = (uint16_t)(compiles ? i : i - 2 * KEPT);
        char key[36] = {0};
        memcpy(key + place, &number, sizeof number);
        BELAY_AUTO belay_cache_entry *entry = NULL;
        belay_cache_get(cache, key, size, compiles ? compile_toy : NULL,
                        &(recipe){.number = number, .cost = 1}, &entry);
        cr_assert(!entry || number_of(entry) == number);
        lent += is_on_loan(entry);
      }
      cr_assert(lent >= KEPT * 98 / 100 && lent <= KEPT, "%d with %zu, %zu", lent, size, place);
      cr_assert_eq(stats_of(cache).hits, KEPT);
    }
}
