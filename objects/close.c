/* Closing: one object, and by force an object with all that depends on it.
 *
 * A forced close works in rounds. Each gathers what is left on a list, dependents first, and closes
 * what is ready. An object is on one list at most, and gathering takes it from any other. So closes
 * may overlap and nest freely: whoever comes last carries on, and the others wait or help. None of
 * this allocates. */
#include <string.h>

#include "objects/registry.h"
#include "objects/system.h"

uint64_t bly_new_deadline(void) {
  return bly_deadline_after(atomic_load_explicit(&bly_the.timeout, memory_order_relaxed));
}

uint64_t belay_close_time_left(void) {
  bly_callback *callback = bly_self.callback;
  if (callback && !callback->deadline) callback->deadline = bly_new_deadline();
  uint64_t deadline = callback ? callback->deadline : bly_new_deadline(), now = belay_now();
  if (deadline == BELAY_FOREVER) return BELAY_FOREVER;
  return deadline > now ? deadline - now : 0;
}

void belay_abandon(const char *reason) {
  bly_callback *callback = bly_self.callback;
  if (!callback || callback->declined || bly_phase_of(callback->object) != BLY_CLOSING) return;
  callback->declined = true;
  if (reason) callback->reason = bly_note_create(BLY_NOTE_ABANDONED, reason, strlen(reason));
  bly_log(BELAY_LOG_WARNING, "abandoned the %s: %s", callback->object->kind->name,
          reason ? reason : "its close callback declined");
}

/* Relocks. False if the callback declined, or forked and this is the child. */
static bool run_callback(bly_object *object, void (*function)(void *), const char *category) {
  bly_callback callback; /* not zeroed whole: most of it is a buffer */
  callback.outer = bly_self.callback;
  callback.object = object;
  callback.deadline = BLY_RARELY(bly_self.closer) ? bly_self.closer->deadline : 0;
  callback.declined = callback.error_saved = false;
  callback.reason = NULL;
  bool was_releasing = bly_self.releasing;
  bly_self.releasing = true;
  bly_self.callback = &callback;
  bly_unlock_registry();

  uint64_t start = bly_tracing() ? belay_now() : 0;
  function(bly_handle(object));
  if (start) belay_trace_span(category, object->kind->name, NULL, start, belay_now());
  if (BLY_RARELY(callback.error_saved))
    memcpy(bly_self.error, callback.saved_error, BLY_ERROR_SIZE);

  bly_lock_registry();
  bly_self.callback = callback.outer;
  bly_self.releasing = was_releasing;
  if (BLY_RARELY(callback.reason)) bly_note_attach(object, callback.reason);
  return !callback.declined && !bly_is_inherited(object);
}

static bool was_opened(const bly_object *object) {
  return atomic_load_explicit(&object->opened, memory_order_acquire);
}

bool bly_close_one(bly_object *object) {
  void (*close)(void *) = object->kind->type.close;
  bly_set_phase(object, BLY_CLOSING);
  if (close && was_opened(object) && BLY_RARELY(!run_callback(object, close, "close"))) {
    bly_set_phase(object, BLY_BARRED);
    object->obstacle = BLY_DECLINED;
    object->abandoned = true;
    return false;
  }
  bly_set_phase(object, BLY_CLOSED);
  bly_detach_from_dependencies(object);
  bly_kind_count_closed(object->kind);
  if (BLY_RARELY(object->notes)) bly_singleton_closed(object);
  return true;
}

/* ---- One round ---- */

static void bar(bly_object *object) {
  if (bly_phase_of(object) != BLY_OPEN) return;
  /* Sequentially consistent: the other half of belay_enter. */
  atomic_store(&object->state, bly_state(object) | BLY_BARRED);
}

static void gather(bly_object *object, void *list) {
  bar(object);
  bly_list_append(list, &object->link);
}

/* What an earlier close gave up on gets another chance. */
static void gather_afresh(bly_object *object, void *list) {
  if (object->obstacle != BLY_INTERRUPTED) object->obstacle = BLY_NO_OBSTACLE;
  object->abandoned = false;
  gather(object, list);
}

/* After a fork inside a callback, the child leaves the parent's objects alone. */
static bly_object *first_of(bly_link *list) {
  if (bly_list_is_empty(list) || bly_is_inherited(bly_listed(list->next))) return NULL;
  return bly_listed(list->next);
}

/* Relocks. Moves each object from `gathered` to `woken`. */
static void wake_all(bly_link *gathered, bly_link *woken) {
  for (bly_object *object; (object = first_of(gathered));) {
    bly_list_append(woken, &object->link);
    void (*wake)(void *) = object->kind->type.wake;
    if (!wake || object->woken || !was_opened(object) || bly_phase_of(object) != BLY_BARRED ||
        object->obstacle == BLY_INTERRUPTED || bly_is_sealed()) {
      continue;
    }
    object->woken = object->waking = true;
    run_callback(object, wake, "wake");
    object->waking = false;
  }
}

static bool is_final(bly_obstacle obstacle) {
  return obstacle == BLY_INTERRUPTED || obstacle == BLY_DECLINED;
}

static bool is_ready(const bly_object *object) {
  /* At zero, the last release is about to mark the count; a callback's retain must not come first.
   */
  return bly_phase_of(object) == BLY_BARRED && !object->waking && !is_final(object->obstacle) &&
         !bly_has_dependents(object) && !bly_is_anyone_inside(object) &&
         atomic_load_explicit(&object->references, memory_order_relaxed) != 0;
}

/* Relocks. Empties the list. */
static void close_ready(bly_link *list) {
  for (bly_object *object; (object = first_of(list));) {
    bly_list_remove(&object->link);
    if (!bly_is_sealed() && is_ready(object) && bly_close_one(object)) {
      bly_list_append(&bly_the.closed, &object->link);
      if (object->orphaned) bly_queue_released(object);
      if (object->kept) {
        object->kept = false;
        bly_unlock_registry();
        belay_release(bly_handle(object));
        bly_lock_registry();
      }
    }
    if (bly_self.released && !bly_self.releasing) {
      bly_unlock_registry();
      bly_drain_released();
      bly_lock_registry();
    }
  }
}

/* ---- What is left after a round ---- */

typedef struct survey {
  size_t left, ready, awaited;
  const bly_kind *culprit; /* of the first object that is itself in the way */
  bly_obstacle obstacle;
} survey;

static bool is_used_by(const bly_closer *closer, const bly_object *object) {
  for (const bly_callback *callback = closer->callback; callback; callback = callback->outer) {
    if (callback->object == object) return true;
  }
  return closer->thread && bly_is_inside(closer->thread, object);
}

/* A close cannot wait for its own thread. Nor, if that thread is using anything, for the thread of
 * an earlier close, which may be waiting for this one. */
static bool is_used_by_closer(const bly_object *object) {
  bool is_using_any = bly_self.callback || (bly_self.thread && bly_self.thread->depth);
  for (const bly_closer *closer = bly_self.closer; closer && is_using_any;
       closer = closer->earlier) {
    if (is_used_by(closer, object)) return true;
  }
  return false;
}

/* The walk has already set the obstacles of the object's dependents. */
static bly_obstacle find_obstacle(const bly_object *object) {
  if (is_final(object->obstacle)) return object->obstacle;
  if (is_used_by_closer(object)) return BLY_CALLER_INSIDE;
  for (const bly_edge *edge = object->dependents; edge; edge = edge->next_dependent) {
    if (edge->dependent->obstacle >= BLY_CALLER_INSIDE) return BLY_DEPENDENT_STUCK;
  }
  if (bly_phase_of(object) == BLY_CLOSING || object->waking) return BLY_CALLBACK_RUNNING;
  if (bly_is_anyone_inside(object)) return BLY_THREAD_INSIDE;
  return bly_has_dependents(object) ? BLY_DEPENDENT_BUSY : BLY_NO_OBSTACLE;
}

static void add_to_survey(bly_object *object, void *context) {
  survey *result = context;
  bly_obstacle obstacle = find_obstacle(object);
  object->obstacle = obstacle & BLY_OBSTACLE_MASK;
  result->left++;
  result->ready += is_ready(object);
  result->awaited += obstacle < BLY_CALLER_INSIDE;
  bool blames_dependent = obstacle == BLY_DEPENDENT_BUSY || obstacle == BLY_DEPENDENT_STUCK;
  if (!result->culprit && !blames_dependent) {
    result->culprit = object->kind;
    result->obstacle = obstacle;
  }
}

static void mark_abandoned(bly_object *object, void *context) {
  (void)context;
  object->abandoned = true;
}

const char *bly_describe_obstacle(bly_obstacle obstacle) {
  switch (obstacle) {
    case BLY_NO_OBSTACLE: return "the exit hook has already finished";
    case BLY_THREAD_INSIDE: return "a thread was still inside it at the deadline";
    case BLY_CALLBACK_RUNNING: return "its callback was still running at the deadline";
    case BLY_CALLER_INSIDE: return "a thread that asked for a close is using it";
    case BLY_INTERRUPTED: return "exit was called while it or a dependency was in use";
    case BLY_DECLINED: return "its close callback could not finish";
    default: return "an abandoned object depends on it";
  }
}

/* ---- The whole close ---- */

static bool is_done(const bly_object *root) {
  if (root == &bly_the.world) return !bly_has_dependents(root);
  return bly_phase_of(root) == BLY_CLOSED || bly_is_inherited(root);
}

/* Relocks. Returns what it gave up on. */
static survey run_rounds(bly_object *root, uint64_t deadline) {
  uint64_t start = belay_now();
  for (bool first = true; !is_done(root); first = false) {
    bly_link gathered = BLY_EMPTY_LIST(gathered), woken = BLY_EMPTY_LIST(woken);
    bly_walk_dependents(root, first ? gather_afresh : gather, &gathered);
    wake_all(&gathered, &woken);
    close_ready(&woken);
    if (is_done(root)) break;

    survey result = {0};
    bly_walk_dependents(root, add_to_survey, &result);
    if (bly_is_sealed() || (!result.ready && (!result.awaited || belay_now() >= deadline))) {
      bly_walk_dependents(root, mark_abandoned, NULL);
      return result;
    }
    bly_pause(start, deadline);
  }
  return (survey){0};
}

/* Relocks. */
static survey run_closer(bly_object *root, uint64_t deadline, bool asked_for) {
  bly_closer *outer = bly_self.closer;
  bly_closer closer = {
      .earlier = bly_the.closers,
      .thread = bly_self.thread,
      .callback = bly_self.callback,
      .asked_for = asked_for,
      .deadline = outer && outer->deadline < deadline ? outer->deadline : deadline};
  bly_the.closers = bly_self.closer = &closer;
  bly_put_off_cancellation();
  survey result = run_rounds(root, closer.deadline);
  bly_allow_cancellation();
  bly_self.closer = outer;
  for (bly_closer **link = &bly_the.closers; *link; link = &(*link)->earlier) {
    if (*link != &closer) continue;
    *link = closer.earlier;
    break;
  }
  return result;
}

void bly_close_quietly(bly_object *root, uint64_t deadline) { run_closer(root, deadline, false); }

belay_status bly_close_by_force(bly_object *root, uint64_t deadline) {
  survey result = run_closer(root, deadline, true);
  if (!result.left) return BELAY_OK;
  return belay_fail(result.obstacle == BLY_CALLER_INSIDE ? BELAY_BUSY : BELAY_TIMEOUT,
                    "abandoned %zu object%s, first the %s: %s", result.left,
                    result.left == 1 ? "" : "s", result.culprit->name,
                    bly_describe_obstacle(result.obstacle));
}

belay_status belay_close(void *object) {
  BLY_TRY(bly_check_handle(object, NULL));
  bly_object *root = bly_header(object);
  if (bly_is_sealed()) return bly_phase_of(root) == BLY_CLOSED ? BELAY_OK : bly_fail_closed(root);
  belay_retain(object); /* a callback may release the caller's reference */
  bly_lock_registry();
  belay_status status = bly_close_by_force(root, bly_new_deadline());
  bly_unpin_idle_modules(false);
  bly_unlock_registry();
  if (status == BELAY_TIMEOUT) bly_log(BELAY_LOG_WARNING, "%s", belay_last_error());
  belay_release(object);
  return status;
}

static void mark_interrupted(bly_object *object, void *context) {
  (void)context;
  bar(object);
  object->obstacle = BLY_INTERRUPTED;
}

static void interrupt(const bly_object *object) {
  if (object && object != &bly_the.world && !bly_is_inherited(object)) {
    bly_walk_dependents((bly_object *)object, mark_interrupted, NULL);
  }
}

/* The interrupted code may hold the lock of anything that it uses, and the close callbacks of that
 * object's dependents may need the lock. A callback uses its object's dependencies too. */
void bly_abandon_interrupted(void) {
  const bly_thread *thread = bly_self.thread;
  for (size_t i = 0; thread && i < thread->depth; i++) interrupt(atomic_load(&thread->slots[i]));
  for (const bly_callback *callback = bly_self.callback; callback; callback = callback->outer) {
    interrupt(callback->object);
    for (const bly_edge *edge = callback->object->dependencies; edge;
         edge = edge->next_dependency) {
      interrupt(edge->dependency);
    }
  }
  /* None of those calls will return. */
  bly_self.callback = NULL;
  bly_self.releasing = false;
  bly_self.closer = NULL;
}
