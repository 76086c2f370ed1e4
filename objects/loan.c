#include "objects/loan.h"

#include "objects/registry.h"

/* Far more than there can be threads, each of which has one loan of an object at most. */
enum { BIAS = 1 << 28 };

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

void bly_cancel_loan(bly_thread *thread, void *handle) {
  if (!bly_return_loan(thread, handle)) belay_release(handle); /* a recall has counted it */
}

void bly_recall(void *handle) {
  int32_t loans = 0;
  for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    bly_loan *loan = bly_loan_for(thread, handle);
    void *found = atomic_load(loan);
    loans += found == handle && atomic_compare_exchange_strong(loan, &found, NULL);
  }
  add_to_count(bly_header(handle), loans - BIAS);
}

uint32_t bly_count_references(bly_object *object) {
  uint32_t count = atomic_load(&object->references);
  if (!object->lendable || !bly_count_is_live(count) || count < BIAS / 2) return count;
  for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    count += atomic_load(bly_loan_for(thread, bly_handle(object))) == bly_handle(object);
  }
  return count > BIAS ? count - BIAS : 1;
}
