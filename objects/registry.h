/* What the files of the object system offer each other. */
#ifndef BELAY_OBJECTS_REGISTRY_H
#define BELAY_OBJECTS_REGISTRY_H

#include "objects/gate.h"
#include "objects/text.h"

/* Locked, and so relaxed. Barring, which the gate must see without the lock, has its own store. */
static inline void bly_set_phase(bly_object *object, bly_phase phase) {
  uint32_t generation = bly_state(object) & ~(uint32_t)BLY_PHASE_MASK;
  atomic_store_explicit(&object->state, generation | phase, memory_order_relaxed);
}

/* For the other process-wide locks. The thread cannot be cancelled while it holds one. */
void bly_lock_global(bly_mutex *mutex);
void bly_unlock_global(bly_mutex *mutex);

/* Every creation and last release takes this lock, for a few dozen instructions. So it costs one
 * atomic operation, and a thread that finds it taken backs off rather than queueing. */
BLY_COLD void bly_contend_for_registry(void);
static inline void bly_lock_registry(void) {
  bly_before_lock();
  if (atomic_exchange_explicit(&bly_the.locked, true, memory_order_acquire)) {
    bly_contend_for_registry();
  }
}
static inline void bly_unlock_registry(void) {
  atomic_store_explicit(&bly_the.locked, false, memory_order_release);
  bly_after_unlock();
}

/* Relocks. One step of polling for another thread's progress, in a wait that began at `start`. */
void bly_pause(uint64_t start, uint64_t deadline);

/* Below, "locked" means that the caller holds the registry's lock, and "relocks" that the function
 * also drops it for a while. */

/* ---- object.c ---- */

/* What an object is made of, as far as it decides the kind. */
typedef struct bly_recipe {
  const belay_type *identity;
  const belay_type *type; /* the same, or its conversion */
  bly_code *code;
} bly_recipe;

/* Room for the caller's structs, if they are of another version. */
typedef struct bly_conversions {
  belay_type type;
  belay_object_options options;
} bly_conversions;

/* The steps of making an object, apart so that a singleton can look for a rival between them. In
 * belay_create a draft stays in registers, as long as nothing COLD or APART is given its address.
 */
typedef struct bly_draft {
  bly_recipe recipe;
  const belay_object_options *options;
  bool lendable;
  bly_kind *kind;
  bly_object *object;
  bly_edge *edges;
} bly_draft;
belay_status bly_draft_begin(bly_draft *draft, bly_conversions *room, const belay_type *type,
                             const belay_object_options *options);
belay_status bly_draft_allocate(bly_draft *draft);
/* Locked. Joins the graph, with this thread inside the gate if there is an `open`. `kind` must be
 * pinned. */
belay_status bly_draft_attach(bly_draft *draft);
/* Runs `open` and leaves the gate. After a failure, the object must be discarded. */
belay_status bly_draft_open(bly_draft *draft);
BLY_COLD void bly_discard(bly_object *object); /* at any step, or NULL */
/* All the steps. If `kept`, the registry holds a reference until the close. */
belay_status bly_draft_create(bly_draft *draft, bool kept, void **out);

/* ---- reference.c ---- */

void bly_raise_count(bly_object *object);
void bly_keep(bly_object *object);           /* locked */
void bly_queue_released(bly_object *object); /* for bly_drain_released to close and free */
void bly_drain_released(void);

/* ---- block.c ---- */

void bly_decide_on_reuse(void); /* once, before the first object */
/* `size` zeroed bytes from the header on, then room for the edges. The thread must have a record.
 */
bly_object *bly_allocate_block(size_t size, size_t edge_count, bool lendable);
void bly_free_block(bly_object *object);

/* ---- slab.c ---- */

/* Zeroed, and at the start of a cache line. */
bly_object *bly_slab_allocate(size_t size, bool may_share);
void bly_slab_free(bly_object *object);

/* ---- note.c ---- */

bly_note *bly_note_create(bly_note_tag tag, const void *data, size_t size);
void bly_note_attach(bly_object *object, bly_note *note); /* locked, once the object is shared */
bly_note *bly_note_find(bly_note *notes, bly_note_tag tag);
/* Appends the type's name and the label: `pool "primary"`. */
void bly_append_name(bly_text *text, const bly_kind *kind, bly_note *notes);
/* Appends where the object was made, if that was recorded. Takes the dynamic loader's lock. */
void bly_append_origin(bly_text *text, bly_note *notes);

/* ---- graph.c: all locked ---- */

void bly_edge_attach(bly_edge *edge, bool allocated, bly_object *dependent, bly_object *dependency);
void bly_detach_from_dependencies(bly_object *object);
bool bly_has_dependents(const bly_object *object);
bool bly_can_be_depended_on(const bly_object *object);
/* Calls `visit` on all that depends on `root` and then on `root`: dependents first, newest first.
 * Skips `world` itself and what a fork left behind. Needs no memory and no stack. */
void bly_walk_dependents(bly_object *root, void (*visit)(bly_object *, void *), void *context);

/* ---- kind.c: all locked ---- */

belay_status bly_kind_pin(bly_recipe recipe, bly_kind **out); /* relocks */
void bly_kind_count_opened(bly_kind *kind);
void bly_kind_count_closed(bly_kind *kind);
/* Relocks. Lets go of the libraries that have no open object: those that a forced close has just
 * emptied, or all of them. */
void bly_unpin_idle_modules(bool all);

/* ---- gate.c ---- */

/* Gives this thread a record with a free slot. Takes the dynamic loader's lock the first time. */
belay_status bly_reserve_slot(void);
void bly_thread_ended(bly_thread *thread);
void bly_thread_reset(bly_thread *thread); /* locked */
bool bly_is_caller_inside(const bly_object *object);
bool bly_is_inside(const bly_thread *thread, const bly_object *object); /* locked */
bool bly_is_anyone_inside(const bly_object *object);                    /* locked */
/* BELAY_OK if `handle` is one of ours, from this process, and of `type`. It need not be open. */
belay_status bly_check_handle(const void *handle, const belay_type *type);
belay_status bly_fail_closed(const bly_object *object);
/* In checking mode, logs "OBJECT was `misuse`". */
void bly_report_misuse(const bly_object *object, const char *misuse);

/* ---- close.c ---- */

/* Relocks. Closes an object that has no dependents and no thread inside. False if it declined. */
bool bly_close_one(bly_object *object);
/* Locked. Bars what this thread is using, and all that depends on it, never to be closed. */
void bly_abandon_interrupted(void);
/* Relocks. */
belay_status bly_close_by_force(bly_object *root, uint64_t deadline);
/* Relocks. The same on the library's own account: it keeps this thread's error and every pin. */
void bly_close_quietly(bly_object *root, uint64_t deadline);
const char *bly_describe_obstacle(bly_obstacle obstacle);
uint64_t bly_new_deadline(void);

/* ---- singleton.c, cleanup.c, process.c, report.c, log.c, trace.c ---- */

void bly_singleton_closed(bly_object *object); /* locked */
/* Relocks. Returns `deadline`, moved on by the time that the cleanups took. */
uint64_t bly_run_cleanups(uint64_t deadline);
void bly_cleanups_after_fork(void);

/* Readies the process, once: reads the environment and sets up the exit hook. */
belay_status bly_start(void);
/* Closes everything and seals the registry. */
void bly_shut_down(void);
void bly_seal(void);
void bly_before_fork(void);
void bly_after_fork(bool in_child);

/* Writes the report to the file that its environment variable names, if that is set. */
void bly_write_requested_report(belay_report_kind kind);
void bly_log_to_standard_error(void);
belay_status bly_trace_open(const char *path);
void bly_trace_before_fork(void);
void bly_trace_after_fork(bool in_child);

#endif
