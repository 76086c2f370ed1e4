/* Hash tables with one writer at a time and readers that take no lock: Concurrency Kit's ck_hs
 * under ck_epoch. No other file calls that library. */
#ifndef BELAY_CACHE_TABLE_H
#define BELAY_CACHE_TABLE_H

#include <ck_epoch.h>
#include <ck_hs.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "cache/store/bytes.h"
#include "cache/store/hash.h"
#include "objects/gate.h"
#include "objects/list.h"

/* ThreadSanitizer cannot see Concurrency Kit's synchronisation, so it is told of the two edges that
 * we rely on: from inserting a key to finding it, and from a reader's end to a destruction. */
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define BLY_THREAD_SANITIZER
#endif
#endif
#if defined(__SANITIZE_THREAD__) || defined(BLY_THREAD_SANITIZER)
#include <sanitizer/tsan_interface.h>
#define BLY_HAPPENS_BEFORE(address) __tsan_release((void *)(address))
#define BLY_HAPPENS_AFTER(address) __tsan_acquire((void *)(address))
#else
#define BLY_HAPPENS_BEFORE(address) (void)(address)
#define BLY_HAPPENS_AFTER(address) (void)(address)
#endif

/* One thread's part in an epoch, on cache lines of its own. The next thread inherits it. */
typedef struct bly_reader {
  ck_epoch_record_t record;
  bool registered;
  _Atomic uint64_t hits; /* written by its thread only; orders nothing */
} bly_reader;

/* Readers lie in segments, so that they never move. Each after the first doubles their number. */
enum { BLY_FIRST_READERS = 8, BLY_READER_SEGMENTS = 30 };

/* Delays freeing what the writer has removed until no reader can be looking at it. The records are
 * freed with `owner`, so a thread may count a hit in its own while that closes. */
typedef struct bly_epoch {
  _Atomic(bly_reader *) segments[BLY_READER_SEGMENTS]; /* each publishes its zeroed memory */
  ck_epoch_t *global;
  ck_epoch_record_t *writer;
  void *owner;
} bly_epoch;

/* The first member of anything that is retired. */
typedef struct bly_retired {
  ck_epoch_entry_t link;
  void (*destroy)(void *retired);
} bly_retired;

belay_status bly_epoch_init(bly_epoch *epoch, void *owner);

/* Destroys all that is retired. No thread may be using a table. Accepts a zeroed epoch. */
void bly_epoch_destroy(bly_epoch *epoch);

/* The reader of the thread with that index, registered or not. NULL if it has no place yet. */
bly_reader *bly_epoch_find_later_reader(bly_epoch *epoch, uint32_t thread);
static inline bly_reader *bly_epoch_find_reader(bly_epoch *epoch, uint32_t thread) {
  if (BLY_RARELY(thread >= BLY_FIRST_READERS)) return bly_epoch_find_later_reader(epoch, thread);
  return atomic_load_explicit(&epoch->segments[0], memory_order_relaxed) + thread;
}

/* This thread's reader, or NULL if memory ran out. Call it inside a gate. */
bly_reader *bly_epoch_reader(bly_epoch *epoch);

/* The sum over all readers. */
uint64_t bly_epoch_hits(bly_epoch *epoch);

/* What is found between these two is not destroyed until the second. */
static inline void bly_read_begin(bly_reader *reader) { ck_epoch_begin(&reader->record, NULL); }

static inline void bly_read_end(bly_reader *reader) {
  BLY_HAPPENS_BEFORE(reader->record.global);
  ck_epoch_end(&reader->record, NULL);
}

/* For the writer. Collecting destroys what it can, and never waits. */
void bly_epoch_retire(bly_epoch *epoch, bly_retired *retired, void (*destroy)(void *retired));
void bly_epoch_collect(bly_epoch *epoch);

/* What follows the prefix. Keys of different kinds are never equal. */
typedef enum bly_key_kind { BLY_KEY_PLAIN, BLY_KEY_SESSION, BLY_KEY_FINGERPRINT } bly_key_kind;

/* Compared whole and part by part; the hash only finds it. Immutable while it is in a table. */
typedef struct bly_key {
  uint64_t hash;
  bly_bytes prefix, suffix;
  bly_key_kind kind;
} bly_key;

static inline bly_key bly_key_make(bly_bytes prefix, bly_key_kind kind, bly_bytes suffix) {
  uint64_t hash = XXH3_64bits(prefix.data, prefix.size);
  if (kind != BLY_KEY_PLAIN) hash = XXH3_64bits_withSeed(suffix.data, suffix.size, hash + kind);
  return (bly_key){hash, prefix, suffix, kind};
}

/* Copies a key's parts to `bytes`, and returns a key that points there. */
static inline bly_key bly_key_place(char *bytes, const bly_key *key) {
  bly_key copy = *key;
  copy.prefix = bly_bytes_place(&bytes, key->prefix);
  copy.suffix = bly_bytes_place(&bytes, key->suffix);
  return copy;
}

static inline bool bly_key_equal(const bly_key *a, const bly_key *b) {
  return a->hash == b->hash && a->kind == b->kind && bly_bytes_equal(a->prefix, b->prefix) &&
         (a->kind == BLY_KEY_PLAIN || bly_bytes_equal(a->suffix, b->suffix));
}

/* A set of keys, which their owners embed. */
typedef struct bly_table {
  ck_hs_t set;
  bly_epoch *epoch;
  size_t removals, peak; /* the writer's, to know when to sweep out tombstones */
} bly_table;

belay_status bly_table_init(bly_table *table, bly_epoch *epoch);

/* Accepts a zeroed table. The keys are their owners' to free. */
void bly_table_destroy(bly_table *table);

/* These are for the writer, or for a reader between bly_read_begin and bly_read_end. */
bly_key *bly_table_find(bly_table *table, const bly_key *key);

/* For the writer. The key must be absent, and present, respectively. */
belay_status bly_table_insert(bly_table *table, bly_key *key);
void bly_table_remove(bly_table *table, bly_key *key);

#endif
