/* What every package shares and no user sees: memory, options, the log and the trace.
 * Names that cross files but are not public start with `bly_`. */
#ifndef BELAY_OBJECTS_SUPPORT_H
#define BELAY_OBJECTS_SUPPORT_H

#include <belay/process.h>
#include <belay/report.h>
#include <stdatomic.h>

/* A FLATTEN function has all that it calls compiled into it, except what is APART or COLD. */
#define BLY_FLATTEN __attribute__((flatten))
#define BLY_APART __attribute__((noinline))
#define BLY_COLD __attribute__((cold, noinline))
#define BLY_USUALLY(condition) __builtin_expect(!!(condition), 1)
#define BLY_RARELY(condition) __builtin_expect(!!(condition), 0)

/* For declaring a variable that a hot path reads: its address then takes no lookup. */
#ifdef _WIN32
#define BLY_HIDDEN
#else
#define BLY_HIDDEN __attribute__((visibility("hidden")))
#endif

#define BLY_COUNT(array) (sizeof(array) / sizeof *(array))

/* Returns from the enclosing function if `call` fails. */
#define BLY_TRY(call)                    \
  do {                                   \
    belay_status bly_status_ = (call);   \
    if (bly_status_) return bly_status_; \
  } while (0)

/* belay_fail, in a form that shows static analysis which status comes back. */
#define BLY_FAIL(status, ...) (belay_fail(status, __VA_ARGS__), status)

/* The size of the buffer behind belay_last_error. */
enum { BLY_ERROR_SIZE = 2048 };

/* The first address from `start` on that is a multiple of `alignment`. */
static inline void *bly_align(void *start, size_t alignment) {
  return (char *)start + -(uintptr_t)start % alignment;
}

/* Zeroed memory for `count` items, through the host's allocator. NULL, with the error set for
 * BELAY_OUT_OF_MEMORY, only on failure or overflow: a count of zero gives a block too. */
void *bly_alloc(size_t count, size_t size);
/* The same without the zeroing, for large blocks that are about to be overwritten. */
void *bly_alloc_raw(size_t count, size_t size);
/* Zeroed memory that is freed with `handle`, and so outlasts its close. Call it from inside the
 * gate of that or of a dependent. Takes the registry's lock. */
void *bly_alloc_with(void *handle, size_t size, size_t alignment);
void bly_free(void *block);
bool bly_has_custom_allocator(void);
char *bly_strdup(const char *text);

/* Makes room for `needed` items in the array whose pointer is at `array`, at least doubling it.
 * New items are zeroed. On failure the array is unchanged. */
belay_status bly_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);

/* Whether a caller's option struct is of our version, and so can be read in place. */
static inline bool bly_options_fit(const void *given, size_t size) {
  return given && *(const size_t *)given == size;
}

/* Copies a caller's option struct, older or newer than ours, into the `size` bytes at `out`. Fields
 * that it lacks become zero, as all do if it is NULL. One that we lack is refused unless zero. */
BLY_COLD belay_status bly_convert_options(const void *given, void *out, size_t size,
                                          const char *struct_name);
static inline belay_status bly_read_options(const void *given, void *out, size_t size,
                                            const char *struct_name) {
  if (!bly_options_fit(given, size)) return bly_convert_options(given, out, size, struct_name);
  __builtin_memcpy(out, given, size);
  return BELAY_OK;
}

/* Sends a line to the host's log callback, or to standard error under BELAY_LOG. Hold no lock. */
void bly_log(belay_log_level level, const char *format, ...) BELAY_PRINTF(2, 3);

/* Whether a trace is being written, so that a hot path can skip reading the clock. */
BLY_HIDDEN extern atomic_bool bly_trace_is_on;
static inline bool bly_tracing(void) {
  return BLY_RARELY(atomic_load_explicit(&bly_trace_is_on, memory_order_relaxed));
}

/* belay_trace_span on a row of its own, such as a GPU queue's, rather than on this thread's. */
void bly_trace_on_row(uint32_t row, const char *category, const char *name, const char *detail,
                      uint64_t start, uint64_t end);

/* For accessors: whether `handle` is ours and of `type`, open or not. Never sets the error. */
bool bly_has_type(const void *handle, const belay_type *type);

/* Registers the exit hook once more, for good. Call it after loading a driver: it covers the
 * moment in belay_exit_hook_renew when the moving registration is withdrawn. */
void bly_exit_hook_anchor(void);

#endif
