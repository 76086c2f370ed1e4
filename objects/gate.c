/* The gate. A thread lists what it enters and then reads the object's state; a forced close writes
 * the state and then reads the lists. Each has a full barrier in between, so one sees the other. */
#include "objects/registry.h"
#include "objects/system.h"

BLY_COLD void bly_report_misuse(const bly_object *object, const char *misuse) {
  if (!atomic_load_explicit(&bly_the.checking, memory_order_relaxed) || bly_self.locks) return;
  bly_lock_registry();
  bly_note *notes = object->notes;
  bly_unlock_registry();
  bly_text text = {0};
  bly_append_name(&text, object->kind, notes);
  bly_text_printf(&text, " was %s", misuse);
  bly_append_origin(&text, notes);
  bly_log(BELAY_LOG_ERROR, "%s", text.failed ? object->kind->name : text.data);
  bly_text_free(&text);
}

/* Only checking mode keeps such an object readable for certain. */
static bool is_gone(const bly_object *object) {
  return bly_phase_of(object) == BLY_CLOSED && atomic_load(&bly_the.checking) &&
         bly_count_is_released(atomic_load(&object->references));
}

BLY_COLD static belay_status refuse_handle(const void *handle, const belay_type *type) {
  const char *wanted = type ? type->name : "object";
  if (!handle) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the %s is NULL", wanted);
  const bly_object *object = bly_header(handle);
  if (object->owner != &bly_this_copy) {
    return BLY_FAIL(BELAY_INVALID_ARGUMENT,
                    "the %s was made by another copy of Belay, or is not an object", wanted);
  }
  const char *name = object->kind->name;
  if (is_gone(object)) {
    bly_report_misuse(object, "used after its last release");
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the %s was used after its last release", name);
  }
  if (type && object->kind->identity != type) {
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "expected a handle of type %s, but got one of type %s",
                    wanted, name);
  }
  return BLY_FAIL(BELAY_FORKED, "the %s was made before a fork, and this is the child", name);
}

bool bly_has_type(const void *handle, const belay_type *type) {
  return bly_is_of_type(handle, type);
}

belay_status bly_check_handle(const void *handle, const belay_type *type) {
  bool valid = bly_is_of_type(handle, type) &&
               (bly_is_open(handle) ||
                (!bly_is_inherited(bly_header(handle)) && !is_gone(bly_header(handle))));
  return valid ? BELAY_OK : refuse_handle(handle, type);
}

BLY_COLD belay_status bly_fail_closed(const bly_object *object) {
  return BLY_FAIL(BELAY_CLOSED, "the %s is closed%s", object->kind->name,
                  bly_is_sealed() ? ": the process is exiting" : "");
}

/* Locked. */
static bly_thread *take_thread_record(void) {
  bly_thread *thread = bly_the.threads;
  while (thread && thread->in_use) thread = thread->next;
  if (!thread) {
    thread = bly_alloc(1, sizeof *thread);
    if (!thread) return NULL;
    thread->slots = thread->first_slots;
    thread->capacity = BLY_COUNT(thread->first_slots);
    thread->next = bly_the.threads;
    thread->index = thread->next ? thread->next->index + 1 : 0;
    bly_the.threads = thread;
    if (!thread->next) bly_decide_on_reuse(); /* by now the allocator cannot be replaced */
  }
  thread->in_use = true;
  return thread;
}

void bly_thread_reset(bly_thread *thread) {
  while (thread->depth) atomic_store(&thread->slots[--thread->depth], NULL);
  thread->released_inside = NULL;
  thread->in_use = false;
}

void bly_thread_ended(bly_thread *thread) {
  if (bly_is_sealed()) return;
  bly_lock_registry();
  /* No callback may run as a thread ends, so its last releases fall to the next forced close. */
  for (bly_object *object = thread->released_inside; object; object = object->next_released) {
    object->orphaned = true;
  }
  bly_thread_reset(thread);
  bly_unlock_registry();
}

BLY_COLD static belay_status register_thread(void) {
  BLY_TRY(bly_start());
  bly_lock_registry();
  bly_thread *thread = take_thread_record();
  bly_unlock_registry();
  if (!thread) return BELAY_OUT_OF_MEMORY;
  belay_status status = bly_exit_hook_watch_thread(thread);
  if (status) {
    bly_thread_ended(thread);
  } else {
    bly_self.thread = thread;
  }
  return status;
}

BLY_COLD static belay_status grow_slots(bly_thread *thread) {
  bly_gate_slot *old = thread->slots, *slots = bly_alloc(thread->capacity * 2, sizeof *slots);
  if (!slots) return BELAY_OUT_OF_MEMORY;
  for (size_t i = 0; i < thread->depth; i++) atomic_init(&slots[i], atomic_load(&old[i]));
  bly_lock_registry();
  thread->slots = slots;
  thread->capacity *= 2;
  bly_unlock_registry();
  if (old != thread->first_slots) bly_free((void *)old);
  return BELAY_OK;
}

belay_status bly_reserve_slot(void) {
  if (!bly_self.thread) return register_thread();
  return bly_self.thread->depth < bly_self.thread->capacity ? BELAY_OK
                                                            : grow_slots(bly_self.thread);
}

/* Entries end in any order, so another thread's list can have holes, and its depth is private. */
static bool is_in_slots(const bly_gate_slot *slots, size_t count, const bly_object *object) {
  for (size_t i = 0; i < count; i++) {
    if (atomic_load((bly_gate_slot *)&slots[i]) == object) return true;
  }
  return false;
}

bool bly_is_caller_inside(const bly_object *object) {
  const bly_thread *thread = bly_self.thread;
  return thread && is_in_slots(thread->slots, thread->depth, object);
}

bool bly_is_inside(const bly_thread *thread, const bly_object *object) {
  return is_in_slots(thread->slots, thread->capacity, object);
}

bool bly_is_anyone_inside(const bly_object *object) {
  for (const bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    if (thread->in_use && bly_is_inside(thread, object)) return true;
  }
  return false;
}

/* Under the lock nobody claims the object, and whoever tries later sees the slot. */
BLY_COLD static belay_status enter_slowly(const void *handle, const belay_type *type) {
  BLY_TRY(bly_check_handle(handle, type));
  const bly_object *object = bly_header(handle);
  /* A close callback may use what has not closed yet: that is what the order is for. */
  bly_phase last_admitted = bly_self.callback ? BLY_BARRED : BLY_OPEN;
  if (bly_is_sealed() || bly_phase_of(object) > last_admitted) return bly_fail_closed(object);
  BLY_TRY(bly_reserve_slot());
  bly_thread *thread = bly_self.thread;
  bly_lock_registry();
  bool admitted = bly_phase_of(object) <= last_admitted && object->obstacle != BLY_INTERRUPTED;
  if (admitted) atomic_store(&thread->slots[thread->depth++], object);
  bly_unlock_registry();
  return admitted ? BELAY_OK : bly_fail_closed(object);
}

belay_status belay_enter(const void *object, const belay_type *type) {
  bly_thread *thread = bly_this_thread();
  /* Reading the state first keeps callers that retry from making a barred object look busy. */
  if (bly_is_of_type(object, type) && bly_is_open(object) && thread &&
      thread->depth < thread->capacity) {
    atomic_store(&thread->slots[thread->depth++], bly_header(object));
    if (bly_is_open(object)) return BELAY_OK;
    atomic_store(&thread->slots[--thread->depth], NULL);
  }
  return enter_slowly(object, type);
}

static void resume_releases(bly_thread *thread) {
  bly_object *object = thread->released_inside;
  thread->released_inside = NULL;
  for (bly_object *next; object; object = next) {
    next = object->next_released;
    bly_queue_released(object);
  }
  bly_drain_released();
}

BLY_COLD static void leave_slowly(bly_thread *thread, const void *handle) {
  bly_gate_slot *slots = thread->slots;
  size_t depth = thread->depth;
  for (size_t i = depth; i-- > 0;) {
    if (atomic_load_explicit(&slots[i], memory_order_relaxed) != bly_header(handle)) continue;
    atomic_store_explicit(&slots[i], NULL, memory_order_release);
    break;
  }
  while (depth && !atomic_load_explicit(&slots[depth - 1], memory_order_relaxed)) depth--;
  thread->depth = depth;
  if (thread->released_inside) resume_releases(thread);
}

/* Most often it ends the latest entry, and uncovers no hole. */
void belay_leave(const void *object) {
  bly_thread *thread = bly_this_thread();
  if (!object || !thread || !thread->depth) return;
  size_t depth = thread->depth - 1;
  bly_gate_slot *top = &thread->slots[depth];
  if (atomic_load_explicit(top, memory_order_relaxed) != bly_header(object) ||
      (depth && !atomic_load_explicit(top - 1, memory_order_relaxed)) || thread->released_inside) {
    leave_slowly(thread, object);
    return;
  }
  /* Orders this thread's use before the close, which polls and so needs no signal. */
  atomic_store_explicit(top, NULL, memory_order_release);
  thread->depth = depth;
}

bool belay_is_open(const void *object) { return bly_has_type(object, NULL) && bly_is_open(object); }
