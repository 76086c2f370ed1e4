/* The dependency graph: edges, walks, and dependencies added after creation. */
#include "objects/registry.h"

/* Leaves room in the error for the end of a path. */
enum { LONGEST_PATH_TEXT = BLY_ERROR_SIZE / 2 };

void bly_edge_attach(bly_edge *edge, bool allocated, bly_object *dependent,
                     bly_object *dependency) {
  if (dependency != &bly_the.world) bly_raise_count(dependency);
  edge->allocated = allocated;
  edge->dependent = dependent;
  edge->dependency = dependency;
  edge->next_dependency = dependent->dependencies;
  dependent->dependencies = edge;
  edge->next_dependent = dependency->dependents;
  edge->previous_dependent = &dependency->dependents;
  if (edge->next_dependent) edge->next_dependent->previous_dependent = &edge->next_dependent;
  dependency->dependents = edge;
}

void bly_detach_from_dependencies(bly_object *object) {
  for (bly_edge *edge = object->dependencies; edge; edge = edge->next_dependency) {
    *edge->previous_dependent = edge->next_dependent;
    if (edge->next_dependent) edge->next_dependent->previous_dependent = edge->previous_dependent;
  }
}

/* What a fork left behind is older than all else, so it ends the world's list. */
static bool is_current(const bly_edge *edge) { return edge && !bly_is_inherited(edge->dependent); }

bool bly_has_dependents(const bly_object *object) { return is_current(object->dependents); }

bool bly_can_be_depended_on(const bly_object *object) {
  uint32_t count = atomic_load_explicit(&object->references, memory_order_relaxed);
  return bly_state(object) == bly_open_state() && !bly_count_is_released(count);
}

void bly_walk_dependents(bly_object *root, void (*visit)(bly_object *, void *), void *context) {
  uint64_t walk = ++bly_the.visits;
  root->visit = walk;
  root->via = NULL;
  bly_object *object = root;
  for (bly_edge *edge = root->dependents;;) {
    if (!is_current(edge)) {
      edge = object->via;
      if (object != &bly_the.world) visit(object, context);
      if (!edge) return;
      object = edge->dependency;
      edge = edge->next_dependent;
    } else if (edge->dependent->visit == walk) {
      edge = edge->next_dependent;
    } else {
      object = edge->dependent;
      object->visit = walk;
      object->via = edge;
      edge = object->dependents;
    }
  }
}

static void visit_nothing(bly_object *object, void *context) { (void)object, (void)context; }

/* If true, the `via` edges lead from `dependency` to `object`. */
static bool would_close_loop(bly_object *object, bly_object *dependency) {
  /* With this, and a walk that ends at once, a chain is built in linear time from either end. */
  const bly_edge *first = dependency->dependencies;
  if (dependency != object && first->dependency == &bly_the.world) return false;
  bly_walk_dependents(object, visit_nothing, NULL);
  return dependency->visit == object->visit;
}

static belay_status fail_with_loop(const bly_object *object, const bly_object *dependency) {
  bly_text path = {0};
  bly_append_name(&path, object->kind, object->notes);
  for (const bly_object *step = dependency; step != object; step = step->via->dependency) {
    bly_text_printf(&path, " -> ");
    if (path.size > LONGEST_PATH_TEXT) {
      bly_text_printf(&path, "...");
      break;
    }
    bly_append_name(&path, step->kind, step->notes);
  }
  bly_text_printf(&path, " -> ");
  bly_append_name(&path, object->kind, object->notes);
  belay_fail(BELAY_CYCLE, "the dependency would close a loop: %s",
             path.failed ? object->kind->name : path.data);
  bly_text_free(&path);
  return BELAY_CYCLE;
}

/* The edge would be on both lists, so the shorter one bounds the search. */
static bool depends_directly(const bly_object *object, const bly_object *dependency) {
  const bly_edge *down = object->dependencies, *up = dependency->dependents;
  for (; down && up; down = down->next_dependency, up = up->next_dependent) {
    if (down->dependency == dependency || up->dependent == object) return true;
  }
  return false;
}

/* Locked. Clears `*spare` if it uses it. */
static belay_status add_dependency(bly_object *object, bly_object *dependency, bly_edge **spare) {
  if (!bly_can_be_depended_on(object)) return bly_fail_closed(object);
  if (!bly_can_be_depended_on(dependency)) return bly_fail_closed(dependency);
  if (depends_directly(object, dependency)) return BELAY_OK;
  if (would_close_loop(object, dependency)) return fail_with_loop(object, dependency);
  bly_edge_attach(*spare, true, object, dependency);
  *spare = NULL;
  return BELAY_OK;
}

belay_status belay_depend(void *object, void *dependency) {
  BLY_TRY(bly_check_handle(object, NULL));
  BLY_TRY(bly_check_handle(dependency, NULL));
  if (bly_is_sealed()) return bly_fail_closed(bly_header(object));
  bly_edge *spare = bly_alloc(1, sizeof *spare);
  if (!spare) return BELAY_OUT_OF_MEMORY;
  bly_lock_registry();
  belay_status status = add_dependency(bly_header(object), bly_header(dependency), &spare);
  bly_unlock_registry();
  bly_free(spare);
  return status;
}
