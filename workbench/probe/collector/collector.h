/* What the parts of the collector share.
 *
 * `lock` guards the file and every table. It is taken inside torch's allocator and inside the driver, so whoever holds
 * it calls neither CUDA, CUPTI, Python nor the dynamic loader. */
#pragma once
#define _GNU_SOURCE
#include <cupti.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "records.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LOCKED for (int once = (pthread_mutex_lock(&lock), 1); once; once = 0, pthread_mutex_unlock(&lock))
#define FIELDS(...) (u64[]){__VA_ARGS__}, sizeof((u64[]){__VA_ARGS__})

/* collector.c */
extern atomic_bool running;
extern _Thread_local bool in_own_call; /* our own driver calls are not the program's */
u64 now_ns(void);
u64 thread_id(void);
bool subscribe(void);

/* calls.c */
void receive(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *payload);

/* libraries.c: CUPTI and the driver are found at run time, so the collector loads where neither is. */
// clang-format off
#define CUPTI_FUNCTIONS(X) \
  X(cuptiSubscribe_v2) X(cuptiUnsubscribe) X(cuptiEnableCallback) X(cuptiEnableDomain) X(cuptiGetCallbackName) \
  X(cuptiGetGraphNodeId) X(cuptiGetResultString) X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable) \
  X(cuptiActivityDisable) X(cuptiActivityFlushAll) X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords) \
  X(cuptiActivityRegisterTimestampCallback) X(cuptiFinalize)
#define DRIVER_FUNCTIONS(X) \
  X(cuGraphGetNodes) X(cuGraphGetEdges_v2) X(cuGraphNodeGetType) X(cuGraphChildGraphNodeGetGraph) \
  X(cuFuncGetParamInfo) X(cuKernelGetParamInfo) X(cuFuncGetName) X(cuKernelGetName) X(cuCtxPushCurrent_v2) \
  X(cuCtxPopCurrent_v2) X(cuCtxSynchronize) X(cuDriverGetVersion) X(cuStreamGetFlags)
// clang-format on
#define POINTER_TO(name) __typeof__(name) *name;
extern struct cuda {
  CUPTI_FUNCTIONS(POINTER_TO)
  DRIVER_FUNCTIONS(POINTER_TO)
} cuda;
extern CUpti_SubscriberHandle subscriber;
bool load_cuda(const char *cupti_path);
bool check(CUptiResult result, const char *what);
void attach_to_torch(void);

/* file.c. All but `fault` need the lock. */
extern pthread_mutex_t lock;
extern struct header *header;
bool open_file(const char *folder);
void close_file(void);
void forget_file(void);
void write_record(enum record type, const void *fields, size_t fields_bytes, const void *tail, size_t tail_bytes);
void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* tables.c: trees whose entries begin with a 64-bit key. They need the lock. */
void *find_entry(void *const *tree, u64 key);
void *add_entry(void **tree, u64 key, size_t bytes);
void remove_entry(void **tree, u64 key);
void empty_tree(void **tree);
u64 hash_bytes(const void *bytes, size_t size, u64 hash);
struct buffer {
  char *bytes;
  size_t size, room;
}; /* a thread's own, so it needs no lock */
void append(struct buffer *buffer, const void *bytes, size_t size);

/* stacks.c */
void find_python(void);
bool python_is_alive(void);
void *python_thread(void);
u64 python_stack(void *thread_state);
u64 python_stack_of_other(void *thread_state);
u64 native_stack(void);
u64 text(const char *string);
bool is_first_time(u64 key);
void forget_stacks(void);

/* functions.c */
struct field {
  uint16_t at, bytes;
};
enum layout {
  PLAIN,
  KERNEL,
  KERNEL_EX,
  KERNEL_COOPERATIVE,
  KERNEL_NODE_V1,
  KERNEL_NODE,
  COPY_2D,
  COPY_3D,
  COPY_PEER,
  COPY_BATCH,
  MEMSET_NODE,
  ANY_NODE,
  CHILD_NODE
};
struct function {
  const char *name;
  enum action action;
  bool always; /* followed outside windows and captures too */
  enum layout layout;
  enum allocator allocator;
  struct field stream, handle, graph, node, details, values[3];
};
const struct function *function_named(const char *name);
u64 argument(const void *arguments, struct field field);

/* arguments.c */
u64 stream_of(const struct function *function, const void *arguments);
void read_values(const struct function *function, const void *arguments, struct call *call, struct buffer *values);

/* graphs.c */
u64 node_id(CUgraphNode node);
void write_bodies(u64 node, u64 graph, const CUgraphNodeParams *parameters);
u64 write_topology(CUgraph graph);
void remember_exec(u64 exec, u64 nodes);
void forget_exec(u64 exec);
struct replay {
  u64 count, nodes;
  bool has_news;
};
struct replay count_replay(u64 exec);
bool has_graphs(void);
void write_tallies(void);
void forget_graphs(void);

/* memory.c */
extern u64 memory_changes;
extern atomic_ulong driver_allocations;
void allocated(enum allocator allocator, u64 address, u64 size, u64 native, bool is_used);
void released(enum allocator allocator, u64 address, u64 size);
bool write_blocks_of(const struct buffer *values, bool is_pointed_at);
void write_reuses(void);
void forget_memory(void);

/* windows.c */
extern atomic_int open_captures;
extern atomic_bool window_is_open, is_watching;
extern const struct function *followed[CUPTI_DRIVER_TRACE_CBID_SIZE];
extern const char *names[CUPTI_DRIVER_TRACE_CBID_SIZE];
void start_windows(bool automatic);
void stop_windows(void);
void reset_windows_after_fork(void);
void begin_capture(void);
void end_capture(void);
void open_window_for_graph(void);
void spend(u64 operations);
void lend_activity(bool lent);
void flush_activity(bool force);

/* activity.c */
bool switch_activity(bool on);
void deliver_activity(bool force);

/* profiler.c */
extern bool profiler_is_subscribed;
extern CUpti_TimestampCallbackFunc profiler_clock;
void *stand_in_for(const char *name);
void forward_to_profiler(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data);
