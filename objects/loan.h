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

/* One thread at a time calls these, in turns, and keeps its reference until after the second.
 * Withdrawing must be sequentially consistent. Neither waits, takes a lock or runs a callback.
 * `lender` is an address that only this lender uses: a borrower's stale handle may be that of a
 * newer object, and must not hold up one that the borrower has nothing to do with. */
void bly_lend(void *handle);
void bly_recall(const void *lender, void *handle);

/* Where a lender publishes a handle, or NULL. It must outlast every borrower's use of it. */
typedef _Atomic(void *) bly_offer;

static inline bly_loan *bly_loan_for(bly_thread *thread, const void *handle) {
  return &thread->loans[(uintptr_t)handle / BLY_CACHE_LINE % BLY_LOAN_GROUPS];
}

/* Gives up a loan or a reference, whichever it has become. */
BLY_APART void bly_end_loan(bly_loan *loan, void *handle);

static inline bool bly_begin_loan(bly_loan *loan, const void *lender, bly_offer *offer,
                                  void *handle) {
  /* Releases the end of the last loan to a recall that sees this lender and looks no further. */
  atomic_store_explicit(&loan->lender, lender, memory_order_release);
  atomic_store(&loan->handle, handle);
  if (BLY_USUALLY(atomic_load(offer) == handle)) return true;
  bly_end_loan(loan, handle);
  return false;
}

BLY_APART bool bly_borrow_and_count(bly_thread *thread, const void *lender, bly_offer *offer,
                                    void *handle);

/* Takes up a handle that was on offer a moment ago, and may be freed by now. True if it still is on
 * offer: the caller then has a reference. In a race with the same lender's recall, this may make
 * the last release, which the recalling thread could as well have made. */
static inline bool bly_borrow(bly_thread *thread, const void *lender, bly_offer *offer,
                              void *handle) {
  bly_loan *loan = bly_loan_for(thread, handle);
  return BLY_RARELY(atomic_load_explicit(&loan->handle, memory_order_relaxed))
             ? bly_borrow_and_count(thread, lender, offer, handle)
             : bly_begin_loan(loan, lender, offer, handle);
}

/* For belay_release. False if this thread has no loan of the handle. */
static inline bool bly_return_loan(bly_thread *thread, const void *handle) {
  if (BLY_RARELY(!thread)) return false;
  _Atomic(void *) *noted = &bly_loan_for(thread, handle)->handle;
  /* The exchange orders this thread's use before the recall, and so before the close. */
  return BLY_USUALLY(atomic_load_explicit(noted, memory_order_acquire) == handle &&
                     atomic_exchange(noted, NULL));
}

/* For reports: the count, with the loans and without the bias. */
uint32_t bly_count_references(bly_object *object);

#endif
