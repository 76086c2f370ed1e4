/* Making objects. */
#include <string.h>

#include "objects/loan.h"
#include "objects/registry.h"
#include "objects/system.h"

enum { BACKTRACE_DEPTH = 12 };

static belay_status fail_exiting(const belay_type *type) {
  return BLY_FAIL(BELAY_CLOSED, "cannot make the %s: %s", type->name,
                  bly_is_sealed() ? "the process is exiting" : "everything is being closed");
}

belay_status bly_draft_begin(bly_draft *draft, bly_conversions *room, const belay_type *type,
                             const belay_object_options *options) {
  static const belay_object_options defaults;
  const belay_type *identity = type;
  if (!bly_options_fit(type, sizeof *type)) {
    BLY_TRY(bly_convert_options(type, &room->type, sizeof *type, "belay_type"));
    type = &room->type;
  }
  if (!options) {
    options = &defaults;
  } else if (!bly_options_fit(options, sizeof *options)) {
    BLY_TRY(bly_convert_options(options, &room->options, sizeof *options, "belay_object_options"));
    options = &room->options;
  }
  *draft = (bly_draft){.recipe = {identity, type, NULL}, .options = options};
  if (!type->name) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the type is NULL or has no name");
  if (bly_is_sealed()) return fail_exiting(type);
  if (options->dependency_count && !options->dependencies) {
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the %s's dependencies are counted, but NULL",
                    type->name);
  }
  for (size_t i = 0; i < options->dependency_count; i++) {
    BLY_TRY(bly_check_handle(options->dependencies[i], NULL));
  }
  return bly_reserve_slot();
}

BLY_APART static belay_status add_note(bly_object *object, bly_note_tag tag, const void *data,
                                       size_t size) {
  bly_note *note = bly_note_create(tag, data, size);
  if (!note) return BELAY_OUT_OF_MEMORY;
  bly_note_attach(object, note);
  return BELAY_OK;
}

BLY_COLD static belay_status add_origin(bly_object *object, const char *site) {
  if (site) BLY_TRY(add_note(object, BLY_NOTE_SITE, site, strlen(site)));
  void *frames[BACKTRACE_DEPTH];
  size_t depth = bly_backtrace(frames, BACKTRACE_DEPTH);
  return add_note(object, BLY_NOTE_BACKTRACE, frames, depth * sizeof *frames);
}

static belay_status add_notes(bly_object *object, const belay_object_options *options) {
  if (BLY_RARELY(options->label)) {
    BLY_TRY(add_note(object, BLY_NOTE_LABEL, options->label, strlen(options->label)));
  }
  bool tracking = atomic_load_explicit(&bly_the.tracking, memory_order_relaxed);
  return tracking ? add_origin(object, options->site) : BELAY_OK;
}

belay_status bly_draft_allocate(bly_draft *draft) {
  const belay_type *type = draft->recipe.type;
  const belay_object_options *options = draft->options;
  size_t edge_count = options->dependency_count + !options->dependency_count;
  /* No sum below can then overflow. */
  if ((type->size | options->extra_size | edge_count) > SIZE_MAX / 256) {
    return BLY_FAIL(BELAY_OUT_OF_MEMORY, "a %s of that size is too large", type->name);
  }
  size_t size = sizeof(bly_object) + type->size + options->extra_size;
  size += -size % alignof(bly_edge);
  bly_object *object = bly_allocate_block(size, edge_count, draft->lendable);
  if (!object) return BELAY_OUT_OF_MEMORY;
  atomic_init(&object->references, 1);
  atomic_init(&object->weak_references, 1);
  object->owner = &bly_this_copy;
  draft->object = object;
  draft->edges = (bly_edge *)((char *)object + size);
  return add_notes(object, options);
}

belay_status bly_draft_attach(bly_draft *draft) {
  bly_object *object = draft->object;
  void *const *dependencies = draft->options->dependencies;
  size_t count = draft->options->dependency_count;
  if (bly_the.finalizers || bly_is_sealed()) return fail_exiting(draft->recipe.type);
  for (size_t i = 0; i < count; i++) {
    const bly_object *dependency = bly_header(dependencies[i]);
    if (!bly_can_be_depended_on(dependency)) return bly_fail_closed(dependency);
  }

  atomic_init(&object->state, bly_open_state());
  object->kind = draft->kind;
  bly_kind_count_opened(object->kind);
  if (BLY_RARELY(count == 0)) bly_edge_attach(draft->edges, false, object, &bly_the.world);
  for (size_t i = 0; i < count; i++) {
    bly_edge_attach(&draft->edges[i], false, object, bly_header(dependencies[i]));
  }
  /* Relaxed: a forced close finds the object and reads both under the lock. */
  if (draft->recipe.type->open) {
    bly_thread *thread = bly_self.thread;
    atomic_store_explicit(&thread->slots[thread->depth++], object, memory_order_relaxed);
  } else {
    atomic_store_explicit(&object->opened, true, memory_order_relaxed);
  }
  return BELAY_OK;
}

belay_status bly_draft_open(bly_draft *draft) {
  if (!draft->recipe.type->open) return BELAY_OK;
  void *handle = bly_handle(draft->object);
  belay_status status = draft->recipe.type->open(handle, draft->options->argument);
  atomic_store_explicit(&draft->object->opened, !status, memory_order_release);
  belay_leave(handle);
  return status;
}

void bly_discard(bly_object *object) {
  if (!object) return;
  if (!object->kind) {
    bly_free_block(object);
    return;
  }
  /* `open` failed. Whatever it handed the object to must not find it open. */
  bly_lock_registry();
  bly_close_quietly(object, bly_new_deadline());
  bly_unlock_registry();
  belay_release(bly_handle(object));
}

belay_status bly_draft_create(bly_draft *draft, bool kept, void **out) {
  belay_status status = bly_draft_allocate(draft);
  if (!status) {
    bly_lock_registry();
    status = bly_kind_pin(draft->recipe, &draft->kind);
    if (!status) status = bly_draft_attach(draft);
    if (!status && kept) bly_keep(draft->object);
    bly_unlock_registry();
  }
  if (!status) status = bly_draft_open(draft);
  if (status) {
    bly_discard(draft->object);
  } else {
    *out = bly_handle(draft->object);
  }
  return status;
}

BLY_FLATTEN belay_status belay_create(const belay_type *type, const belay_object_options *options,
                                      void **out) {
  if (!out) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "belay_create: `out` is NULL");
  *out = NULL;
  bly_draft draft;
  bly_conversions room;
  BLY_TRY(bly_draft_begin(&draft, &room, type, options));
  return bly_draft_create(&draft, false, out);
}

belay_status bly_create_lendable(const belay_type *type, const belay_object_options *options,
                                 void **out) {
  bly_draft draft;
  bly_conversions room;
  BLY_TRY(bly_draft_begin(&draft, &room, type, options));
  draft.lendable = true;
  return bly_draft_create(&draft, false, out);
}
