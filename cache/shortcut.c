#include "cache/shortcut.h"

belay_status bly_shortcuts_init(bly_shortcuts *shortcuts, void *owner,
                                uint64_t (*hash_of)(const void *handle)) {
  shortcuts->owner = owner;
  shortcuts->hash_of = hash_of;
  shortcuts->buckets = bly_alloc_with(owner, sizeof(bly_bucket), BLY_CACHE_LINE);
  return shortcuts->buckets ? BELAY_OK : BELAY_OUT_OF_MEMORY;
}

/* Puts `handle` in the way that holds `former`, if there is one. One of them is NULL. */
static void replace(bly_shortcuts *shortcuts, const void *former, void *handle) {
  uint64_t hash = shortcuts->hash_of(handle ? handle : former);
  for (unsigned place = 0; place < 2 * BLY_BUCKET_WAYS; place++) {
    bly_bucket *bucket = bly_bucket_of(shortcuts, hash, place / BLY_BUCKET_WAYS);
    unsigned way = place % BLY_BUCKET_WAYS;
    if (bucket->ways[way] != former) continue;
    uint64_t tags = bucket->tags & ~(UINT64_C(0xff) << 8 * way);
    if (handle) tags |= bly_tag_of(hash) << 8 * way;
    bucket->ways[way] = handle;
    atomic_store_explicit(&bucket->tags, tags, memory_order_relaxed);
    return;
  }
}

/* Keeps the buckets at most half full on average. */
static void grow(bly_shortcuts *shortcuts) {
  size_t old_count = shortcuts->mask / sizeof(bly_bucket) + 1;
  if (shortcuts->count <= old_count * BLY_BUCKET_WAYS / 2) return;
  bly_bucket *old = shortcuts->buckets;
  bly_bucket *fresh =
      bly_alloc_with(shortcuts->owner, 2 * old_count * sizeof *fresh, BLY_CACHE_LINE);
  if (!fresh) return;
  shortcuts->buckets = fresh;
  shortcuts->mask = (2 * old_count - 1) * sizeof *fresh;
  for (size_t i = 0; i < old_count; i++)
    for (int way = 0; way < BLY_BUCKET_WAYS; way++) {
      void *handle = atomic_exchange(&old[i].ways[way], NULL);
      if (handle) replace(shortcuts, NULL, handle);
    }
}

void bly_shortcut_add(bly_shortcuts *shortcuts, void *handle) {
  if (!bly_may_lend()) return;
  shortcuts->count++;
  grow(shortcuts);
  bly_lend(handle);
  replace(shortcuts, NULL, handle);
}

void bly_shortcut_remove(bly_shortcuts *shortcuts, void *handle) {
  if (!bly_may_lend()) return;
  shortcuts->count--;
  replace(shortcuts, handle, NULL);
  bly_recall(shortcuts, handle);
}
