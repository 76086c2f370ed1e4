/* The one seam through which every package allocates, and the reading of option structs. */
#include <stdlib.h>
#include <string.h>

#include "objects/support.h"
#include "objects/system.h"

/* The first allocation settles which allocator is used. */
enum { UNDECIDED, BEING_SET, SYSTEM, CUSTOM };
static atomic_int choice; /* releases `custom` */
static belay_allocator custom;

BLY_COLD static bool settle_on_custom(void) {
  int seen;
  do {
    seen = UNDECIDED;
    atomic_compare_exchange_strong(&choice, &seen, SYSTEM);
  } while (seen < SYSTEM);
  return seen == CUSTOM;
}

bool bly_has_custom_allocator(void) {
  int seen = atomic_load_explicit(&choice, memory_order_acquire);
  return BLY_RARELY(seen != SYSTEM) && (seen == CUSTOM || settle_on_custom());
}

belay_status belay_set_allocator(const belay_allocator *allocator) {
  belay_allocator given;
  BLY_TRY(bly_read_options(allocator, &given, sizeof given, "belay_allocator"));
  if (!given.allocate || !given.deallocate) {
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "an allocator needs both of its functions");
  }
  int expected = UNDECIDED;
  if (!atomic_compare_exchange_strong(&choice, &expected, BEING_SET)) {
    return BLY_FAIL(BELAY_BUSY, "the allocator must be set once, before any other use of Belay");
  }
  custom = given;
  atomic_store(&choice, CUSTOM);
  bly_library_pin(
      (uintptr_t)bly_has_custom_allocator); /* the fork handlers point into this library */
  bly_prepare_for_fork_first();
  bly_library_pin((uintptr_t)given.allocate);
  bly_library_pin((uintptr_t)given.deallocate);
  return BELAY_OK;
}

static void *allocate(size_t count, size_t size, bool zeroed) {
  /* Below this, malloc's per-thread cache, which calloc bypasses, is the faster way to zeros. */
  enum { SMALL = 1024 };
  size_t bytes;
  void *block = NULL;
  if (!__builtin_mul_overflow(count, size, &bytes) && bytes <= PTRDIFF_MAX) {
    if (bytes == 0) bytes = 1;
    bly_before_lock(); /* an allocator has locks too */
    if (bly_has_custom_allocator()) {
      block = custom.allocate(custom.context, bytes);
    } else if (zeroed && bytes > SMALL) {
      block = calloc(1, bytes);
      zeroed = false;
    } else {
      block = malloc(bytes);
    }
    bly_after_unlock();
    if (block && zeroed) memset(block, 0, bytes);
  }
  if (!block) belay_fail(BELAY_OUT_OF_MEMORY, "out of memory for %zu x %zu bytes", count, size);
  return block;
}

void *bly_alloc(size_t count, size_t size) { return allocate(count, size, true); }
void *bly_alloc_raw(size_t count, size_t size) { return allocate(count, size, false); }

void bly_free(void *block) {
  if (!block) return;
  bly_before_lock();
  if (bly_has_custom_allocator()) {
    custom.deallocate(custom.context, block);
  } else {
    free(block);
  }
  bly_after_unlock();
}

char *bly_strdup(const char *text) {
  size_t size = strlen(text) + 1;
  char *copy = bly_alloc_raw(size, 1);
  return copy ? memcpy(copy, text, size) : NULL;
}

belay_status bly_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
  if (needed <= *capacity) return BELAY_OK;
  size_t grown = *capacity < 4 ? 8 : *capacity * 2;
  if (grown < needed) grown = needed;
  void *old, *items = bly_alloc(grown, item_size);
  if (!items) return BELAY_OUT_OF_MEMORY;
  memcpy(&old, array, sizeof old);
  if (old) memcpy(items, old, *capacity * item_size);
  bly_free(old);
  memcpy(array, &items, sizeof items);
  *capacity = grown;
  return BELAY_OK;
}

belay_status bly_convert_options(const void *given, void *out, size_t size,
                                 const char *struct_name) {
  enum { LARGEST_PLAUSIBLE = 4096 };
  size_t given_size = 0;
  if (given) memcpy(&given_size, given, sizeof given_size);
  if (given_size < size) memset(out, 0, size);
  if (!given) return BELAY_OK;
  if (given_size > LARGEST_PLAUSIBLE || given_size % sizeof given_size) {
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "%s: struct_size is %zu; fill it in with the macro",
                    struct_name, given_size);
  }
  if (given_size == 0) {
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "%s: struct_size is not set; use the struct's macro",
                    struct_name);
  }
  for (size_t i = size; i < given_size; i++) {
    if (((const char *)given)[i]) {
      return BLY_FAIL(BELAY_UNSUPPORTED, "%s sets a field that Belay %s does not have", struct_name,
                      BELAY_VERSION);
    }
  }
  memcpy(out, given, given_size < size ? given_size : size);
  return BELAY_OK;
}
