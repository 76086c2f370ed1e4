/* How borrowers, releases and a recall meet (loan.h), for the Spin model checker.
 *
 * A lender offers an object, withdraws it, recalls the loans and releases it. Meanwhile each of two
 * threads takes it twice, on loan or counted. It may keep the first past the second, or hand either
 * to a thread that has no loan. Whatever the order, the object is freed once, and never while it is
 * held. Memory is sequentially consistent here, as the code's barriers make it.
 *
 * Each -DBROKEN_... removes one step that the protocol needs, and must be caught. */

#define THREADS 2
#ifdef BROKEN_BIAS
#define BIAS 0
#else
#define BIAS 16
#endif

short references = 1 + BIAS;
bool offered = true, freed;
bool loan[THREADS];
byte held; /* references that borrowers may use */

inline lower_count() {
  d_step {
    assert(!freed);
    references--;
    freed = (references == 0);
    assert(!freed || held == 0)
  }
}

inline release() {
#ifdef BROKEN_RETURN
  was_lent = loan[me];
  loan[me] = false;
#else
  d_step { was_lent = loan[me]; loan[me] = false }
#endif
  if
  :: !was_lent -> lower_count()
  :: else
  fi
}

/* The handle was read from the offer at any earlier time. */
inline borrow() {
  loan[me] = true;
#ifdef BROKEN_CONFIRMATION
  confirmed = true;
#else
  confirmed = offered;
#endif
  if
  :: confirmed -> d_step { assert(!freed); held++; mine++ }
  :: else -> release()
  fi
}

/* A loan of another object in the same place only keeps this one from being borrowed. */
inline take() {
  if
#ifdef BROKEN_VACANCY
  :: borrow()
#else
  :: !loan[me] -> borrow()
#endif
  :: d_step { !freed -> references++; held++; mine++ } /* through a weak reference */
  :: skip
  fi
}

inline let_go() {
  d_step { assert(!freed); held--; mine-- }
  if
  :: release()
  :: lower_count() /* it was handed to another thread */
  fi
}

proctype borrower(byte me) {
  bool was_lent, confirmed;
  byte mine;
  take();
  if
  :: mine -> let_go()
  :: skip
  fi;
  take();
  do
  :: mine -> let_go()
  :: else -> break
  od
}

proctype lender() {
  byte loans, thread;
  offered = false;
  for (thread : 0 .. THREADS - 1) {
    d_step { loans = loans + loan[thread]; loan[thread] = false }
  }
  references = references + loans - BIAS;
  lower_count()
}

init {
  atomic { run borrower(0); run borrower(1); run lender() }
  _nr_pr == 1;
  assert(freed)
}
