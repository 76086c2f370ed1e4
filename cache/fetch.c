/* A request, from its key to an entry: a hit, a wait for another thread, or a load or compile. */
#include <pthread.h>
#include <stdio.h>

#include "cache/persist.h"
#include "cache/store/store.h"
#include "objects/gate.h"

enum { LABEL_FROM_KEY = 64 }; /* how many bytes of a key stand in for a label */

/* How long a waiter goes without checking for a close, or for a cycle through other caches. */
#define WAIT_SLICE UINT64_C(100000000)

static _Thread_local bool thread_compiling_is_off;

bool belay_cache_set_thread_compiling(bool enabled) {
  bool former = !thread_compiling_is_off;
  thread_compiling_is_off = !enabled;
  return former;
}

/* One thread, the pilot, makes an entry while others wait for it. The index's lock guards all of it
 * but `outer` and `stall`. */
struct bly_flight {
  bly_flight *next;
  bly_key key;
  bly_flight *outer;      /* the pilot's own: the flight whose callback began this one */
  _Atomic uint64_t stall; /* the latest that the pilot knows it is behind, or 0; orders nothing */
  size_t waiters;
  /* The outcome. */
  bool has_landed;
  bool was_declined; /* the pilot may not compile, or its thread ended: the others try again */
  belay_status status;
  belay_cache_entry *entry; /* a reference for each waiter */
  char message[BLY_ERROR_SIZE];
  char key_bytes[];
};

/* This thread's innermost flight, in any cache. */
static _Thread_local bly_flight *piloting;

/* What one request has found out so far. */
typedef struct lookup {
  belay_cache *cache;
  const belay_cache_request *request;
  bly_key key;
  uint8_t digest[BELAY_FINGERPRINT_SIZE];
  bly_text label; /* made on a miss */
  bool is_hit;
  belay_cache_entry *entry;
} lookup;

static belay_status make_label(lookup *self) {
  bly_bytes source = self->request->label ? bly_bytes_of(self->request->label) : self->key.prefix;
  bool is_cut = !self->request->label && source.size > LABEL_FROM_KEY;
  if (source.size)
    bly_text_escape(&self->label, BLY_SYNTAX_LINE, source.data,
                    is_cut ? LABEL_FROM_KEY : source.size);
  if (is_cut) bly_append_bytes(&self->label, bly_bytes_of("..."));
  return bly_text_status(&self->label);
}

/* ---- Flights: these need the lock ---- */

static bly_flight *find_flight(const belay_cache *cache, const bly_key *key) {
  bly_flight *flight = cache->flights;
  while (flight && !bly_key_equal(&flight->key, key)) flight = flight->next;
  return flight;
}

static void land(belay_cache *cache, bly_flight *flight, belay_status status,
                 belay_cache_entry *entry) {
  bly_flight **link = &cache->flights;
  while (*link != flight) link = &(*link)->next;
  *link = flight->next;
  if (!flight->waiters) {
    bly_free(flight);
    return;
  }
  flight->has_landed = true;
  flight->status = status;
  if (status) snprintf(flight->message, sizeof flight->message, "%s", belay_last_error());
  for (size_t i = 0; i < flight->waiters && !status; i++) flight->entry = belay_retain(entry);
  bly_wake_all(&cache->flight_landed);
}

/* A cycle may pass through caches that share no lock, so it is found by chasing its edges, after
 * Mitchell and Merritt. Each wait gets a number, its "stall". A waiter shows on its own flights the
 * latest stall of its own and the awaited flight's. So the stall of the wait that closes a cycle
 * travels round, and comes back to its owner. */
static uint64_t new_stall(void) {
  const uint64_t thread_bits = 0xfff; /* these tell simultaneous waits apart */
  return (belay_now() & ~thread_bits) | (bly_thread_index() & thread_bits);
}

static void show_stall(belay_cache *cache, uint64_t stall) {
  for (bly_flight *flight = piloting; flight; flight = flight->outer)
    atomic_store_explicit(&flight->stall, stall, memory_order_relaxed);
  if (piloting && stall) bly_wake_all(&cache->flight_landed);
}

/* False if the flight cannot land before one of this thread's does. */
static bool await_landing(belay_cache *cache, bly_flight *flight, uint64_t deadline) {
  uint64_t own = new_stall(), shown = own;
  show_stall(cache, own);
  while (!flight->has_landed && belay_is_open(cache)) {
    uint64_t seen = atomic_load_explicit(&flight->stall, memory_order_relaxed);
    if (piloting && seen == own) return false;
    if (seen > shown) {
      shown = seen;
      show_stall(cache, shown);
    }
    if (belay_now() >= deadline) break;
    uint64_t slice = bly_deadline_after(WAIT_SLICE);
    bly_wait(&cache->flight_landed, &cache->index->lock, slice < deadline ? slice : deadline);
  }
  return true;
}

/* Succeeds without an entry if the pilot declined. */
static belay_status wait_for(lookup *self, bly_flight *flight, uint64_t deadline) {
  belay_cache *cache = self->cache;
  const char *label = self->label.data;
  flight->waiters++;
  cache->waiting++;
  bool is_cycle = !await_landing(cache, flight, deadline);
  show_stall(cache, 0);
  cache->waiting--;
  flight->waiters--;

  if (is_cycle) return BLY_FAIL(BELAY_CYCLE, "compiling \"%s\" needs its own result", label);
  if (!flight->has_landed && belay_is_open(cache))
    return BLY_FAIL(BELAY_TIMEOUT, "another thread is still compiling \"%s\"", label);
  if (!flight->has_landed)
    return BLY_FAIL(BELAY_CLOSED, "the cache closed while another thread compiled \"%s\"", label);
  belay_status status = flight->was_declined ? BELAY_OK : flight->status;
  if (status) belay_fail(status, "%s", flight->message);
  self->entry = flight->entry;
  if (!flight->waiters) bly_free(flight);
  return status;
}

/* Ends with an entry, with a new flight in `*out` for this thread to fly, or with a failure. */
static belay_status find_or_board(lookup *self, bly_flight **out) {
  belay_cache *cache = self->cache;
  uint64_t timeout = self->request->timeout;
  uint64_t deadline = timeout ? bly_deadline_after(timeout) : BELAY_FOREVER;
  for (;;) {
    self->entry = bly_index_use(cache->index, &self->key);
    if (self->entry) return BELAY_OK;
    bly_flight *other = find_flight(cache, &self->key);
    if (!other) break;
    BLY_TRY(wait_for(self, other, deadline));
    if (self->entry) return BELAY_OK;
  }

  bly_flight *flight = bly_alloc(1, sizeof *flight + self->key.prefix.size + self->key.suffix.size);
  if (!flight) return BELAY_OUT_OF_MEMORY;
  flight->key = bly_key_place(flight->key_bytes, &self->key);
  flight->outer = piloting;
  flight->next = cache->flights;
  *out = piloting = cache->flights = flight;
  return BELAY_OK;
}

/* ---- The pilot ---- */

static bool may_compile(const lookup *self) {
  return self->request->compile && !thread_compiling_is_off &&
         !atomic_load_explicit(&self->cache->compiling_is_off, memory_order_relaxed);
}

static belay_status run_compile(lookup *self, belay_cache_result *result) {
  belay_cache *cache = self->cache;
  /* The message for a callback that fails without one. */
  belay_fail(BELAY_FAILED, "compiling \"%s\" failed", self->label.data);
  bly_count(&cache->compiles, 1);
  uint64_t start = belay_now();
  belay_status status = self->request->compile(self->request->context, result);
  uint64_t end = belay_now();
  bly_count(&cache->compile_time, end - start);
  if (!status) status = bly_result_check(result);
  if (status) bly_count(&cache->failures, 1);
  if (bly_tracing()) belay_trace_span("cache", "compile", self->label.data, start, end);
  return status;
}

/* Makes the entry, unless `status` is a failure already, and hands the outcome to the waiters. */
static belay_status publish(lookup *self, bly_flight *flight, belay_status status, bool declined,
                            const belay_cache_result *result) {
  belay_cache *cache = self->cache;
  piloting = flight->outer;
  /* If a callback forked and this is the child, a thread that is gone may hold the lock. */
  belay_status access = bly_check_open(cache, NULL);
  if (access == BELAY_FORKED) return access;
  if (access) status = access;

  BELAY_AUTO belay_cache_entry *entry = NULL;
  uint64_t id = atomic_fetch_add_explicit(&cache->next_id, 1, memory_order_relaxed);
  if (!status)
    status = bly_entry_create(cache->index, &flight->key, result, id, self->label.data, &entry);
  /* Inside its gate, its close callback cannot run before there is something to remove. */
  if (!status) status = belay_enter(entry, NULL);
  bool has_entered = !status;

  bly_lock(&cache->index->lock);
  if (!status) status = bly_index_insert(cache->index, entry);
  flight->was_declined = declined;
  land(cache, flight, status, entry);
  bly_index_unlock(cache->index);
  if (has_entered) belay_leave(entry);
  if (!status) self->entry = belay_retain(entry);
  return status;
}

/* What the pilot has made so far. */
typedef struct attempt {
  lookup *self;
  bly_flight *flight;
  belay_cache_result result;
  bool was_loaded, was_declined;
  belay_status status;
} attempt;

static void load_or_compile(attempt *work) {
  lookup *self = work->self;
  work->was_loaded = bly_load_result(self->cache, self->request, &work->flight->key, &work->result);
  work->was_declined = !work->was_loaded && !may_compile(self);
  if (work->was_declined)
    work->status = BLY_FAIL(BELAY_NOT_FOUND, "\"%s\" is not in the cache, and compiling is off",
                            self->label.data);
  else if (!work->was_loaded)
    work->status = run_compile(self, &work->result);
}

/* The thread is ending inside a callback, or was cancelled. Its key must not stay taken. */
static void bail_out(void *argument) {
  attempt *work = argument;
  publish(work->self, work->flight, BELAY_FAILED, true, &work->result);
  bly_result_clear(&work->result);
  bly_text_free(&work->self->label);
}

static void try_flight(attempt *work) {
  pthread_cleanup_push(bail_out, work);
  load_or_compile(work);
  pthread_cleanup_pop(false);
}

/* A callback may change the caller's key, so from here on only our copies of it are used. */
static belay_status fly(lookup *self, bly_flight *flight) {
  /* The steps below set the error along the way. Only a failure of the whole may show. */
  char message[BLY_ERROR_SIZE];
  snprintf(message, sizeof message, "%s", belay_last_error());

  attempt work = {.self = self, .flight = flight};
  try_flight(&work);
  belay_status status = publish(self, flight, work.status, work.was_declined, &work.result);
  if (status)
    snprintf(message, sizeof message, "%s", belay_last_error());
  else if (!work.was_loaded)
    bly_save_result(self->cache, self->request, &self->entry->body->route.key, self->label.data,
                    &work.result);
  bly_result_clear(&work.result);
  belay_fail(status, "%s", message);
  return status;
}

static belay_status miss(lookup *self) {
  bly_flight *flight = NULL;
  BLY_TRY(make_label(self));
  bly_lock(&self->cache->index->lock);
  belay_status status = find_or_board(self, &flight);
  bly_index_unlock(self->cache->index);
  if (flight) return fly(self, flight);
  self->is_hit = !status;
  return status;
}

/* ---- Counting ---- */

static bly_session *find_session(belay_cache *cache, const bly_key *key) {
  bly_key *found = bly_table_find(&cache->sessions, key);
  return found ? BLY_CONTAINER(found, bly_session, key) : NULL;
}

/* NULL if there is no room. Needs the lock. */
static bly_session *add_session(belay_cache *cache, const bly_key *key) {
  bly_session *session = find_session(cache, key);
  if (session || cache->session_count == BLY_MAX_SESSION_NAMES) return session;
  session = bly_alloc(1, sizeof *session + key->prefix.size + 1);
  if (!session) return NULL;
  session->key = bly_key_place(session->name, key);
  session->next = cache->newest_session;
  if (bly_table_insert(&cache->sessions, &session->key)) {
    bly_free(session);
    return NULL;
  }
  cache->session_count++;
  return cache->newest_session = session;
}

static void count_for_session(belay_cache *cache, bly_reader *reader, const char *name,
                              bool is_hit) {
  bly_key key = bly_key_make(bly_bytes_of(name), BLY_KEY_PLAIN, (bly_bytes){0});
  bly_read_begin(reader);
  bly_session *session = find_session(cache, &key);
  bly_read_end(reader);
  if (!session && cache->session_count < BLY_MAX_SESSION_NAMES) {
    bly_lock(&cache->index->lock);
    session = add_session(cache, &key);
    bly_index_unlock(cache->index);
  }
  if (session) bly_count(is_hit ? &session->hits : &session->misses, 1);
}

static void count_hit(bly_reader *reader) {
  uint64_t hits = atomic_load_explicit(&reader->hits, memory_order_relaxed);
  atomic_store_explicit(&reader->hits, hits + 1, memory_order_relaxed);
}

static void count_request(const lookup *self, bly_reader *reader) {
  if (self->is_hit)
    count_hit(reader);
  else
    bly_count(&self->cache->misses, 1);
  const char *name = self->request->session_name;
  if (name) count_for_session(self->cache, reader, name, self->is_hit);
}

/* ---- Requests ---- */

static bool hit(lookup *self, bly_reader *reader, bly_key_kind kind, bly_bytes suffix) {
  bly_index *index = self->cache->index;
  bly_bytes prefix = {self->request->key, self->request->key_size};
  self->key = bly_index_key(index, prefix, kind, suffix);
  self->entry = bly_index_hit(index, reader, &self->key);
  return self->is_hit = self->entry != NULL;
}

static belay_status look_up_with_constants(lookup *self, bly_reader *reader) {
  const belay_cache_request *request = self->request;
  bool has_session = request->session && *request->session;
  if (has_session && hit(self, reader, BLY_KEY_SESSION, bly_bytes_of(request->session)))
    return BELAY_OK;
  bly_key alias = self->key;

  BLY_TRY(request->fingerprint(request->context, self->digest));
  BLY_TRY(bly_check_open(self->cache, NULL)); /* it may have forked */
  if (!hit(self, reader, BLY_KEY_FINGERPRINT, (bly_bytes){self->digest, sizeof self->digest}))
    BLY_TRY(miss(self));
  if (!has_session) return BELAY_OK;

  bly_index *index = self->cache->index;
  bly_lock(&index->lock);
  bly_index_alias(index, self->entry, &alias);
  bly_index_unlock(index);
  return BELAY_OK;
}

static belay_status look_up(lookup *self) {
  bly_reader *reader = bly_epoch_reader(&self->cache->index->epoch);
  if (!reader) return BELAY_OUT_OF_MEMORY;
  belay_status status = BELAY_OK;
  if (self->request->fingerprint)
    status = look_up_with_constants(self, reader);
  else if (!hit(self, reader, BLY_KEY_PLAIN, (bly_bytes){0}))
    status = miss(self);
  if (status != BELAY_FORKED) count_request(self, reader);
  return status;
}

BLY_APART static belay_status fetch(belay_cache *cache, const belay_cache_request *request,
                                    belay_cache_entry **out) {
  if (!out) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "a request to the cache has a NULL `out`");
  *out = NULL;
  /* belay_enter refuses it too, but static analysis cannot see that. */
  if (!cache) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the cache is NULL");
  if (!request->key && request->key_size)
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "a request to the cache has a NULL key");
  BLY_TRY(belay_enter(cache, &bly_cache_type));
  uint64_t start = bly_tracing() ? belay_now() : 0;
  lookup self = {.cache = cache, .request = request};
  belay_status status = look_up(&self);
  if (start)
    belay_trace_span("cache", self.is_hit ? "hit" : "miss",
                     self.entry ? self.entry->body->label : self.label.data, start, belay_now());
  if (self.label.data) bly_text_free(&self.label);
  belay_leave(cache);
  *out = self.entry;
  return status;
}

static bool has_plain_key(const belay_cache_entry *entry, bly_bytes key) {
  if (key.size > BLY_SHORT_KEY) return bly_bytes_equal(entry->body->route.key.prefix, key);
  if (BLY_RARELY(entry->short_size != key.size)) return false;
  bly_bytes own = {entry->short_key, key.size};
  if (!bly_is_brief(key)) return bly_bytes_equal(own, key);
  bly_brief_key had = bly_brief_of(own), wanted = bly_brief_of(key);
  return had.head == wanted.head && had.tail == wanted.tail;
}

/* In a large cache most of a hit's time goes in waiting for the entry's cache line. So that is
 * asked for first and read last, with all else done in between. */
static belay_cache_entry *take_offer(belay_cache *cache, bly_offer *offer, bly_bytes key) {
  belay_cache_entry *entry = atomic_load_explicit(offer, memory_order_relaxed);
  __builtin_prefetch(entry);
  bly_thread *thread = bly_this_thread();
  if (BLY_RARELY(!entry || !thread || bly_tracing() || !bly_is_open(cache))) return NULL;
  bly_reader *reader = bly_epoch_find_reader(&cache->index->epoch, thread->index);
  if (BLY_RARELY(!reader) || !bly_borrow(thread, &cache->index->shortcuts, offer, entry))
    return NULL;
  if (!bly_is_open(entry) || !has_plain_key(entry, key)) {
    belay_release(entry);
    return NULL;
  }
  bly_recency_touch(&cache->index->recency, &entry->stamp);
  count_hit(reader);
  return entry;
}

/* The common request, a hit on a plain key, by the short cut. After NULL, `fetch` starts afresh. It
 * needs no gate: all that it reads outlasts a close, and the only callbacks that it can run are
 * those that an eviction on another thread could as well be running. */
static belay_cache_entry *hit_quickly(belay_cache *cache, bly_bytes key, bool tries_all) {
  if (!bly_is_of_type(cache, &bly_cache_type) || BLY_RARELY(!key.data)) return NULL;
  uint64_t hash = bly_index_shortcut_hash(cache->index, key);
  for (unsigned twin = 0; twin < (tries_all ? 2 : 1); twin++) {
    bly_bucket *bucket = bly_bucket_of(&cache->index->shortcuts, hash, twin);
    for (uint64_t left = bly_bucket_matches(bucket, hash); BLY_USUALLY(left); left &= left - 1) {
      belay_cache_entry *entry = take_offer(cache, bly_first_match(bucket, left), key);
      if (BLY_USUALLY(entry) || !tries_all) return entry;
    }
  }
  return NULL;
}

BLY_FLATTEN belay_status belay_cache_fetch(belay_cache *cache, const belay_cache_request *request,
                                           belay_cache_entry **out) {
  if (out) *out = NULL;
  if (!request) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "belay_cache_fetch: `request` is NULL");
  belay_cache_request resized;
  if (!bly_options_fit(request, sizeof resized)) {
    BLY_TRY(bly_convert_options(request, &resized, sizeof resized, "belay_cache_request"));
    request = &resized;
  }
  bool is_plain = !request->fingerprint && !request->session_name;
  if (is_plain && out)
    *out = hit_quickly(cache, (bly_bytes){request->key, request->key_size}, true);
  return out && *out ? BELAY_OK : fetch(cache, request, out);
}

/* Apart, so that a hit does not pay for the request's place on the stack. */
BLY_APART static belay_status get_slowly(belay_cache *cache, bly_bytes key,
                                         belay_cache_compile_function *compile, void *context,
                                         belay_cache_entry **out) {
  belay_cache_request request = BELAY_CACHE_REQUEST(.key = key.data, .key_size = key.size,
                                                    .compile = compile, .context = context);
  return belay_cache_fetch(cache, &request, out);
}

/* Only the likeliest hit is tried here, so that no loop and no long hash crowds the registers. */
BLY_FLATTEN belay_status belay_cache_get(belay_cache *cache, const void *key, size_t key_size,
                                         belay_cache_compile_function *compile, void *context,
                                         belay_cache_entry **out) {
  bly_bytes bytes = {key, key_size};
  belay_cache_entry *entry = out && bly_is_brief(bytes) ? hit_quickly(cache, bytes, false) : NULL;
  if (BLY_RARELY(!entry)) return get_slowly(cache, bytes, compile, context, out);
  *out = entry;
  return BELAY_OK;
}
