/* The short way to a resident entry with a plain key. A hit reads one cache line here and one of
 * the entry. Its reference is a loan, so it writes to the entry only to renew an old stamp.
 *
 * Each entry lies in the bucket that its hash picks or in that one's twin, unless both were full.
 * So finding nothing here proves nothing, and the index's table decides. */
#ifndef BELAY_CACHE_SHORTCUT_H
#define BELAY_CACHE_SHORTCUT_H

#include "cache/store/bytes.h"
#include "cache/store/hash.h"
#include "objects/loan.h"

enum { BLY_BUCKET_WAYS = 7 };

typedef struct bly_bucket {
  alignas(BLY_CACHE_LINE) _Atomic uint64_t tags; /* a hint: a byte of each way's hash */
  bly_offer ways[BLY_BUCKET_WAYS];
} bly_bucket;

/* One writer at a time. Readers enter no gate and no epoch, so buckets are only freed with `owner`,
 * even those that were outgrown. Together those are smaller than the current ones. */
typedef struct bly_shortcuts {
  /* Each publishes what came before it. A mask that is out of date only picks a wrong bucket. */
  _Atomic(bly_bucket *) buckets;
  _Atomic size_t mask; /* for an offset in bytes */
  size_t count;
  void *owner;
  uint64_t (*hash_of)(const void *handle);
} bly_shortcuts;

belay_status bly_shortcuts_init(bly_shortcuts *shortcuts, void *owner,
                                uint64_t (*hash_of)(const void *handle));

/* The writer holds a reference to a lendable object from the first of these to the second. */
void bly_shortcut_add(bly_shortcuts *shortcuts, void *handle);
void bly_shortcut_remove(bly_shortcuts *shortcuts, void *handle);

/* A brief key is one to two words long. Its size and its first and last word say all about it, and
 * need no loop and no call. */
typedef struct bly_brief_key {
  uint64_t head, tail;
} bly_brief_key;

static inline bool bly_is_brief(bly_bytes key) {
  return BLY_USUALLY(key.size - sizeof(uint64_t) <= sizeof(uint64_t));
}

static inline bly_brief_key bly_brief_of(bly_bytes key) {
  bly_brief_key brief;
  memcpy(&brief.head, key.data, sizeof brief.head);
  memcpy(&brief.tail, (const char *)key.data + key.size - sizeof brief.tail, sizeof brief.tail);
  return brief;
}

/* A brief key gets by with one multiplication: a collision only costs a key its short cut. */
static inline uint64_t bly_shortcut_hash(bly_bytes key) {
#ifdef __SIZEOF_INT128__
  if (bly_is_brief(key)) {
    bly_brief_key brief = bly_brief_of(key);
    __extension__ unsigned __int128 product = brief.head ^ UINT64_C(0x9e3779b97f4a7c15);
    product *= brief.tail ^ UINT64_C(0xc2b2ae3d27d4eb4f);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
  }
#endif
  return XXH3_64bits(key.data, key.size);
}

static inline uint64_t bly_tag_of(uint64_t hash) { return hash >> 56; }

/* `twin` is 0 or 1. */
static inline bly_bucket *bly_bucket_of(bly_shortcuts *shortcuts, uint64_t hash, unsigned twin) {
  size_t offset = (hash ^ twin * sizeof(bly_bucket)) &
                  atomic_load_explicit(&shortcuts->mask, memory_order_acquire);
  return (bly_bucket *)((char *)atomic_load_explicit(&shortcuts->buckets, memory_order_acquire) +
                        offset);
}

/* The top bit of byte N is set if way N is likely to offer a handle with this hash. */
static inline uint64_t bly_bucket_matches(bly_bucket *bucket, uint64_t hash) {
  const uint64_t ones = UINT64_MAX / 0xff >> 8;
  uint64_t differences =
      atomic_load_explicit(&bucket->tags, memory_order_relaxed) ^ bly_tag_of(hash) * ones;
  return (differences - ones) & ~differences & ones << 7;
}

static inline bly_offer *bly_first_match(bly_bucket *bucket, uint64_t matches) {
  return &bucket->ways[(unsigned)__builtin_ctzll(matches) / 8];
}

#endif
