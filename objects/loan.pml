/* How borrowers, releases and recalls meet (loan.h), for the Spin model checker.
 *
 * An object is offered, withdrawn, recalled and released, twice over. The second time it is the same
 * object if that is still held, and otherwise a new one at the same address, of either of two
 * lenders. Meanwhile two threads take references, on loan or counted, and hand them to each other.
 * Whatever the order, each object is freed once, never while it is held, and never by a thread that
 * asked another lender. Memory is sequentially consistent here, as the code's barriers make it.
 *
 * Each -DBROKEN_... removes one step that the protocol needs, and must be caught. */

#define THREADS 2
#define TAKES 2
#ifdef BROKEN_BIAS
#define BIAS 0
#else
#define BIAS 16
#endif

/* A loan of another object in the same place only sends a borrower to its passing place. */
#define OWN (2 * me)
#define PASSING (2 * me + 1)
bool noted[2 * THREADS];
bit noted_lender[2 * THREADS];

short references = 1 + BIAS;
bit lender;
bool offered = true, freed;
byte held, handed_on; /* references that may be used; and those of them that are between threads */

inline lower_count() {
  d_step {
    assert(!freed);
    references--;
    freed = (references == 0);
    assert(!freed || held == 0)
  }
}

inline release() {
  seen = noted[OWN];
  if
#ifdef BROKEN_RETURN
  :: seen -> noted[OWN] = false
#else
  :: seen -> d_step { seen = noted[OWN]; noted[OWN] = false }
#endif
  :: else
  fi;
  if
  :: !seen -> lower_count()
  :: else -> seen = false
  fi
}

inline end_loan() {
  d_step { seen = noted[place]; noted[place] = false }
  if
  :: !seen -> assert(lender == asked); release()
  :: else -> seen = false
  fi
}

inline borrow() {
#ifdef BROKEN_VACANCY
  place = OWN;
#else
  if
  :: !noted[OWN] -> place = OWN
  :: place = PASSING
  fi;
#endif
  noted_lender[place] = asked;
  noted[place] = true;
  if
#ifdef BROKEN_CONFIRMATION
  :: true ->
#else
  :: offered && lender == asked ->
#endif
    d_step { assert(!freed); held++; mine++ }
    if
    :: place == PASSING -> references++; end_loan()
    :: else
    fi
  :: else -> end_loan()
  fi
}

proctype borrower(byte me) {
  bool seen;
  bit asked;
  byte mine, takes, place;
  do
  :: d_step { takes < TAKES && offered -> takes++; asked = lender } borrow(); place = 0
  :: d_step { takes < TAKES && !freed -> takes++; references++; held++; mine++ } /* an upgrade */
  :: d_step { mine -> mine--; handed_on++ }
  :: d_step { handed_on -> handed_on--; mine++ }
  :: d_step { mine -> assert(!freed); held--; mine-- } release()
  :: !mine && !handed_on -> break
  od
}

inline withdraw() {
  offered = false;
  for (place : 0 .. 2 * THREADS - 1) {
    if
    :: noted[place] ->
      if
#ifdef BROKEN_LENDER
      :: true ->
#else
      :: noted_lender[place] == lender ->
#endif
        d_step { loans = loans + noted[place]; noted[place] = false }
      :: else
      fi
    :: else
    fi
  }
  atomic { references = references + loans - BIAS; loans = 0 }
  lower_count()
}

proctype lenders() {
  byte loans, place;
  withdraw();
  if
  :: d_step { !freed -> references++ }
  :: d_step { freed -> freed = false; references = 1 }
  :: d_step { freed -> freed = false; references = 1; lender = 1 }
  fi;
  references = references + BIAS;
  offered = true;
  withdraw()
}

init {
  atomic { run borrower(0); run borrower(1); run lenders() }
  _nr_pr == 1;
  assert(freed)
}
