/* CUPTI's callbacks. They run on the calling thread, before and after each followed driver call. */
#include "collector.h"

#include <errno.h>
#include <stdio.h>
#include <sys/prctl.h>

#define LONGEST_NOTED 200

static _Thread_local struct {
  uint32_t id; /* of the function under way, or 0 */
  u64 correlation, start_ns, nodes, last_node, mark;
  struct replay replay;
  bool is_timed;
} current;

static void (*_Atomic listener)(void);
static void *_Atomic capturing_thread, *_Atomic launching_thread; /* Python's thread states */
static atomic_bool uses_host_memory;
static atomic_ulong hidden_thread, calls_of_others = 1;
static char kernels[1 << 18]; /* the names of those that have been captured since they were last asked for */
static size_t kernels_bytes;
static void *noted_kernels;
static _Atomic CUcontext contexts[64];

static bool is_work(enum action action) { return action <= MEMSET; }

static bool is_backward_thread(void) {
  char name[16] = "";
  static _Thread_local int answer;
  if (!answer) prctl(PR_GET_NAME, name), answer = strncmp(name, "pt_autograd", 11) ? -1 : 1;
  return answer > 0;
}

/* Backward's thread works for the thread that waits for it, and so may one that launches during another's capture. */
static void read_stacks(struct call *call, bool is_stray) {
  void *own = python_thread();
  call->python = python_stack(own);
  if (is_stray || (call->result && open_captures) || (!call->python && !own)) call->native = native_stack();
  if (!own || call->action > GRAPH_LAUNCH) return;
  if (is_backward_thread()) {
    /* The thread that waits makes no call meanwhile, so the GIL is taken once for each backward pass. */
    static _Thread_local u64 borrowed, borrowed_at;
    u64 calls = calls_of_others;
    if (borrowed_at != calls) borrowed = python_stack_of_other(open_captures ? capturing_thread : launching_thread);
    call->other_python = borrowed, borrowed_at = calls;
  } else {
    if (is_stray) call->other_python = python_stack_of_other(capturing_thread);
    if (!is_stray) launching_thread = own;
    calls_of_others++;
  }
}

static void remember_context(CUcontext context) {
  for (size_t i = 0; i < COUNT(contexts); i++)
    if (contexts[i] == context) return;
  for (size_t i = 0; i < COUNT(contexts); i++)
    if (atomic_compare_exchange_strong(&contexts[i], &(CUcontext){NULL}, context)) return;
}

static void follow_memory(const struct function *function, const void *arguments) {
  const u64 *returned = (const u64 *)argument(arguments, function->details);
  const size_t *pitch = (const size_t *)argument(arguments, function->values[1]);
  u64 address = returned ? *returned : argument(arguments, function->handle);
  u64 size = argument(arguments, function->values[0]) * (pitch ? *pitch : 1);
  if (current.nodes) return; /* it was captured, so the graph itself allocates or frees */
  if (function->action == RELEASE) return released(function->allocator, address, size);
  attach_to_torch();
  bool is_hot = function->allocator == ASYNC && (python_thread() || !window_is_open);
  allocated(function->allocator, address, size, is_hot ? 0 : native_stack(), false);
}

static u64 returned_handle(u64 pointer, u64 result) { return pointer && !result ? *(const u64 *)pointer : 0; }

static void follow_graph(const struct function *function, const void *arguments, struct call *call) {
  bool is_update = call->action == UPDATE_EXEC || call->action == SET_EXEC_NODE || call->action == ENABLE_NODE;
  if (call->action == DESTROY_EXEC || call->action == INSTANTIATE) forget_exec(call->handle);
  if (call->action == INSTANTIATE) remember_exec(call->handle, write_topology((CUgraph)call->graph));
  if (is_update && call->graph) write_topology((CUgraph)call->graph);
  if (is_update) remember_exec(call->handle, 0);
  if (call->action == SET_NODE && function->layout == ANY_NODE && current.nodes)
    write_bodies(current.last_node, call->graph, (const void *)argument(arguments, function->details));
}

static bool is_blocking(CUstream stream) {
  unsigned flags = 0;
  return stream > CU_STREAM_PER_THREAD && !cuda.cuStreamGetFlags(stream, &flags) && !(flags & CU_STREAM_NON_BLOCKING);
}

static void note_kernel(const char *name, u64 id) {
  LOCKED
    if (name && !find_entry(&noted_kernels, id) && kernels_bytes + LONGEST_NOTED + 2 < sizeof kernels) {
      add_entry(&noted_kernels, id, sizeof id);
      kernels_bytes += sprintf(kernels + kernels_bytes, "%.*s\n", LONGEST_NOTED, name);
    }
}

static void write_call(const struct function *function, const CUpti_CallbackData *data, u64 result, u64 end_ns) {
  const void *arguments = data->functionParams;
  enum action action = function->action;
  struct call call = {.action = action,
                      .start_ns = current.start_ns,
                      .end_ns = end_ns,
                      .thread = thread_id(),
                      .correlation = data->correlationId,
                      .result = result,
                      .on_timeline = current.is_timed,
                      .stream = stream_of(function, arguments),
                      .handle = argument(arguments, function->handle),
                      .graph = argument(arguments, function->graph),
                      .count = action == GRAPH_LAUNCH ? current.replay.count : 0};
  if (action == INSTANTIATE) call.handle = returned_handle(call.handle, result);
  if (action == END_CAPTURE) call.graph = returned_handle(call.graph, result); /* NULL, for a conditional node's body */
  bool points = (is_work(action) && (open_captures || current.nodes)) || action == SET_NODE || action == SET_EXEC_NODE;
  bool is_kernel = action == LAUNCH && function->layout != PLAIN;
  bool is_near_graphs = current.is_timed && !open_captures && is_watching && has_graphs();
  read_stacks(&call, action <= GRAPH_LAUNCH && open_captures && !current.nodes);
  LOCKED call.function = text(names[current.id]), call.symbol = is_kernel ? text(data->symbolName) : 0;
  struct buffer values = {0};
  if (!result) {
    call.node = node_id((CUgraphNode)argument(arguments, function->node));
    if (points || is_near_graphs || listener || action != LAUNCH) read_values(function, arguments, &call, &values);
    if (is_near_graphs) call.is_blocking = is_blocking((CUstream)call.stream);
    if (is_kernel && current.nodes) note_kernel(data->symbolName, call.symbol);
    follow_graph(function, arguments, &call);
  }
  if (points || (is_near_graphs && is_work(action))) LOCKED
      if (write_blocks_of(&values, points) && points) uses_host_memory = true;
  LOCKED write_record(CALL, &call, sizeof call, values.bytes, values.size);
  void (*hear)(void) = python_is_alive() ? listener : NULL;
  if (hear) hear();
  free(values.bytes);
}

static void enter(const struct function *function, const CUpti_CallbackData *data) {
  if (function->action == MARK) current.mark = data->correlationId;
  if (function->action == BEGIN_CAPTURE) {
    if (!open_captures) capturing_thread = python_thread();
    calls_of_others++;
    begin_capture();
  }
  if (function->action == GRAPH_LAUNCH) {
    current.replay = count_replay(argument(data->functionParams, function->handle));
    if (current.replay.count == 1) open_window_for_graph();
  }
  current.correlation = data->correlationId, current.nodes = 0;
  current.is_timed = window_is_open || open_captures;
  current.start_ns = now_ns();
}

static bool is_wanted(const struct function *function, u64 result) {
  if (function->action == MARK || (function->action == ORDER && result == CUDA_ERROR_NOT_READY)) return false;
  if (current.is_timed || open_captures || listener) return true;
  if (function->action == GRAPH_LAUNCH) return current.replay.has_news || result;
  if (function->action != SYNC && function->action != COPY) return function->always;
  u64 stack = python_stack(python_thread()); /* each line that waits is written once */
  return function->always && stack && is_first_time(stack + current.id);
}

static void leave(const struct function *function, const CUpti_CallbackData *data) {
  u64 result = data->functionReturnValue ? *(const CUresult *)data->functionReturnValue : 0;
  enum action action = function->action;
  bool is_memory = action == ALLOCATE || action == RELEASE;
  if (data->context && !result && (current.is_timed || is_memory)) remember_context(data->context);
  if (is_memory && !result) follow_memory(function, data->functionParams);
  if (is_memory ? result && open_captures : is_wanted(function, result)) {
    write_call(function, data, result, now_ns());
    if (current.is_timed && !open_captures && action != ORDER) spend(action == GRAPH_LAUNCH ? current.replay.nodes : 1);
  }
  /* These two errors leave every capture as it was. */
  bool has_ended = result != CUDA_ERROR_ILLEGAL_STATE && result != CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
  if (action == BEGIN_CAPTURE ? result : action == END_CAPTURE && has_ended) end_capture();
}

/* The driver may hold its own locks here. */
static void follow_resource(CUpti_CallbackId id, const CUpti_ResourceData *resource) {
  for (size_t i = 0; id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING && i < COUNT(contexts); i++)
    if (contexts[i] == resource->context) contexts[i] = NULL;
  bool is_made = id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED && current.id,
       is_clone = id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED;
  const CUpti_GraphData *graph = is_made || is_clone ? resource->resourceDescriptor : NULL;
  if (!graph) return;
  u64 node = node_id(graph->node), original = is_clone ? node_id(graph->originalNode) : 0;
  if (is_made) current.nodes++, current.last_node = node;
  if (is_made || original) LOCKED
      write_record(NODE, FIELDS(node, (u64)graph->graph, original, thread_id(), is_made ? current.correlation : 0),
                   NULL, 0);
}

static bool is_hidden(void) { return hidden_thread && (hidden_thread == thread_id() || is_backward_thread()); }

void receive(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *payload) {
  (void)unused;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) return forward_to_profiler(domain, id, payload);
  if (!running || !payload || in_own_call) return;
  const struct function *function = domain == CUPTI_CB_DOMAIN_DRIVER_API && id < COUNT(followed) ? followed[id] : NULL;
  const CUpti_CallbackData *data = payload;
  if (function && function->action != ALLOCATE && function->action != RELEASE && is_hidden()) return;
  int program_errno = errno;
  in_own_call = true;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    follow_resource(id, payload);
  } else if (function && data->callbackSite == CUPTI_API_ENTER) {
    current.id = id;
    enter(function, data);
  } else if (function && current.id == id &&
             current.correlation == data->correlationId) { /* else it began unfollowed */
    leave(function, data);
    current.id = 0;
  }
  in_own_call = false;
  errno = program_errno;
}

/* A fresh correlation id. They rise, so two marks enclose exactly the launches made between them. */
EXPORT u64 collector_mark(void) {
  int version;
  if (running) cuda.cuDriverGetVersion(&version);
  return current.mark;
}

/* Unless a capture is open. Through the driver, which neither needs torch nor raises on a context that has failed. */
EXPORT void collector_synchronize(void) {
  in_own_call = true;
  for (size_t i = 0; i < COUNT(contexts) && running && !open_captures; i++) {
    CUcontext context = contexts[i];
    if (context && !cuda.cuCtxPushCurrent_v2(context)) cuda.cuCtxSynchronize(), cuda.cuCtxPopCurrent_v2(&context);
  }
  in_own_call = false;
}

EXPORT void collector_flush(void) {
  in_own_call = true;
  flush_activity(true);
  write_tallies();
  in_own_call = false;
}

/* The function is called on the calling thread, once each call has been written. */
EXPORT void collector_listen(void (*function)(void)) { listener = function; }

EXPORT u64 collector_driver_allocations(void) { return driver_allocations; }

/* Whether a graph has come to point into pinned host memory since the last call. */
EXPORT int collector_uses_host_memory(void) { return atomic_exchange(&uses_host_memory, false); }

/* While a replay is compared with eager, the calls of this thread and of backward's are ours and not the program's. */
EXPORT void collector_hide(int hidden) { hidden_thread = hidden ? thread_id() : 0; }

/* One name a line. They hold until the next capture. */
EXPORT const char *collector_captured_kernels(void) {
  LOCKED kernels[kernels_bytes] = 0, kernels_bytes = 0, empty_tree(&noted_kernels);
  return kernels;
}
