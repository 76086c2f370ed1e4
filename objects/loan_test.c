/* A loan must pass for a counted reference in every way. loan.pml has the interleavings. */
#include "objects/loan.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "objects/gate.h"
#include "objects/testing/check.h"
#include "objects/testing/probe.h"

static atomic_int open_count;

static belay_status open_good(void *object, void *argument) {
  (void)argument;
  open_count++;
  *(bool *)object = true;
  return BELAY_OK;
}

static void close_good(void *object) {
  *(bool *)object = false;
  open_count--;
}

static const belay_type good_type =
    BELAY_TYPE(.name = "good", .size = sizeof(bool), .open = open_good, .close = close_good);

/* More than a thread has places for. */
static bly_offer offers[BLY_LOAN_GROUPS + 1]; /* their address stands for their lender */

static void put_on_offer(bly_offer *offer) {
  void *good;
  CHECK_OK(bly_create_lendable(&good_type, NULL, &good));
  bly_lend(good);
  *offer = good;
}

static void withdraw(bly_offer *offer) {
  void *good = atomic_exchange(offer, NULL);
  bly_recall(offers, good);
  belay_release(good);
}

static void *borrow(bly_offer *offer) {
  void *good = *offer;
  return good && bly_borrow(bly_this_thread(), offers, offer, good) ? good : NULL;
}

static bool has_loan(const void *good) {
  return bly_loan_for(bly_this_thread(), good)->handle == good;
}

static uint32_t count_of(void *good) { return bly_count_references(bly_header(good)); }

static void *on_another_thread(void *(*run)(void *), void *argument) {
  pthread_t thread;
  void *result;
  CHECK(!pthread_create(&thread, NULL, run, argument) && !pthread_join(thread, &result));
  return result;
}

static void *release(void *handle) {
  belay_release(handle);
  return NULL;
}

static void take_a_record(void) { belay_release(probe_create('r', NULL, NULL)); }

static void *borrow_and_end(void *offer) {
  take_a_record();
  return borrow(offer);
}

static void *withdraw_and_end(void *offer) {
  withdraw(offer);
  return NULL;
}

static void a_loan_is_reported_but_leaves_the_count_alone(void) {
  uint32_t before = bly_header(offers[0])->references;
  void *good = borrow(offers);
  CHECK(bly_header(good)->references == before && count_of(good) == 2);
  belay_release(good);
  CHECK(bly_header(good)->references == before && count_of(good) == 1);
  withdraw(offers);
}

static void a_loan_outlasts_the_offer(void) {
  void *good = borrow(offers);
  withdraw(offers);
  CHECK(open_count == 1 && count_of(good) == 1 && !has_loan(good));
  belay_release(good);
}

static void a_handle_that_is_no_longer_on_offer_is_not_touched(void) {
  void *freed = offers[0];
  withdraw(offers);
  CHECK(!bly_borrow(bly_this_thread(), offers, offers, freed) && !has_loan(freed));
}

/* As when a borrower was held up while its handle's memory went to another lender's object. */
static void a_recall_passes_over_what_was_asked_of_another_lender(void) {
  void *good = offers[0];
  bly_loan *loan = bly_loan_for(bly_this_thread(), good);
  loan->lender = &open_count;
  loan->handle = good;
  on_another_thread(withdraw_and_end, offers);
  CHECK(open_count == 0);
  bly_end_loan(loan, good);
}

static void a_borrower_whose_place_is_taken_gets_a_counted_reference(void) {
  void *goods[BLY_COUNT(offers)];
  size_t lent = 0;
  for (size_t i = 1; i < BLY_COUNT(offers); i++) put_on_offer(&offers[i]);
  for (size_t i = 0; i < BLY_COUNT(offers); i++) {
    goods[i] = borrow(&offers[i]);
    lent += has_loan(goods[i]);
    CHECK(borrow(&offers[i]) == offers[i] && count_of(goods[i]) == 3);
  }
  CHECK(lent > 1 && lent < BLY_COUNT(offers));
  for (size_t i = 0; i < BLY_COUNT(offers); i++) {
    withdraw(&offers[i]);
    belay_release(goods[i]);
  }
  CHECK((size_t)open_count == BLY_COUNT(offers));
  for (size_t i = 0; i < BLY_COUNT(offers); i++) belay_release(goods[i]);
}

static void another_thread_may_release_a_loan(void) {
  void *good = borrow(offers);
  on_another_thread(release, good);
  CHECK(open_count == 1 && count_of(good) == 1);
  withdraw(offers);
  CHECK(!has_loan(good));
}

static void a_loan_outlasts_its_thread_and_keeps_its_place_under_the_next(void) {
  void *good = on_another_thread(borrow_and_end, offers);
  CHECK(on_another_thread(borrow_and_end, offers) == good);
  withdraw(offers);
  belay_release(good);
  CHECK(open_count == 1);
  belay_release(good);
}

static void a_release_too_many_frees_nothing(void) {
  void *good = borrow(offers);
  belay_release(good);
  belay_release(good);
  withdraw(offers);
  CHECK(open_count == 1 && !belay_close(good));
}

static void a_child_may_release_its_parents_loan_and_take_its_own(void) {
  void *good = borrow(offers);
  if (fork() == 0) {
    CHECK(!has_loan(good));
    belay_release(good);
    put_on_offer(&offers[1]);
    void *own = borrow(&offers[1]);
    CHECK(own && has_loan(own));
    belay_release(own);
    withdraw(&offers[1]);
    _Exit(open_count == 1 ? 0 : 1);
  }
  int status;
  CHECK(wait(&status) > 0 && status == 0);
  belay_release(good);
  withdraw(offers);
}

enum { CONTESTED = 3 };
static _Atomic(void *) handed_on;
static atomic_long borrowed;
static atomic_bool is_over;

static void *borrow_until_over(void *unused) {
  take_a_record();
  void *kept = NULL;
  for (unsigned turn = 0; !is_over; turn++) {
    void *good = borrow(&offers[turn / 4 % CONTESTED]);
    if (!good) continue;
    CHECK(*(bool *)good && (!kept || *(bool *)kept));
    borrowed++;
    if (turn % 3 == 0) good = atomic_exchange(&handed_on, good);
    belay_release(turn % 2 ? good : kept);
    if (turn % 2 == 0) kept = good;
  }
  belay_release(kept);
  return unused;
}

static void borrowers_race_with_recalls(void) {
  pthread_t crowd[3];
  for (size_t i = 1; i < CONTESTED; i++) put_on_offer(&offers[i]);
  for (size_t i = 0; i < BLY_COUNT(crowd); i++) {
    CHECK(!pthread_create(&crowd[i], NULL, borrow_until_over, NULL));
  }
  for (int round = 0; round < 50000 || borrowed < 50000; round++) {
    withdraw(&offers[round % CONTESTED]);
    put_on_offer(&offers[round % CONTESTED]);
  }
  is_over = true;
  for (size_t i = 0; i < BLY_COUNT(crowd); i++) CHECK(!pthread_join(crowd[i], NULL));
  belay_release(handed_on);
  for (size_t i = 0; i < CONTESTED; i++) withdraw(&offers[i]);
}

int main(void) {
  void (*const cases[])(void) = {
      a_loan_is_reported_but_leaves_the_count_alone,
      a_loan_outlasts_the_offer,
      a_handle_that_is_no_longer_on_offer_is_not_touched,
      a_recall_passes_over_what_was_asked_of_another_lender,
      a_borrower_whose_place_is_taken_gets_a_counted_reference,
      another_thread_may_release_a_loan,
      a_loan_outlasts_its_thread_and_keeps_its_place_under_the_next,
      a_release_too_many_frees_nothing,
      a_child_may_release_its_parents_loan_and_take_its_own,
      borrowers_race_with_recalls,
  };
  for (size_t i = 0; i < BLY_COUNT(cases); i++) {
    fprintf(stderr, "case %zu\n", i);
    put_on_offer(offers);
    cases[i]();
    CHECK(open_count == 0);
  }
  return 0;
}
