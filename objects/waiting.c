/* Deadlines and polling, on top of each platform's clock and locks. Inside the object system every
 * wait polls. Waits are rare, and in return leaving a gate or a lock has nobody to signal. */
#include "objects/registry.h"
#include "objects/system.h"

enum { SHORTEST_PAUSE = 20 * 1000, LONGEST_PAUSE = 20 * 1000 * 1000 };

uint64_t bly_deadline_after(uint64_t timeout) {
  uint64_t now = belay_now();
  return timeout > BELAY_FOREVER - now ? BELAY_FOREVER : now + timeout;
}

/* Windows has no timed lock. */
bool bly_lock_until(bly_mutex *mutex, uint64_t deadline) {
  while (!bly_try_lock(mutex)) {
    if (belay_now() >= deadline) return false;
    bly_sleep(SHORTEST_PAUSE);
  }
  return true;
}

/* Pausing in proportion to the time spent bounds both the added delay and the number of polls. */
void bly_pause(uint64_t start, uint64_t deadline) {
  uint64_t now = belay_now(), pause = (now - start) / 16;
  if (pause > LONGEST_PAUSE) pause = LONGEST_PAUSE;
  if (now < deadline && pause > deadline - now) pause = deadline - now;
  bly_unlock_registry();
  bly_sleep(pause < SHORTEST_PAUSE ? SHORTEST_PAUSE : pause);
  bly_lock_registry();
}

/* Staying away for a microsecond or more leaves the graph in the holder's cache for its next few
 * turns. Sleeping after that lets a holder that was preempted run again. */
void bly_contend_for_registry(void) {
  enum { SHORTEST_SPIN = 1000, LONGEST_SPIN = 16 * 1000 };
  if (bly_is_detaching()) return; /* the holder has been killed */
  uint64_t spin = SHORTEST_SPIN;
  do {
    if (spin > LONGEST_SPIN) {
      bly_sleep(SHORTEST_PAUSE);
    } else {
      for (uint64_t until = belay_now() + spin; belay_now() < until;) continue;
      spin *= 2;
    }
  } while (atomic_load_explicit(&bly_the.locked, memory_order_relaxed) ||
           atomic_exchange_explicit(&bly_the.locked, true, memory_order_acquire));
}

void bly_lock_global(bly_mutex *mutex) {
  bly_put_off_cancellation();
  bly_before_lock();
  bly_lock(mutex);
}

void bly_unlock_global(bly_mutex *mutex) {
  bly_unlock(mutex);
  bly_after_unlock();
  bly_allow_cancellation();
}
