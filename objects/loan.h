/* Loans: references that a thread takes and returns without writing to the object, so that threads
 * which share it do not pass its cache lines around.
 *
 * A lender holds a reference, calls bly_lend and puts the handle on offer. A borrower writes the
 * handle in its own thread's record and then checks that it is still on offer. The lender withdraws
 * it and then calls bly_recall, which reads the records and counts the loans that it finds. Each
 * has a full barrier in between, so one sees the other. loan.pml models that.
 *
 * A loan is a reference like any other. belay_release cancels it on the borrower's thread, and
 * lowers the count on another. A bias on the count keeps that from reaching zero before the recall.
 */
#ifndef BELAY_OBJECTS_LOAN_H
#define BELAY_OBJECTS_LOAN_H

#include "objects/state.h"

/* belay_create, for an object that may be lent. This much of its struct shares a cache line with
 * all that a borrower reads of the header. */
enum { BLY_LENDABLE_LINE_SIZE = 2 * (size_t)BLY_CACHE_LINE - sizeof(bly_object) };
belay_status bly_create_lendable(const belay_type *type, const belay_object_options *options,
                                 void **out);

/* False in checking mode, where nothing is to be lent: a wrong release must show at once. */
static inline bool bly_may_lend(void) {
  return !atomic_load_explicit(&bly_the.checking, memory_order_relaxed);
}

/* These alternate, and the lender keeps its reference until after the second. Withdrawing must be
 * sequentially consistent. Neither waits, takes a lock or runs a callback. */
void bly_lend(void *handle);
void bly_recall(void *handle);

/* Where a lender publishes a handle, or NULL. It must outlast every borrower's use of it. */
typedef _Atomic(void *) bly_offer;

/* Gives up a loan or a reference, whichever it has become. */
BLY_COLD void bly_cancel_loan(bly_thread *thread, void *handle);

/* The one place where a thread can note this handle. */
static inline bly_loan *bly_loan_for(bly_thread *thread, const void *handle) {
  return &thread->loans[(uintptr_t)handle / BLY_CACHE_LINE % BLY_COUNT(thread->loans)];
}

/* Takes up a handle that was on offer a moment ago, and may be freed by now. True if it still is on
 * offer and its place was vacant: the caller then has a reference. In a race with a recall, this
 * may make the last release, which the recalling thread could as well have made. */
static inline bool bly_borrow(bly_thread *thread, bly_offer *offer, void *handle) {
  bly_loan *loan = bly_loan_for(thread, handle);
  /* An earlier loan stays until it is returned or recalled. It cannot move to its object's count:
   * it may have been handed on and released, and then nothing here keeps that object. */
  if (BLY_RARELY(atomic_load_explicit(loan, memory_order_relaxed))) return false;
  atomic_store(loan, handle);
  if (atomic_load(offer) == handle) return true;
  bly_cancel_loan(thread, handle);
  return false;
}

/* For belay_release. False if this thread has no loan of the handle. */
static inline bool bly_return_loan(bly_thread *thread, const void *handle) {
  if (BLY_RARELY(!thread)) return false;
  bly_loan *loan = bly_loan_for(thread, handle);
  /* Acquires a recall: it may have counted a stale handle as a newer object at that address. */
  if (BLY_RARELY(atomic_load_explicit(loan, memory_order_acquire) != handle)) return false;
  /* Orders this thread's use before the recall, and so before the close. */
  return BLY_USUALLY(atomic_exchange(loan, NULL));
}

/* For reports: the count, with the loans and without the bias. */
uint32_t bly_count_references(bly_object *object);

#endif
