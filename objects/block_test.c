/* Spare blocks and slabs, which a test that installs an allocator never gets. */
#include <malloc.h>
#include <pthread.h>
#include <string.h>

#include "objects/gate.h"
#include "objects/loan.h"
#include "objects/registry.h"
#include "objects/testing/check.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

static const belay_type bytes_type = BELAY_TYPE(.name = "bytes");

/* Checks that its bytes are zero, and sets them to `mark`. */
static char *make(size_t size, bool lendable, char mark) {
  belay_object_options options = BELAY_OBJECT_OPTIONS(.extra_size = size);
  void *object;
  CHECK_OK((lendable ? bly_create_lendable : belay_create)(&bytes_type, &options, &object));
  CHECK((uintptr_t)bly_header(object) % (lendable ? BLY_CACHE_LINE : alignof(max_align_t)) == 0);
  for (size_t i = 0; i < size; i++) CHECK(((char *)object)[i] == 0);
  return memset(object, mark, size);
}

static void objects_of_every_size_begin_zeroed_and_stay_apart(void) {
  for (size_t size = 0; size < 1100; size++) {
    for (int lendable = 0; lendable < 2; lendable++) {
      char *first = make(size, lendable, 1), *second = make(size, lendable, 2);
      CHECK(!memchr(first, 2, size));
      belay_release(first);
      belay_release(make(size, lendable, 3));
      CHECK(!memchr(second, 3, size));
      belay_release(second);
    }
  }
}

enum { MANY = 1000, SMALL = 40 };
static _Atomic(char *) shelf[MANY];

static void *swap_objects(void *seed) {
  for (size_t i = 0, at = *(size_t *)seed; i < 50000; i++) {
    at = (at * 21 + 7) % MANY;
    char *old = atomic_exchange(&shelf[at], i % 4 ? make(SMALL, i % 3, (char)at) : NULL);
    CHECK(!old || (old[0] == (char)at && old[SMALL - 1] == (char)at));
    belay_release(old);
  }
  return NULL;
}

static void threads_free_each_others_objects(void) {
  pthread_t other;
  size_t seeds[] = {1, 2};
  CHECK(!pthread_create(&other, NULL, swap_objects, &seeds[0]));
  swap_objects(&seeds[1]);
  CHECK(!pthread_join(other, NULL));
  for (size_t i = 0; i < MANY; i++) belay_release(shelf[i]);
}

#ifdef __SANITIZE_ADDRESS__
static void a_debugging_allocator_sees_every_free(void) {
  for (int lendable = 0; lendable < 2; lendable++) {
    BELAY_AUTO char *neighbour = make(SMALL, lendable, 0);
    char *object = make(SMALL, lendable, 0);
    belay_release(object);
    CHECK(__asan_address_is_poisoned(object) && !__asan_address_is_poisoned(neighbour));
  }
}
#elif !defined(__SANITIZE_THREAD__)
static void a_thread_keeps_its_last_block(void) {
  char *object = make(SMALL, false, 0);
  const bly_object *header = bly_header(object);
  belay_release(object);
  CHECK(bly_this_thread()->spare == header);
  BELAY_AUTO char *next = make(SMALL, false, 0);
  CHECK(bly_header(next) == header && !bly_this_thread()->spare);
}

static void slabs_are_refilled_and_then_freed(void) {
  static char *objects[MANY];
  size_t empty = mallinfo2().uordblks;
  for (size_t i = 0; i < MANY; i++) objects[i] = make(SMALL, true, 0);
  size_t full = mallinfo2().uordblks;
  for (size_t i = 0; i < MANY; i += 2) belay_release(objects[i]);
  CHECK(full > empty && mallinfo2().uordblks == full);
  for (size_t i = 0; i < MANY; i += 2) objects[i] = make(SMALL, true, 0);
  CHECK(mallinfo2().uordblks == full);
  for (size_t i = 0; i < MANY; i++) belay_release(objects[i]);
  CHECK(mallinfo2().uordblks == empty);
}

/* As after a signal handler has called `exit` under the registry's lock. */
static void a_free_after_the_seal_takes_no_lock(void) {
  char *object = make(SMALL, true, 0);
  belay_weak weak = belay_weak_create(object);
  belay_release(object);
  size_t before = mallinfo2().uordblks;
  bly_lock_registry();
  bly_seal();
  belay_weak_release(weak);
  bly_unlock_registry();
  CHECK(mallinfo2().uordblks == before);
}
#endif

int main(void) {
  objects_of_every_size_begin_zeroed_and_stay_apart();
  threads_free_each_others_objects();
#ifdef __SANITIZE_ADDRESS__
  a_debugging_allocator_sees_every_free();
#elif !defined(__SANITIZE_THREAD__)
  a_thread_keeps_its_last_block();
  slabs_are_refilled_and_then_freed();
  a_free_after_the_seal_takes_no_lock();
#endif
  return 0;
}
