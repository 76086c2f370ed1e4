#include "objects/loan.h"

#include "objects/registry.h"

/* Far more than there can be threads, each of which has two loans of an object at most. */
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

void bly_end_loan(bly_loan *loan, void *handle) {
  /* Acquires a recall: it may have counted a stale handle as a newer object at that address. */
  if (!atomic_exchange(&loan->handle, NULL)) belay_release(handle);
}

/* The place is taken, and stays so until that loan is returned or recalled. It cannot move to its
 * object's count: it may have been handed on and released, and then nothing keeps that object. So
 * it is the new reference that is counted. */
bool bly_borrow_and_count(bly_thread *thread, const void *lender, bly_offer *offer, void *handle) {
  bly_loan *passing = &thread->loans[BLY_PASSING_LOAN];
  if (!bly_begin_loan(passing, lender, offer, handle)) return false;
  bly_raise_count(bly_header(handle));
  bly_end_loan(passing, handle);
  return true;
}

static bool claim(bly_loan *loan, const void *lender, void *handle) {
  return atomic_load(&loan->handle) == handle && atomic_load(&loan->lender) == lender &&
         atomic_compare_exchange_strong(&loan->handle, &handle, NULL);
}

void bly_recall(const void *lender, void *handle) {
  int32_t loans = 0;
  for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    loans += claim(bly_loan_for(thread, handle), lender, handle);
    loans += claim(&thread->loans[BLY_PASSING_LOAN], lender, handle);
  }
  add_to_count(bly_header(handle), loans - BIAS);
}

uint32_t bly_count_references(bly_object *object) {
  uint32_t count = atomic_load(&object->references);
  if (!object->lendable || !bly_count_is_live(count) || count < BIAS / 2) return count;
  for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
    count += bly_loan_for(thread, bly_handle(object))->handle == bly_handle(object);
  }
  return count > BIAS ? count - BIAS : 1; /* a recall under way may hide some loans */
}
