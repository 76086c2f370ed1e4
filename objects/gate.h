/* What other packages' hot paths ask of a handle or of their thread. gate.c has the gate itself. */
#ifndef BELAY_OBJECTS_GATE_H
#define BELAY_OBJECTS_GATE_H

#include "objects/state.h"

/* bly_has_type, inline. */
static inline bool bly_is_of_type(const void *handle, const belay_type *type) {
  return BLY_USUALLY(handle && bly_header(handle)->owner == &bly_this_copy &&
                     (!type || bly_header(handle)->kind->identity == type));
}

static inline bool bly_is_open(const void *handle) {
  return BLY_USUALLY(atomic_load(&bly_header(handle)->state) == bly_open_state());
}

/* Inside a gate: a small number that no other running thread has. It is reused after this one ends.
 */
static inline uint32_t bly_thread_index(void) {
  const bly_thread *thread = bly_this_thread();
  return thread ? thread->index : 0;
}

#endif
