/* Least-recently-used order that a hit can update with no lock.
 *
 * Time passes in generations, each as long as it takes to add 1/128 of the items. A hit only stamps
 * its item with the current generation, so it seldom writes at all. Each generation has a list, and
 * an item moves to the list of its stamp when it comes up for eviction. That is exact LRU but for
 * the order within a generation, at a constant cost. */
#ifndef BELAY_CACHE_RECENCY_H
#define BELAY_CACHE_RECENCY_H

#include <stdatomic.h>
#include <stdint.h>

#include "objects/list.h"
#include "objects/support.h"

enum { BLY_GENERATIONS = 512 };

/* The stamps and the clock are hints, and order nothing. The rest is its owner's to guard. They
 * wrap round, so once in 2^32 generations an idle item seems recent again. */
typedef _Atomic uint32_t bly_stamp;

typedef struct bly_recency_item {
  bly_stamp *stamp; /* wherever its owner finds it cheapest to reach */
  bly_link link;
} bly_recency_item;

typedef struct bly_recency {
  bly_stamp now;
  bly_link lists[BLY_GENERATIONS]; /* a ring, from `oldest` to `now` */
  uint32_t oldest;
  size_t count, added_now;
} bly_recency;

void bly_recency_init(bly_recency *order);
void bly_recency_add(bly_recency *order, bly_recency_item *item, bly_stamp *stamp);
void bly_recency_remove(bly_recency *order, bly_recency_item *item);

/* The least recently used item other than `spared`, which may be NULL. There must be one. */
bly_recency_item *bly_recency_oldest(bly_recency *order, const bly_recency_item *spared);

/* Any thread, at any time. */
static inline void bly_recency_touch(bly_recency *order, bly_stamp *stamp) {
  uint32_t now = atomic_load_explicit(&order->now, memory_order_relaxed);
  if (BLY_RARELY(atomic_load_explicit(stamp, memory_order_relaxed) != now))
    atomic_store_explicit(stamp, now, memory_order_relaxed);
}

#endif
