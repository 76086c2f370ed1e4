/* The object system's own state. All open objects form one graph, in which an object with no other
 * dependency depends on `world`; finalizing is closing that. protocol.pml models how the gate, the
 * last release and a forced close meet. */
#ifndef BELAY_OBJECTS_STATE_H
#define BELAY_OBJECTS_STATE_H

#include <stdalign.h>

#include "objects/list.h"
#include "objects/platform.h"
#include "objects/support.h"

enum { BLY_CACHE_LINE = 64 };

typedef struct bly_object bly_object;

/* The word before every handle points to one of these. Copies of the library, of any version, use
 * it to hand a handle to its maker, so fields are only ever appended. A weak reference holds the
 * handle too. */
typedef struct bly_owner {
  size_t struct_size;
  void *(*retain)(void *handle);
  void (*release)(void *handle);
  /* NULL for a handle that cannot have weak references. */
  belay_weak (*weak_create)(void *handle);
  void *(*weak_upgrade)(belay_weak weak);
  void (*weak_release)(belay_weak weak);
} bly_owner;
BLY_HIDDEN extern const bly_owner bly_this_copy;

/* The library's copy of a belay_type, which outlives the plugin that defined it. Never freed. */
enum { BLY_KIND_MODULES = 4 };
typedef struct bly_kind {
  const belay_type *identity; /* compared, never read */
  belay_type type;            /* its `name` too is compared, never read */
  bly_code *code;             /* one more function to keep mapped, or NULL */
  /* The rest but `name` is guarded by the registry's lock. */
  struct bly_kind *next;
  bool pinned; /* `modules` is current */
  unsigned module_count;
  struct bly_module *modules[BLY_KIND_MODULES];
  char name[];
} bly_kind;

/* "`dependent` holds a reference to `dependency`." It is on the dependent's list until that is
 * freed, and on the dependency's only until the dependent is closed. */
typedef struct bly_edge {
  bly_object *dependent, *dependency;
  struct bly_edge *next_dependency;
  struct bly_edge *next_dependent, **previous_dependent;
  bool allocated; /* otherwise it lies in the dependent's block */
} bly_edge;

/* Something that few objects have, kept out of the header. Immutable once attached, but for the
 * contents that have an owner. */
typedef enum bly_note_tag {
  BLY_NOTE_LABEL,
  BLY_NOTE_SITE,
  BLY_NOTE_BACKTRACE,
  BLY_NOTE_ABANDONED,
  BLY_NOTE_SINGLETON, /* singleton.c owns the contents, */
  BLY_NOTE_MEMORY,    /* and the caller of bly_alloc_with these */
} bly_note_tag;

typedef struct bly_note {
  struct bly_note *next;
  bly_note_tag tag;
  size_t size;
  alignas(void *) char data[]; /* NUL-terminated */
} bly_note;

/* The low byte of an object's state. The rest is the fork generation that made it. */
typedef enum bly_phase {
  BLY_OPEN,
  BLY_BARRED,  /* a forced close has reached it: no new entry, no new dependent */
  BLY_CLOSING, /* one thread has claimed it, and runs the callback */
  BLY_CLOSED,
} bly_phase;
enum { BLY_PHASE_MASK = 0xff, BLY_GENERATION_STEP = 0x100 };

/* Why a barred object is not closed yet. */
typedef enum bly_obstacle {
  BLY_NO_OBSTACLE,
  BLY_THREAD_INSIDE,
  BLY_CALLBACK_RUNNING,
  BLY_DEPENDENT_BUSY,
  /* Waiting does not help against the rest. */
  BLY_CALLER_INSIDE,
  BLY_INTERRUPTED, /* `exit` was called from inside it, or from inside a dependency */
  BLY_DECLINED,    /* its close callback called belay_abandon */
  BLY_DEPENDENT_STUCK,
} bly_obstacle;
enum { BLY_OBSTACLE_MASK = 7 };
_Static_assert((int)BLY_DEPENDENT_STUCK <= BLY_OBSTACLE_MASK, "a header has three bits for it");

/* Counts from 2^31 up are not live. Each value below sits in the middle of its range, so that
 * racing retains and releases cannot move a count out of the range. */
#define BLY_SATURATED UINT32_C(0xa0000000)
#define BLY_RELEASED UINT32_C(0xe0000000)
static inline bool bly_count_is_live(uint32_t count) { return count - 1 < INT32_MAX; }
static inline bool bly_count_is_released(uint32_t count) {
  return count == 0 || count >= 0xc0000000;
}

/* The header before every handle. The counts, which every thread writes, lie a whole cache line
 * from the fields that the gate reads. */
struct bly_object {
  alignas(max_align_t) _Atomic uint32_t references;
  _Atomic uint32_t weak_references; /* plus one for all the strong ones together */
  bly_object *next_released;        /* the queue of the thread that dropped the last reference */

  /* Guarded by the registry's lock. */
  bly_edge *dependents, *dependencies; /* newest first */
  bly_note *notes;
  bly_link link;  /* on the list of one forced close, then on the registry's `closed` */
  uint64_t visit; /* the last walk that reached it, */
  union {
    bly_edge *via; /* and the edge by which it did */
    size_t index;  /* or its place in a report's snapshot */
  };
  bool kept : 1;      /* the registry holds a reference until the close */
  bool orphaned : 1;  /* the last release came too early: whoever closes it also frees it */
  bool woken : 1;     /* its wake callback has been started, */
  bool waking : 1;    /* and has not returned */
  bool abandoned : 1; /* a forced close gave up on it, for `obstacle` */
  uint8_t obstacle : 3;

  bool lendable;          /* immutable, as is `spare_size` */
  uint8_t spare_size;     /* of its block, in edge alignments; zero if that cannot be a spare */
  atomic_bool opened;     /* `open` succeeded; releases what it wrote */
  _Atomic uint32_t state; /* written under the lock */
  bly_kind *kind;
  const bly_owner *owner;
};
_Static_assert(sizeof(bly_object) <= 96, "the header has grown");
_Static_assert(offsetof(bly_object, owner) + sizeof(void *) == sizeof(bly_object),
               "the owner must be the word before the handle");

/* See loan.h. A thread has a place for each group of addresses, and one for a passing loan. */
typedef struct bly_loan {
  _Atomic(void *) handle; /* NULL if the place is vacant */
  _Atomic(const void *) lender;
} bly_loan;
enum { BLY_LOAN_GROUPS = 32, BLY_PASSING_LOAN = BLY_LOAN_GROUPS };

/* What a forced close must know of other threads. Records are reused and never freed. */
typedef _Atomic(const bly_object *) bly_gate_slot;
typedef struct bly_thread {
  /* Only its thread writes these; `slots` and `capacity` under the registry's lock. */
  bly_gate_slot *slots; /* what it has entered; NULL from `depth` on */
  size_t depth, capacity;
  bly_object *released_inside; /* last releases that wait for it to leave the gate */
  bly_object *spare;           /* a block for its next object; it outlasts the thread */

  struct bly_thread *next; /* immutable, as is `index` */
  uint32_t index;
  bool in_use; /* guarded by the registry's lock */
  bly_gate_slot first_slots[16];
  bly_loan loans[BLY_LOAN_GROUPS + 1]; /* they outlast the thread */
  char padding[BLY_CACHE_LINE];        /* keeps the next block off the slots' cache lines */
} bly_thread;

/* A close or wake callback that this thread is running. */
typedef struct bly_callback {
  struct bly_callback *outer;
  uint64_t deadline; /* 0 until it is needed */
  bly_object *object;
  bool declined;
  bly_note *reason;
  /* A failure inside the callback must not replace the message of the call that caused the close.
   */
  bool error_saved;
  char saved_error[BLY_ERROR_SIZE];
} bly_callback;

/* A forced close under way, and what its thread is using meanwhile. */
typedef struct bly_closer {
  struct bly_closer *earlier; /* guarded by the registry's lock */
  const bly_thread *thread;
  const bly_callback *callback;
  uint64_t deadline;
  bool asked_for; /* by the user, and so it may let libraries go */
} bly_closer;

typedef struct bly_local {
  bly_thread *thread; /* NULL until its first entry or creation */
  bly_callback *callback;
  /* Last releases queue here, which keeps the stack flat however long the chain. */
  bly_object *released;
  bool releasing;
  bly_closer *closer; /* the innermost */
  bool finalizing;
  struct bly_singleton *constructing; /* the innermost */
  /* How many process-wide locks it may hold, the allocator's included. `exit` from a signal handler
   * must take none. */
  unsigned locks;
  char error[BLY_ERROR_SIZE];
} bly_local;

#ifdef _WIN32
bly_local *bly_find_self(void);
static inline bly_thread *bly_this_thread(void) { return bly_find_self()->thread; }
/* Whether ExitProcess has killed the other threads and is detaching DLLs. That is as good as the
 * seal, and must be asked, as other DLLs are told before we are. */
bool bly_is_detaching(void);
#else
extern _Thread_local bly_local bly_local_state;
/* A function, like the one behind `errno`, because the compiler then calls it once for many uses.
 * It looks a thread-local variable up again at each, which in a shared library is a call too. */
__attribute__((const)) bly_local *bly_find_self(void);
static inline bly_thread *bly_this_thread(void) { return bly_local_state.thread; }
static inline bool bly_is_detaching(void) { return false; }
#endif
#define bly_self (*bly_find_self())

/* These go round a lock, and the fences keep the compiler from moving it out from between. */
static inline void bly_before_lock(void) {
  bly_self.locks++;
  atomic_signal_fence(memory_order_seq_cst);
}
static inline void bly_after_unlock(void) {
  atomic_signal_fence(memory_order_seq_cst);
  bly_self.locks--;
}

typedef struct bly_registry {
  /* The state of an object that may be entered: this generation, and BLY_OPEN until the seal. */
  alignas(BLY_CACHE_LINE) _Atomic uint32_t open_state;
  /* Settings, which order nothing. */
  _Atomic uint64_t timeout;
  atomic_bool checking, tracking, no_exit_hook;
  _Atomic(bly_thread *) threads; /* newest first; written under the lock, and publishes them */

  /* Guards the graph, the phases, all below, and the tables of kinds, singletons and cleanups. It
   * is never held across a callback or a call to the dynamic loader. */
  alignas(BLY_CACHE_LINE) atomic_bool locked;
  bly_object world;
  bly_link closed; /* closed by force and still held, so that reports and leak checkers see them */
  bly_closer *closers; /* newest first */
  uint64_t visits;
  unsigned finalizers; /* nothing is made while one is closing the world */
} bly_registry;
BLY_HIDDEN extern bly_registry bly_the;

static inline bly_object *bly_header(const void *handle) { return (bly_object *)handle - 1; }
static inline void *bly_handle(bly_object *object) { return object + 1; }
static inline bly_object *bly_listed(bly_link *link) {
  return BLY_CONTAINER(link, bly_object, link);
}

static inline uint32_t bly_open_state(void) {
  uint32_t state = atomic_load_explicit(&bly_the.open_state, memory_order_relaxed);
  return bly_is_detaching() ? state | BLY_PHASE_MASK : state;
}
static inline uint32_t bly_state(const bly_object *object) {
  return atomic_load_explicit(&object->state, memory_order_relaxed);
}
static inline bly_phase bly_phase_of(const bly_object *object) {
  return (bly_phase)(bly_state(object) & BLY_PHASE_MASK);
}
static inline bool bly_is_inherited(const bly_object *object) {
  return BLY_RARELY((bly_state(object) ^ bly_open_state()) >= BLY_GENERATION_STEP);
}

/* Once the exit hook has finished, foreign code may be gone: nothing opens or closes again. */
static inline bool bly_is_sealed(void) { return BLY_RARELY(bly_open_state() & BLY_PHASE_MASK); }

#endif
