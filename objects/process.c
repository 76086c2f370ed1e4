/* The life of the process: start, settings, finalize, exit and fork. */
#include <stdlib.h>
#include <string.h>

#include "objects/registry.h"
#include "objects/system.h"

#define MILLISECOND UINT64_C(1000000)

bly_registry bly_the = {.timeout = 5000 * MILLISECOND, .closed = BLY_EMPTY_LIST(bly_the.closed)};

static belay_status start_status; /* written once, under bly_once */
static atomic_bool started;       /* releases `start_status` */

static bool is_switched_on(const char *variable) {
  const char *value = bly_getenv(variable);
  return value && strcmp(value, "0") != 0;
}

static void read_deadline(const char *text) {
  char *end;
  unsigned long long milliseconds = strtoull(text, &end, 10);
  if (*end || milliseconds > UINT64_MAX / MILLISECOND) {
    bly_log(BELAY_LOG_WARNING, "BELAY_DEADLINE_MS is not a number of milliseconds, and is ignored");
  } else {
    atomic_store(&bly_the.timeout, milliseconds * MILLISECOND);
  }
}

static void start(void) {
  bool checking = is_switched_on("BELAY_CHECK");
  atomic_store(&bly_the.checking, checking);
  atomic_store(&bly_the.tracking, checking || bly_getenv("BELAY_LEAKS"));
  if (checking || is_switched_on("BELAY_LOG")) bly_log_to_standard_error();
  const char *deadline = bly_getenv("BELAY_DEADLINE_MS"), *trace = bly_getenv("BELAY_TRACE");
  if (deadline) read_deadline(deadline);
  if (trace && bly_trace_open(trace)) bly_log(BELAY_LOG_WARNING, "%s", belay_last_error());
  start_status = bly_exit_hook_install();
  atomic_store_explicit(&started, true, memory_order_release);
}

belay_status bly_start(void) {
  if (!atomic_load_explicit(&started, memory_order_acquire)) {
    /* Handlers will point into this code. Outside bly_once, as pinning takes the loader's lock. */
    bly_library_pin((uintptr_t)start);
    bly_prepare_for_fork_first();
    bly_once(start);
  }
  return start_status ? belay_fail(start_status, "cannot register the exit hook") : BELAY_OK;
}

/* Each setter starts first, so that the environment cannot override it later. */

void belay_set_deadline(uint64_t timeout) {
  bly_start();
  atomic_store(&bly_the.timeout, timeout);
}

void belay_set_tracking(bool enabled) {
  bly_start();
  atomic_store(&bly_the.tracking, enabled);
}

void belay_set_exit_hook(bool enabled) { atomic_store(&bly_the.no_exit_hook, !enabled); }

/* Nothing can be made from the end of the cleanups until this thread lowers `finalizers`. */
static belay_status close_world(void) {
  uint64_t start_time = belay_now();
  bly_write_requested_report(BELAY_REPORT_GRAPH);
  bly_lock_registry();
  uint64_t deadline = bly_run_cleanups(bly_new_deadline());
  bly_the.finalizers++;
  belay_status status = bly_close_by_force(&bly_the.world, deadline);
  bly_unlock_registry();
  if (status) bly_log(BELAY_LOG_WARNING, "%s", belay_last_error());
  belay_trace_span("objects", "finalize", NULL, start_time, belay_now());
  bly_write_requested_report(BELAY_REPORT_LEAKS);
  bly_write_requested_report(BELAY_REPORT_ABANDONED);
  return status;
}

belay_status belay_finalize(void) {
  if (bly_is_sealed() || !atomic_load(&started)) return BELAY_OK;
  if (bly_self.finalizing) {
    return BLY_FAIL(BELAY_BUSY, "this thread is already finalizing, and will carry on");
  }
  bly_self.finalizing = true;
  belay_status status = close_world();
  bly_lock_registry();
  if (bly_the.finalizers) bly_the.finalizers--; /* a fork inside a callback has cleared it */
  bly_unpin_idle_modules(true);
  bly_unlock_registry();
  bly_self.finalizing = false;
  return status;
}

void bly_seal(void) { atomic_fetch_or(&bly_the.open_state, BLY_PHASE_MASK); }

void bly_shut_down(void) {
  if (bly_is_sealed()) return;
  /* A signal handler that interrupted one of our locks has called `exit`: abandon everything. */
  if (bly_self.locks) {
    bly_seal();
    return;
  }
  bly_self.finalizing = true;
  bly_lock_registry();
  bly_abandon_interrupted();
  bly_unlock_registry();
  close_world();
  bly_lock_registry(); /* so that no thread claims an object after this */
  bly_seal();
  bly_unlock_registry();
}

void bly_before_fork(void) {
  bly_trace_before_fork();
  bly_lock_registry();
}

/* A new generation makes every object inherited at once, without touching its page. */
void bly_after_fork(bool in_child) {
  if (in_child) {
    atomic_fetch_add(&bly_the.open_state, BLY_GENERATION_STEP);
    bly_the.finalizers = 0;
    bly_the.closers = NULL;
    for (bly_thread *thread = bly_the.threads; thread; thread = thread->next) {
      /* A loan may be unconfirmed, and no inherited object is freed, so none needs one. */
      for (size_t i = 0; i < BLY_COUNT(thread->loans); i++) thread->loans[i].handle = NULL;
      if (thread != bly_self.thread) bly_thread_reset(thread);
    }
    bly_cleanups_after_fork();
  }
  bly_unlock_registry();
  bly_trace_after_fork(in_child);
}
