/* When launches are followed: in every capture, and in windows. Outside those, only graphs, memory and waits are.
 *
 * In a watched program a window opens at the start, at a capture, at a graph's first replay, and after pauses that
 * double. The workbench's own runs open theirs by hand, and keep activity records on throughout, for the cupti clock. */
#include "collector.h"

#include <signal.h>
#include <time.h>

#define LONG_WINDOW_CALLS 10000
#define GRAPH_WINDOW_CALLS 1024
#define MOST_GRAPH_CALLS 100000 /* in all windows that graphs open */
#define MOST_GRAPH_OPERATIONS 1100000
#define MOST_PERIODIC_OPERATIONS 200000
#define FIRST_PAUSE_NS 2000000000ul
#define PAUSE_TO_WINDOW 20
#define TICK_NS 200000000
#define TICKS_TO_TALLY 25
#define SWITCHING for (int once = (pthread_mutex_lock(&switching), 1); once; once = 0, pthread_mutex_unlock(&switching))

enum level { MEMORY_ONLY, GRAPHS, EVERYTHING };

atomic_int open_captures;
atomic_bool window_is_open, is_watching;
const struct function *followed[CUPTI_DRIVER_TRACE_CBID_SIZE];
const char *names[CUPTI_DRIVER_TRACE_CBID_SIZE];

/* Held while CUPTI is switched or flushed, neither of which may reach into a capture. Taken before `lock`. */
static pthread_mutex_t switching = PTHREAD_MUTEX_INITIALIZER;
static bool is_started, is_paused, is_lent, is_active, has_buffers;
static bool enabled[CUPTI_DRIVER_TRACE_CBID_SIZE];
static atomic_long calls_left, operations_left, graph_calls, graph_operations;
static atomic_ulong closes_ns;
static u64 generation;

static enum level level_of(const struct function *function) {
  bool is_memory = function->action == ALLOCATE || function->action == RELEASE;
  return is_memory || function->action == MARK ? MEMORY_ONLY : function->always ? GRAPHS : EVERYTHING;
}

static void apply(void) {
  enum level level = is_paused ? MEMORY_ONLY : open_captures || window_is_open || !is_watching ? EVERYTHING : GRAPHS;
  for (size_t id = 0; id < COUNT(followed); id++) {
    bool wanted = is_started && followed[id] && level_of(followed[id]) <= level;
    if (wanted != enabled[id])
      check(cuda.cuptiEnableCallback(enabled[id] = wanted, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id),
            "following a call");
  }
  bool wanted = is_started && !is_lent && (window_is_open || !is_watching);
  if (wanted != is_active && (!open_captures || is_lent || !is_started))
    has_buffers |= is_active = switch_activity(wanted);
}

static void set_window(bool open) {
  if (open != window_is_open) LOCKED write_record(WINDOW, FIELDS(window_is_open = open, now_ns()), NULL, 0);
  apply();
}

static void open_window(long calls, long operations, u64 for_ns) {
  calls_left = calls;
  operations_left = operations;
  closes_ns = for_ns ? now_ns() + for_ns : UINT64_MAX;
  set_window(true);
}

static void open_for_graph(void) {
  if (is_watching && graph_calls < MOST_GRAPH_CALLS && graph_operations < MOST_GRAPH_OPERATIONS)
    open_window(GRAPH_WINDOW_CALLS, MOST_GRAPH_OPERATIONS - graph_operations, 0);
}

void open_window_for_graph(void) {
  SWITCHING
    if (is_started) open_for_graph();
}

void begin_capture(void) {
  SWITCHING
    if (is_started) {
      if (!window_is_open || calls_left < GRAPH_WINDOW_CALLS || closes_ns != UINT64_MAX) open_for_graph();
      open_captures++;
      apply();
    }
}

void end_capture(void) {
  SWITCHING
    if (is_started) {
      if (open_captures) open_captures--;
      apply();
    }
}

static bool is_spent(void) { return calls_left <= 0 || operations_left <= 0 || now_ns() >= closes_ns; }

/* A call outside captures has been written. */
void spend(u64 operations) {
  if (!is_watching || !window_is_open) return;
  calls_left--;
  operations_left -= operations;
  if (closes_ns == UINT64_MAX) {
    graph_calls++;
    graph_operations += operations;
  }
  if (is_spent()) SWITCHING
      if (is_started && !open_captures && is_spent()) set_window(false);
}

static void flush(bool force) {
  if (has_buffers && !is_lent) deliver_activity(force);
}

void flush_activity(bool force) {
  SWITCHING
    if (is_started && !open_captures) flush(force);
}

static void *keep_time(void *own_generation) {
  in_own_call = true;
  u64 pause_ns = FIRST_PAUSE_NS, due_ns = now_ns() + pause_ns;
  for (u64 tick = 1, is_wanted = true; is_wanted; tick++) {
    nanosleep(&(struct timespec){0, TICK_NS}, NULL);
    SWITCHING {
      is_wanted = is_started && generation == (u64)own_generation;
      if (!is_wanted || open_captures) continue;
      flush(false);
      if (tick % TICKS_TO_TALLY == 0) write_tallies();
      if (window_is_open && is_spent()) set_window(false);
      if (window_is_open) {
        due_ns = now_ns() + pause_ns;
      } else if (now_ns() >= due_ns) {
        open_window(LONG_WINDOW_CALLS, MOST_PERIODIC_OPERATIONS, pause_ns / PAUSE_TO_WINDOW);
        due_ns = now_ns() + (pause_ns *= 2);
      }
    }
  }
  return NULL;
}

/* The program's signals must not be handed to our thread. */
static void start_thread(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (!pthread_create(&thread, NULL, keep_time, (void *)generation)) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void start_windows(bool automatic) {
  for (size_t id = 1; id < COUNT(followed); id++)
    if (!cuda.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &names[id]) && names[id])
      followed[id] = function_named(names[id]);
  SWITCHING {
    is_watching = automatic;
    is_started = true, is_paused = false, generation++;
    graph_calls = graph_operations = open_captures = 0;
    if (automatic) open_window(LONG_WINDOW_CALLS, MOST_GRAPH_OPERATIONS, 0), start_thread();
    apply();
  }
}

void stop_windows(void) {
  SWITCHING
    if (is_started) {
      is_started = window_is_open = false;
      apply();
      flush(true);
      has_buffers = false;
    }
}

void reset_windows_after_fork(void) {
  pthread_mutex_init(&switching, NULL);
  is_started = has_buffers = window_is_open = false;
}

/* CUPTI has one pair of buffer callbacks, so the program's own profiler and we take turns. */
void lend_activity(bool lent) {
  SWITCHING
    if (lent != is_lent) {
      is_lent = lent;
      if (!is_started) continue;
      LOCKED write_record(PROFILER, FIELDS(lent, now_ns()), NULL, 0);
      apply();
      if (lent && has_buffers) deliver_activity(true);
      if (lent) has_buffers = false;
    }
}

EXPORT void collector_window(int open) {
  SWITCHING
    if (is_started) set_window(open);
}

EXPORT void collector_pause(int paused) {
  SWITCHING
    if (is_started) is_paused = paused, apply();
}
