#include "objects/loan.h"

#include "objects/registry.h"

/* Far more than there can be threads, each of which has one loan at most. */
enum { BIAS = 1 << 28 };

enum { PAUSE = 20 * 1000 };

/* The lender's reference keeps the count above zero, unless someone has released too often. Then
 * the true count is unknown, and the object stays until it is closed by force. */
static void add_to_count(bly_object *object, int32_t amount) {
  uint32_t count = atomic_load_explicit(&object->references, memory_order_relaxed), sum;
  do {
    sum = count + (uint32_t)amount;
    if (!bly_count_is_live(count) || !bly_count_is_live(sum)) sum = BLY_SATURATED;
  } while (!atomic_compare_exchange_weak(&object->references, &count, sum));
}

void bly_lend(void *handle) { add_to_count(bly_header(handle), BIAS); }

/* A thread has one loan, so the last one moves to its object's count. That reference may have been
 * handed on and released: only the bias keeps the object, and `settling` keeps the bias. */
void bly_settle_and_borrow(bly_thread *thread, void *handle) {
  void *last = atomic_load_explicit(&thread->loan, memory_order_relaxed);
  atomic_store_explicit(&thread->settling, last, memory_order_release);
  belay_retain(atomic_exchange(&thread->loan, handle));
  atomic_store_explicit(&thread->settling, NULL, memory_order_release);
}

void bly_cancel_loan(bly_thread *thread, void *handle) {
  if (!bly_return_loan(thread, handle)) belay_release(handle); /* a recall has counted it */
}

/* Settling takes a few instructions. False if a signal handler has interrupted them for good. */
static bool await_settling(bly_thread *thread, const void *handle) {
  for (uint64_t deadline = 0; atomic_load(&thread->settling) == handle; bly_sleep(PAUSE)) {
    if (!deadline) deadline = bly_deadline_after(belay_close_time_left());
    if (thread == bly_self.thread || belay_now() >= deadline) return false;
  }
  return true;
}

void bly_recall(void *handle) {
  int32_t loans = 0;
  bool all_counted = true;
  for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    void *loan = atomic_load(&thread->loan);
    loans += loan == handle && atomic_compare_exchange_strong(&thread->loan, &loan, NULL);
    all_counted &= await_settling(thread, handle);
  }
  add_to_count(bly_header(handle), all_counted ? loans - BIAS : INT32_MAX);
}

uint32_t bly_count_references(bly_object *object) {
  uint32_t count = atomic_load(&object->references);
  if (!object->lendable || !bly_count_is_live(count) || count < BIAS / 2) return count;
  for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    count += atomic_load(&thread->loan) == bly_handle(object);
  }
  return count > BIAS ? count - BIAS : 1;
}
