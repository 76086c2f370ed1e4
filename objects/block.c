/* The memory of an object. One block holds the header, the user's struct and the first edges.
 *
 * Each thread keeps the last small block that it freed, for its next object of that size. That is
 * what a common malloc does, at several times the cost. */
#include <string.h>

#include "objects/registry.h"

enum { LEAST = sizeof(bly_object) + sizeof(bly_edge), LARGEST_SPARE = 1024 };
_Static_assert(LARGEST_SPARE / alignof(bly_edge) <= UINT8_MAX + 1, "a header holds the size");

static atomic_bool may_reuse; /* orders nothing */

/* An allocator that holds freed blocks back is looking for stale pointers, as those of
 * AddressSanitizer and Valgrind are. It must see every free, and so must the host's own. */
void bly_decide_on_reuse(void) {
  if (bly_has_custom_allocator()) return;
  volatile uintptr_t addresses[2];
  for (size_t i = 0; i < BLY_COUNT(addresses); i++) {
    void *block = bly_alloc_raw(1, LEAST);
    addresses[i] = (uintptr_t)block;
    bly_free(block);
  }
  atomic_store_explicit(&may_reuse, addresses[0] == addresses[1], memory_order_relaxed);
}

bly_object *bly_allocate_block(size_t size, size_t edge_count, bool lendable) {
  size_t whole = size + edge_count * sizeof(bly_edge), units = whole / alignof(bly_edge);
  bool reusable = atomic_load_explicit(&may_reuse, memory_order_relaxed);
  if (lendable) return bly_slab_allocate(whole, reusable);
  if (BLY_RARELY(whole >= LARGEST_SPARE)) return bly_alloc(1, whole);

  bly_thread *thread = bly_self.thread;
  bly_object *object = thread->spare;
  if (BLY_RARELY(!object || object->spare_size != units)) {
    object = bly_alloc_raw(1, whole);
    if (!object) return NULL;
  } else {
    thread->spare = NULL;
  }
  /* A constant size takes a few stores in place of a call, unless it is much over a cache line. */
  memset(object, 0, BLY_CACHE_LINE);
  memset((char *)object + BLY_CACHE_LINE, 0, LEAST - BLY_CACHE_LINE);
  if (size > LEAST) memset((char *)object + LEAST, 0, size - LEAST);
  object->spare_size = reusable ? (uint8_t)units : 0;
  return object;
}

void bly_free_block(bly_object *object) {
  for (bly_note *note = object->notes, *next; BLY_RARELY(note); note = next) {
    next = note->next;
    bly_free(note);
  }
  if (BLY_RARELY(object->lendable)) {
    bly_slab_free(object);
    return;
  }
  void *block = object;
  bly_thread *thread = bly_self.thread;
  if (object->spare_size && thread) {
    block = thread->spare;
    thread->spare = object;
  }
  bly_free(block);
}
