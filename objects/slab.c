/* The memory of lendable objects. They are looked up at random, and from malloc each would lie
 * among its maker's other memory, on more pages than a processor keeps track of. So small ones
 * share slabs. The word before each header points to its slab. */
#include <string.h>

#include "objects/registry.h"

/* With an odd number of lines to a place, headers fall in every set of a processor's cache. */
enum { PLACE_SIZE = 5 * BLY_CACHE_LINE, PLACES = 64 };

typedef struct slab {
  bool is_shared; /* otherwise it has one place, of any size */
  /* Guarded by the registry's lock. */
  bly_link link;   /* on `roomy` while it has a vacant place */
  uint64_t vacant; /* a bit for each place */
} slab;

static bly_link roomy = BLY_EMPTY_LIST(roomy);

static char *first_place(slab *home) { return bly_align((slab **)(home + 1) + 1, BLY_CACHE_LINE); }

static slab *make_slab(bool is_shared, size_t size) {
  slab *home = bly_alloc_raw(1, sizeof *home + BLY_CACHE_LINE + size);
  if (home) *home = (slab){.is_shared = is_shared, .vacant = UINT64_MAX};
  return home;
}

static bly_object *take_place(slab *home) {
  char *place = first_place(home) + (size_t)__builtin_ctzll(home->vacant) * PLACE_SIZE;
  home->vacant &= home->vacant - 1;
  if (!home->vacant) bly_list_remove(&home->link);
  ((slab **)place)[-1] = home;
  return (bly_object *)place;
}

static bly_object *take_shared_place(void) {
  bly_lock_registry();
  if (bly_list_is_empty(&roomy)) {
    slab *fresh = make_slab(true, (size_t)PLACES * PLACE_SIZE);
    if (fresh) bly_list_append(&roomy, &fresh->link);
  }
  bly_object *object =
      bly_list_is_empty(&roomy) ? NULL : take_place(BLY_CONTAINER(roomy.next, slab, link));
  bly_unlock_registry();
  return object;
}

bly_object *bly_slab_allocate(size_t size, bool may_share) {
  bly_object *object;
  if (may_share && size + sizeof(slab *) <= PLACE_SIZE) {
    object = take_shared_place();
  } else {
    slab *own = make_slab(false, size);
    object = own ? take_place(own) : NULL;
  }
  if (!object) return NULL;
  memset(object, 0, size);
  object->lendable = true;
  return object;
}

/* True if that leaves the slab empty. */
static bool vacate(slab *home, const bly_object *object) {
  if (bly_is_sealed()) return false; /* the lock may be unsafe to take */
  size_t place = (size_t)((const char *)object - first_place(home)) / PLACE_SIZE;
  bly_lock_registry();
  if (!home->vacant) bly_list_append(&roomy, &home->link);
  home->vacant |= UINT64_C(1) << place;
  bool is_empty = home->vacant == UINT64_MAX;
  if (is_empty) bly_list_remove(&home->link);
  bly_unlock_registry();
  return is_empty;
}

void bly_slab_free(bly_object *object) {
  slab *home = ((slab **)object)[-1];
  if (!home->is_shared || vacate(home, object)) bly_free(home);
}
