#include "cache/index.h"

#include "objects/support.h"

/* ---- The object ---- */

static void close_index(void *object) {
  bly_index *index = object;
  bly_table_destroy(&index->routes);
  bly_table_destroy(&index->ids);
  bly_epoch_destroy(&index->epoch);
}

static uint64_t hash_of_entry(const void *handle) {
  const belay_cache_entry *entry = handle;
  return bly_index_shortcut_hash(entry->body->index, entry->body->route.key.prefix);
}

static belay_status open_index(void *object, void *budget) {
  bly_index *index = object;
  index->hash_mask = UINT64_MAX;
  index->budget = *(uint64_t *)budget;
  index->resident.ring = (bly_link)BLY_EMPTY_LIST(index->resident.ring);
  index->marked.ring = (bly_link)BLY_EMPTY_LIST(index->marked.ring);
  bly_recency_init(&index->recency);
  belay_status status = bly_epoch_init(&index->epoch, index);
  if (!status) status = bly_shortcuts_init(&index->shortcuts, index, hash_of_entry);
  if (!status) status = bly_table_init(&index->routes, &index->epoch);
  if (!status) status = bly_table_init(&index->ids, &index->epoch);
  if (status) close_index(index);
  return status;
}

belay_status bly_index_create(uint64_t budget, bly_index **out) {
  static const belay_type type = BELAY_TYPE(.name = "entry index", .size = sizeof(bly_index),
                                            .open = open_index, .close = close_index);
  belay_object_options options = BELAY_OBJECT_OPTIONS(.argument = &budget);
  return belay_create(&type, &options, (void **)out);
}

/* ---- The lock ---- */

bool bly_index_lock_to_close(bly_index *index) {
  if (bly_try_lock(&index->lock)) return true;
  if (bly_lock_until(&index->lock, bly_deadline_after(belay_close_time_left()))) return true;
  belay_abandon("another thread holds the cache's lock");
  return false;
}

/* A release may unload a program, so it has to wait for the unlock. An entry can be revived and
 * evicted again before then, which is why it has a count. */
static void release_later(bly_index *index, belay_cache_entry *entry) {
  if (entry->body->releases_due++) return;
  entry->body->next_to_release = index->to_release;
  index->to_release = entry;
}

void bly_index_unlock(bly_index *index) {
  bly_epoch_collect(&index->epoch);
  for (;;) {
    belay_cache_entry *batch[64];
    bool needs_trace[BLY_COUNT(batch)];
    size_t count = 0;
    for (; index->to_release && count < BLY_COUNT(batch); count++) {
      belay_cache_entry *entry = batch[count] = index->to_release;
      needs_trace[count] = entry->body->eviction_untraced;
      entry->body->eviction_untraced = false;
      if (--entry->body->releases_due == 0) index->to_release = entry->body->next_to_release;
    }
    bool more = index->to_release != NULL;
    bly_unlock(&index->lock);
    while (count--) {
      uint64_t start = needs_trace[count] ? belay_now() : 0;
      if (start) belay_trace_span("cache", "evict", batch[count]->body->label, start, start);
      belay_release(batch[count]);
    }
    if (!more) return;
    bly_lock(&index->lock);
  }
}

/* ---- Resident and marked entries ---- */

static bool is_marked(belay_cache_entry *entry) {
  return atomic_load_explicit(&entry->is_marked, memory_order_relaxed);
}

static void append_to(bly_entry_set *set, belay_cache_entry *entry) {
  bly_list_append(&set->ring, &entry->body->ring);
  set->count++;
  set->bytes += entry->body->bytes;
}

static void take_from(bly_entry_set *set, belay_cache_entry *entry) {
  bly_list_remove(&entry->body->ring);
  set->count--;
  set->bytes -= entry->body->bytes;
}

/* The caller holds a reference to `entry`. */
static void make_resident(bly_index *index, belay_cache_entry *entry) {
  atomic_store_explicit(&entry->is_marked, false, memory_order_relaxed);
  bly_recency_add(&index->recency, &entry->body->recency, &entry->stamp);
  append_to(&index->resident, belay_retain(entry));
  if (entry->body->route.key.kind == BLY_KEY_PLAIN) bly_shortcut_add(&index->shortcuts, entry);
  index->newest = entry;
  bly_index_evict_to_budget(index);
}

static void mark(bly_index *index, belay_cache_entry *entry) {
  if (entry->body->route.key.kind == BLY_KEY_PLAIN) bly_shortcut_remove(&index->shortcuts, entry);
  bly_recency_remove(&index->recency, &entry->body->recency);
  take_from(&index->resident, entry);
  append_to(&index->marked, entry);
  atomic_store_explicit(&entry->is_marked, true, memory_order_relaxed);
  if (index->newest == entry) index->newest = NULL;
  release_later(index, entry);
}

void bly_index_evict(bly_index *index, belay_cache_entry *entry) {
  if (is_marked(entry)) return;
  mark(index, entry);
  index->evictions++;
  entry->body->eviction_untraced = bly_tracing();
}

void bly_index_evict_to_budget(bly_index *index) {
  const bly_recency_item *newest = index->newest ? &index->newest->body->recency : NULL;
  while (index->resident.bytes > index->budget && index->resident.count > (newest ? 1 : 0)) {
    bly_recency_item *oldest = bly_recency_oldest(&index->recency, newest);
    bly_index_evict(index, BLY_CONTAINER(oldest, bly_body, recency)->route.entry);
  }
}

void bly_index_unpin(bly_index *index, belay_cache_entry *entry, uint64_t pins) {
  entry->body->remote_pins -= pins;
  if (pins && !entry->body->remote_pins) release_later(index, entry);
}

/* ---- Routes ---- */

static bly_route *find_route(bly_index *index, const bly_key *key) {
  bly_key *found = bly_table_find(&index->routes, key);
  return found ? BLY_CONTAINER(found, bly_route, key) : NULL;
}

static belay_status open_route(bly_index *index, bly_route *route) {
  route->weak = belay_weak_create(route->entry);
  belay_status status = bly_table_insert(&index->routes, &route->key);
  if (status) belay_weak_release(route->weak);
  return status;
}

static void destroy_route(void *object) {
  bly_route *route = object;
  belay_weak weak = route->weak;
  if (route != &route->entry->body->route) bly_free(route);
  belay_weak_release(weak);
}

static void close_route(bly_index *index, bly_route *route) {
  bly_table_remove(&index->routes, &route->key);
  bly_epoch_retire(&index->epoch, &route->retired, destroy_route);
}

static void close_oldest_alias(bly_index *index, belay_cache_entry *entry) {
  bly_route *oldest = entry->body->route.next_alias;
  entry->body->route.next_alias = oldest->next_alias;
  close_route(index, oldest);
}

void bly_index_alias(bly_index *index, belay_cache_entry *entry, const bly_key *alias) {
  if (!entry->body->is_indexed || find_route(index, alias)) return;
  bly_route *route = bly_alloc(1, sizeof *route + alias->suffix.size);
  if (!route) return;
  route->entry = entry;
  route->key = *alias;
  route->key.prefix = entry->body->route.key.prefix;
  route->key.suffix = bly_bytes_place(&(char *){(char *)(route + 1)}, alias->suffix);
  if (open_route(index, route)) {
    bly_free(route);
    return;
  }
  size_t count = 1;
  bly_route *last = &entry->body->route;
  for (; last->next_alias; last = last->next_alias) count++;
  last->next_alias = route;
  if (count > BLY_MAX_ALIASES) close_oldest_alias(index, entry);
}

/* ---- Entering and leaving the index ---- */

static bly_key key_of_id(const uint64_t *id) {
  return bly_key_make((bly_bytes){id, sizeof *id}, BLY_KEY_PLAIN, (bly_bytes){0});
}

belay_status bly_index_insert(bly_index *index, belay_cache_entry *entry) {
  entry->body->id_key = key_of_id(&entry->body->id);
  BLY_TRY(bly_table_insert(&index->ids, &entry->body->id_key));
  belay_status status = open_route(index, &entry->body->route);
  if (status) {
    bly_table_remove(&index->ids, &entry->body->id_key);
    return status;
  }
  entry->body->is_indexed = true;
  make_resident(index, entry);
  return BELAY_OK;
}

void bly_index_remove(bly_index *index, belay_cache_entry *entry) {
  if (!entry->body->is_indexed) return;
  if (!is_marked(entry)) mark(index, entry);
  take_from(&index->marked, entry);
  bly_index_unpin(index, entry, entry->body->remote_pins);
  bly_table_remove(&index->ids, &entry->body->id_key);
  while (entry->body->route.next_alias) close_oldest_alias(index, entry);
  close_route(index, &entry->body->route);
  entry->body->is_indexed = false;
}

/* ---- Lookups ---- */

belay_cache_entry *bly_index_find_id(bly_index *index, uint64_t id) {
  bly_key key = key_of_id(&id);
  bly_key *found = bly_table_find(&index->ids, &key);
  return found ? BLY_CONTAINER(found, bly_body, id_key)->route.entry : NULL;
}

static void revive_if_marked(bly_index *index, belay_cache_entry *entry) {
  if (!entry->body->is_indexed || !is_marked(entry)) return;
  take_from(&index->marked, entry);
  index->revivals++;
  make_resident(index, entry);
}

belay_cache_entry *bly_index_hit(bly_index *index, bly_reader *reader, const bly_key *key) {
  bly_read_begin(reader);
  bly_route *route = find_route(index, key);
  belay_cache_entry *entry = route ? belay_weak_upgrade(route->weak) : NULL;
  bly_read_end(reader);
  if (!entry) return NULL;
  bly_recency_touch(&index->recency, &entry->stamp);
  if (is_marked(entry)) {
    bly_lock(&index->lock);
    revive_if_marked(index, entry);
    bly_index_unlock(index);
  }
  return entry;
}

belay_cache_entry *bly_index_use(bly_index *index, const bly_key *key) {
  bly_route *route = find_route(index, key);
  if (!route) return NULL;
  belay_cache_entry *entry = belay_weak_upgrade(route->weak);
  if (entry) {
    bly_recency_touch(&index->recency, &entry->stamp);
    revive_if_marked(index, entry);
  } else {
    bly_index_remove(index, route->entry); /* it is closing, but its callback has yet to run */
  }
  return entry;
}
