/* The collector: loaded into each CUDA process, it writes raw records and decides nothing.
 *
 * The driver loads it through CUDA_INJECTION64_PATH; the workbench's own processes load it by hand. No failure of its
 * own ends the program: it is noted in the file's header, and the run has no verdict. */
#include "collector.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FOLDER_VARIABLE "WORKBENCH_RECORDS"
#define CUPTI_VARIABLE "WORKBENCH_CUPTI"

enum start { STARTED, FAILED, ALREADY_RUNNING, TAKEN };

atomic_bool running;
_Thread_local bool in_own_call;

static _Thread_local u64 own_thread;
static bool is_forked_from_cuda;
static char rival[CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN];

/* CUPTI's own clock, and the same in every process. */
u64 now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

u64 thread_id(void) { return own_thread ?: (own_thread = syscall(SYS_gettid)); }

static CUptiResult try_to_subscribe(void) {
  CUpti_SubscriberParams about = {CUpti_SubscriberParams_STRUCT_SIZE, "CUDA Graph Workbench", rival, sizeof rival};
  CUpti_SubscriberHandle handle;
  CUptiResult result = subscriber ? CUPTI_SUCCESS : cuda.cuptiSubscribe_v2(&handle, receive, NULL, &about);
  if (!subscriber && !result) subscriber = handle;
  return result;
}

bool subscribe(void) { return !try_to_subscribe(); }

static void follow_resources(bool on) {
  static const CUpti_CallbackId IDS[] = {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED};
  for (size_t i = 0; i < COUNT(IDS); i++)
    check(cuda.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, IDS[i]), "following nodes");
  cuda.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
}

static enum start start(const char *folder, const char *cupti, bool automatic, bool evicts) {
  bool is_open = false;
  if (running) return ALREADY_RUNNING;
  if (is_forked_from_cuda) return FAILED;
  LOCKED is_open = open_file(folder);
  if (!is_open || !load_cuda(cupti)) return FAILED;
  CUptiResult result = try_to_subscribe();
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED && evicts) {
    /* A torch.profiler that has finished stays subscribed, with a clock of its own. Only detaching CUPTI ends that. */
    cuda.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    cuda.cuptiFinalize();
    if (!(result = try_to_subscribe())) cuda.cuptiActivityRegisterTimestampCallback(now_ns);
  }
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return fault("CUPTI serves one tool at a time, and %s has it", *rival ? rival : "another"), TAKEN;
  if (!check(result, "subscribing")) return FAILED;
  find_python();
  running = true;
  attach_to_torch();
  follow_resources(true);
  start_windows(automatic);
  return STARTED;
}

/* CUPTI is not finalised here: a process can hang or die in that call. */
static void finish(bool has_exited, int status) {
  if (in_own_call) return; /* a signal handler exits, and this thread may hold our locks */
  if (running) {
    in_own_call = true;
    stop_windows();
    write_tallies();
    in_own_call = running = false;
  }
  LOCKED write_record(END, FIELDS(has_exited, status & 0xff, now_ns()), NULL, 0);
}

static void at_exit(int status, void *unused) {
  (void)unused;
  finish(true, status);
}

/* The child of a CUDA process cannot use CUDA. Any other child starts a file of its own when it does. */
static void after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  is_forked_from_cuda |= subscriber != NULL;
  running = false;
  own_thread = 0;
  reset_windows_after_fork();
  forget_file(); /* another thread may have been changing the mappings, so they are left alone */
}

__attribute__((constructor)) static void prepare(void) { pthread_atfork(NULL, NULL, after_fork); }

EXPORT int InitializeInjection(void) {
  in_own_call = true;
  if (start(getenv(FOLDER_VARIABLE), getenv(CUPTI_VARIABLE), true, false) == STARTED) on_exit(at_exit, NULL);
  in_own_call = false;
  return 1;
}

EXPORT int collector_start(const char *folder, const char *cupti, int automatic, int evicts) {
  in_own_call = true;
  enum start outcome = start(folder, cupti, automatic, evicts);
  in_own_call = false;
  if (outcome != STARTED && outcome != ALREADY_RUNNING) LOCKED close_file();
  return outcome;
}

EXPORT void collector_stop(void) {
  if (!running) return;
  finish(false, 0);
  follow_resources(false);
  if (!profiler_is_subscribed && !cuda.cuptiUnsubscribe(subscriber)) subscriber = NULL;
  LOCKED close_file(), forget_stacks(), forget_graphs(), forget_memory();
}

/* For a way out that runs no exit handlers. A watchdog that gives up on a hung GPU must not wait for CUPTI. */
EXPORT void collector_exit(int status) {
  if (status) running = false;
  finish(true, status);
}

/* What only Python knows, as JSON. With `is_owed` it is written even by a process that has not used CUDA. */
EXPORT void collector_note(const char *json, int is_owed) {
  LOCKED
    if (json && (header || (is_owed && open_file(getenv(FOLDER_VARIABLE)))))
      write_record(NOTE, FIELDS(thread_id(), now_ns()), json, strlen(json));
}
