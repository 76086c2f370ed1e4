/* Singletons: one object per type and key. The object joins the table before its `open` runs, so
 * it also marks the construction for racing callers to wait on. */
#include <string.h>

#include "objects/registry.h"

/* The contents of a BLY_NOTE_SINGLETON. Guarded by the registry's lock, like the table. */
typedef struct bly_singleton {
  struct bly_singleton *next, **previous;
  bly_object *object;
  bool constructing;
  /* The construction that this one is running or waiting for. A loop of these is a cycle. */
  struct bly_singleton *needs;
  size_t key_size;
  unsigned char key[];
} bly_singleton;

static bly_singleton *table[256];

typedef struct request {
  bly_draft draft;
  const unsigned char *key;
  size_t key_size;
  bool ran_open;
} request;

static bly_singleton *singleton_of(const bly_object *object) {
  bly_note *note = bly_note_find(object->notes, BLY_NOTE_SINGLETON);
  return note ? (bly_singleton *)note->data : NULL;
}

static bly_singleton **bucket_of(const request *wanted) {
  uintptr_t hash = (uintptr_t)wanted->draft.recipe.identity / sizeof(belay_type);
  for (size_t i = 0; i < wanted->key_size; i++) hash = hash * 31 + wanted->key[i];
  return &table[hash % BLY_COUNT(table)];
}

static bly_singleton *find(const request *wanted, bool abandoned) {
  for (bly_singleton *entry = *bucket_of(wanted); entry; entry = entry->next) {
    if (entry->object->kind->identity == wanted->draft.recipe.identity &&
        entry->object->abandoned == abandoned && entry->key_size == wanted->key_size &&
        (!entry->key_size || memcmp(entry->key, wanted->key, entry->key_size) == 0)) {
      return entry;
    }
  }
  return NULL;
}

static void remove_entry(bly_singleton *entry) {
  if (!entry->previous) return;
  *entry->previous = entry->next;
  if (entry->next) entry->next->previous = entry->previous;
  entry->previous = NULL;
}

void bly_singleton_closed(bly_object *object) {
  bly_singleton *entry = singleton_of(object);
  if (entry) remove_entry(entry);
}

static belay_status check_for_cycle(const bly_singleton *wanted) {
  const bly_singleton *step = wanted;
  while (step && step != bly_self.constructing) step = step->needs;
  if (!step) return BELAY_OK;
  bly_text path = {0};
  for (step = wanted; step; step = step->needs) {
    bly_append_name(&path, step->object->kind, step->object->notes);
    bly_text_printf(&path, " -> ");
  }
  bly_append_name(&path, wanted->object->kind, wanted->object->notes);
  belay_fail(BELAY_CYCLE, "singletons need each other to be made: %s",
             path.failed ? wanted->object->kind->name : path.data);
  bly_text_free(&path);
  return BELAY_CYCLE;
}

/* Relocks. */
static belay_status await_construction(bly_singleton *entry, uint64_t start) {
  BLY_TRY(check_for_cycle(entry));
  bly_singleton *mine = bly_self.constructing;
  if (mine && bly_phase_of(mine->object) != BLY_OPEN) return bly_fail_closed(mine->object);
  belay_weak memory = belay_weak_create(bly_handle(entry->object)); /* for `needs` to point to */
  if (mine) mine->needs = entry;
  bly_pause(start, BELAY_FOREVER);
  if (mine) mine->needs = NULL;
  bly_unlock_registry();
  belay_weak_release(memory);
  bly_lock_registry();
  return BELAY_OK;
}

/* Relocks. A caller that is inside nothing cannot be what the close is waiting for. */
static belay_status await_close(const bly_object *object, uint64_t start, uint64_t deadline) {
  if (bly_the.finalizers || bly_self.callback || bly_self.thread->depth ||
      belay_now() >= deadline) {
    return bly_fail_closed(object);
  }
  bly_pause(start, deadline);
  return BELAY_OK;
}

/* Relocks. Gives a reference to the existing object, or NULL if there is none. */
static belay_status find_existing(const request *wanted, void **out) {
  uint64_t start = 0, deadline = 0;
  for (bly_singleton *entry; (entry = find(wanted, false));) {
    bly_object *object = entry->object;
    bly_phase phase = bly_phase_of(object);
    BLY_TRY(bly_check_handle(bly_handle(object), NULL));
    if (!entry->constructing && phase <= (bly_self.callback ? BLY_BARRED : BLY_OPEN)) {
      *out = belay_retain(bly_handle(object));
      break;
    }
    if (!start) start = belay_now();
    if (!deadline && phase != BLY_OPEN) deadline = bly_new_deadline();
    BLY_TRY(phase == BLY_OPEN ? await_construction(entry, start)
                              : await_close(object, start, deadline));
  }
  return BELAY_OK;
}

/* Relocks. An abandoned predecessor closes now if it has become idle. If it is still busy it may
 * never close, and must not block its successor. */
static void close_predecessor(const request *wanted) {
  const bly_singleton *entry = find(wanted, true);
  if (!entry) return;
  void *predecessor = belay_retain(bly_handle(entry->object));
  bly_close_quietly(bly_header(predecessor), belay_now());
  bly_unlock_registry();
  belay_release(predecessor);
  bly_lock_registry();
}

static belay_status allocate(request *wanted) {
  if (wanted->key_size > SIZE_MAX / 2) return BLY_FAIL(BELAY_OUT_OF_MEMORY, "the key is too large");
  BLY_TRY(bly_draft_allocate(&wanted->draft));
  bly_note *note =
      bly_note_create(BLY_NOTE_SINGLETON, NULL, sizeof(bly_singleton) + wanted->key_size);
  if (!note) return BELAY_OUT_OF_MEMORY;
  bly_note_attach(wanted->draft.object, note);
  bly_singleton *entry = (bly_singleton *)note->data;
  entry->object = wanted->draft.object;
  entry->constructing = true;
  entry->key_size = wanted->key_size;
  if (wanted->key_size) memcpy(entry->key, wanted->key, wanted->key_size);
  return BELAY_OK;
}

/* Relocks. */
static belay_status construct(request *wanted) {
  BLY_TRY(bly_draft_attach(&wanted->draft));
  bly_keep(wanted->draft.object);
  bly_singleton *entry = singleton_of(wanted->draft.object), *outer = bly_self.constructing;
  entry->previous = bucket_of(wanted);
  entry->next = *entry->previous;
  if (entry->next) entry->next->previous = &entry->next;
  *entry->previous = entry;
  if (outer) outer->needs = entry;
  bly_self.constructing = entry;
  bly_unlock_registry();

  wanted->ran_open = true;
  belay_status status = bly_draft_open(&wanted->draft);

  bly_lock_registry();
  bly_self.constructing = outer;
  if (outer) outer->needs = NULL;
  entry->constructing = false;
  if (status) remove_entry(entry);
  return status;
}

/* Relocks. Each step that drops the lock is followed by another look, as a rival may have won. */
static belay_status find_or_construct(request *wanted, void **out) {
  for (;;) {
    if (wanted->draft.object) BLY_TRY(bly_kind_pin(wanted->draft.recipe, &wanted->draft.kind));
    if (wanted->draft.object && !find(wanted, false)) break;
    BLY_TRY(find_existing(wanted, out));
    if (*out) return BELAY_OK;
    if (wanted->draft.object) continue;
    close_predecessor(wanted);
    bly_unlock_registry();
    belay_status status = allocate(wanted);
    bly_lock_registry();
    BLY_TRY(status);
  }
  BLY_TRY(construct(wanted));
  *out = bly_handle(wanted->draft.object);
  wanted->draft.object = NULL;
  return BELAY_OK;
}

belay_status belay_singleton(const belay_type *type, const void *key, size_t key_size,
                             const belay_object_options *options, void **out) {
  if (!out) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "belay_singleton: `out` is NULL");
  *out = NULL;
  if (key_size && !key) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the key has a size, but is NULL");
  request wanted = {.key = key, .key_size = key_size};
  bly_conversions room;
  BLY_TRY(bly_draft_begin(&wanted.draft, &room, type, options));
  bly_lock_registry();
  belay_status status = find_or_construct(&wanted, out);
  bly_unlock_registry();
  if (wanted.ran_open) belay_exit_hook_renew();
  if (wanted.draft.object) bly_discard(wanted.draft.object);
  return status;
}

belay_status belay_require(void *object, const belay_type *type, void **out) {
  if (out) *out = NULL;
  BLY_TRY(bly_check_handle(object, NULL));
  BELAY_AUTO void *singleton = NULL;
  BLY_TRY(belay_singleton(type, NULL, 0, NULL, &singleton));
  BLY_TRY(belay_depend(object, singleton));
  if (out) *out = singleton;
  return BELAY_OK;
}
