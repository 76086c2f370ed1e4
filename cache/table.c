#include "cache/table.h"

#include <stdalign.h>

/* ---- The epoch ---- */

/* Readers load the epoch on every hit, so the writer's record is on other cache lines. */
typedef struct shared_lines {
  ck_epoch_t global;
  ck_epoch_record_t writer;
  bly_reader first_readers[BLY_FIRST_READERS];
} shared_lines;

belay_status bly_epoch_init(bly_epoch *epoch, void *owner) {
  epoch->owner = owner;
  shared_lines *lines = bly_alloc_with(owner, sizeof *lines, BLY_CACHE_LINE);
  if (!lines) return BELAY_OUT_OF_MEMORY;
  epoch->global = &lines->global;
  epoch->writer = &lines->writer;
  epoch->segments[0] = lines->first_readers;
  ck_epoch_init(epoch->global);
  ck_epoch_register(epoch->global, epoch->writer, NULL);
  return BELAY_OK;
}

/* Concurrency Kit's callbacks take no context, so the writer leaves its epoch here for them. */
static _Thread_local bly_epoch *writing;

void bly_epoch_destroy(bly_epoch *epoch) {
  writing = epoch;
  if (epoch->writer) ck_epoch_reclaim(epoch->writer);
}

static unsigned segment_of(uint32_t thread) {
  return thread < BLY_FIRST_READERS ? 0 : 32 - (unsigned)__builtin_clz(thread / BLY_FIRST_READERS);
}

/* But for the first segment, this is also the index of its first thread. */
static size_t length_of(unsigned segment) {
  return (size_t)BLY_FIRST_READERS << (segment ? segment - 1 : 0);
}

bly_reader *bly_epoch_find_later_reader(bly_epoch *epoch, uint32_t thread) {
  unsigned segment = segment_of(thread);
  bly_reader *readers = atomic_load_explicit(&epoch->segments[segment], memory_order_acquire);
  return readers ? &readers[thread - length_of(segment)] : NULL;
}

bly_reader *bly_epoch_reader(bly_epoch *epoch) {
  uint32_t thread = bly_thread_index();
  bly_reader *reader;
  while (!(reader = bly_epoch_find_reader(epoch, thread))) {
    unsigned segment = segment_of(thread);
    bly_reader *fresh =
        bly_alloc_with(epoch->owner, length_of(segment) * sizeof *fresh, BLY_CACHE_LINE);
    if (!fresh) return NULL;
    atomic_compare_exchange_strong(&epoch->segments[segment], &reader, fresh);
  }
  if (reader->registered) return reader;
  ck_epoch_register(epoch->global, &reader->record, NULL);
  reader->registered = true;
  return reader;
}

uint64_t bly_epoch_hits(bly_epoch *epoch) {
  uint64_t hits = 0;
  for (unsigned segment = 0; segment < BLY_READER_SEGMENTS; segment++) {
    bly_reader *readers = atomic_load_explicit(&epoch->segments[segment], memory_order_acquire);
    for (size_t i = 0; readers && i < length_of(segment); i++)
      hits += atomic_load_explicit(&readers[i].hits, memory_order_relaxed);
  }
  return hits;
}

static void destroy_retired(ck_epoch_entry_t *link) {
  BLY_HAPPENS_AFTER(writing->global);
  bly_retired *retired = BLY_CONTAINER(link, bly_retired, link);
  retired->destroy(retired);
}

void bly_epoch_retire(bly_epoch *epoch, bly_retired *retired, void (*destroy)(void *retired)) {
  retired->destroy = destroy;
  ck_epoch_call(epoch->writer, &retired->link, destroy_retired);
}

void bly_epoch_collect(bly_epoch *epoch) {
  if (!epoch->writer->n_pending) return;
  writing = epoch;
  ck_epoch_poll(epoch->writer);
}

/* ---- Keys ---- */

static unsigned long hash_key(const void *key, unsigned long seed) {
  (void)seed;
  return (unsigned long)((const bly_key *)key)->hash;
}

static bool compare_keys(const void *stored, const void *wanted) {
  BLY_HAPPENS_AFTER(stored);
  return bly_key_equal(stored, wanted);
}

/* ---- Tables ---- */

/* The slots of a table, which readers may still be probing after it has grown. */
typedef struct slots {
  bly_retired retired;
  alignas(max_align_t) char memory[];
} slots;

static void *allocate_slots(size_t size) {
  slots *block = bly_alloc_raw(1, sizeof *block + size);
  return block ? block->memory : NULL;
}

static void free_slots(void *memory, size_t size, bool has_readers) {
  (void)size;
  slots *block = BLY_CONTAINER(memory, slots, memory);
  if (has_readers)
    bly_epoch_retire(writing, &block->retired, bly_free);
  else
    bly_free(block);
}

belay_status bly_table_init(bly_table *table, bly_epoch *epoch) {
  static const struct ck_malloc allocator = {.malloc = allocate_slots, .free = free_slots};
  unsigned mode = CK_HS_MODE_SPMC | CK_HS_MODE_OBJECT | CK_HS_MODE_DELETE;
  if (!ck_hs_init(&table->set, mode, hash_key, compare_keys, (struct ck_malloc *)&allocator, 16, 0))
    return BELAY_OUT_OF_MEMORY;
  table->epoch = epoch;
  return BELAY_OK;
}

void bly_table_destroy(bly_table *table) {
  if (table->epoch) ck_hs_destroy(&table->set);
}

bly_key *bly_table_find(bly_table *table, const bly_key *key) {
  return ck_hs_get(&table->set, hash_key(key, 0), key);
}

belay_status bly_table_insert(bly_table *table, bly_key *key) {
  writing = table->epoch;
  size_t count = ck_hs_count(&table->set);
  if (count > table->peak) table->peak = count;
  /* Tombstones lengthen the probes. Sweeping costs a pass, which this many removals pay for. */
  if (table->removals > 4 * table->peak + 64 && ck_hs_rebuild(&table->set)) table->removals = 0;

  BLY_HAPPENS_BEFORE(key);
  ck_pr_fence_store(); /* the key's contents, before the pointer to it */
  return ck_hs_put(&table->set, hash_key(key, 0), key) ? BELAY_OK : BELAY_OUT_OF_MEMORY;
}

void bly_table_remove(bly_table *table, bly_key *key) {
  ck_hs_remove(&table->set, hash_key(key, 0), key);
  table->removals++;
}
