/* A stand-in for the driver and CUPTI, so that the collector's own mechanics are tested with no GPU: stacks, threads,
 * forks, kills and windows. What CUDA really does is tested on recorded runs, and in tests/gpu. */
#include <cupti.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define NAMED(f) [CUPTI_DRIVER_TRACE_CBID_##f] = #f
#define CALL(f, body, ...)                                    \
  f##_params arguments = {__VA_ARGS__};                       \
  CUresult result = 0;                                        \
  CUpti_CallbackData data = {.functionParams = &arguments,    \
                             .functionReturnValue = &result,  \
                             .symbolName = "work",            \
                             .correlationId = ++correlation}; \
  tell(CUPTI_DRIVER_TRACE_CBID_##f, &data, CUPTI_API_ENTER);  \
  body;                                                       \
  tell(CUPTI_DRIVER_TRACE_CBID_##f, &data, CUPTI_API_EXIT);   \
  return result

struct graph {
  size_t count;
  CUgraphNode nodes[64];
};

static const char *NAMES[CUPTI_DRIVER_TRACE_CBID_SIZE] = {
    NAMED(cuLaunchKernel),     NAMED(cuMemcpyPeerAsync),
    NAMED(cuMemAlloc_v2),      NAMED(cuMemFree_v2),
    NAMED(cuGraphLaunch),      NAMED(cuStreamBeginCapture_v2),
    NAMED(cuStreamEndCapture), NAMED(cuGraphInstantiateWithFlags)};
static CUpti_CallbackFunc callback;
static atomic_bool enabled[CUPTI_DRIVER_TRACE_CBID_SIZE];
static atomic_bool is_spoilt;
static atomic_uint correlation;
static atomic_ulong next_node, next_address = 1ul << 40;
static struct graph *_Atomic capturing[64]; /* by stream */

static void tell(uint32_t id, CUpti_CallbackData *data, CUpti_ApiCallbackSite site) {
  data->callbackSite = site;
  if (enabled[id]) callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, data);
}

static void add_node(CUstream stream) {
  struct graph *graph = capturing[(size_t)stream];
  if (!graph) return;
  CUpti_GraphData made = {.graph = (CUgraph)graph, .node = graph->nodes[graph->count++] = (CUgraphNode)++next_node};
  if (callback)
    callback(NULL, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
             &(CUpti_ResourceData){.resourceDescriptor = &made});
}

CUresult cuInit(unsigned flags) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  return path && !((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
}

CUresult launch(CUstream stream, CUdeviceptr buffer) {
  CALL(cuLaunchKernel, add_node(stream), .f = (CUfunction)1, .hStream = stream, .kernelParams = (void *[]){&buffer});
}
/* The driver refuses these arguments, which must not be read. */
CUresult launch_badly(CUstream stream) {
  is_spoilt = capturing[(size_t)stream];
  CALL(cuLaunchKernel, result = 1, .f = (CUfunction)1, .hStream = stream, .kernelParams = (void **)8);
}
CUresult copy_to_peer(CUstream stream, CUdeviceptr to, CUdeviceptr from) {
  CALL(cuMemcpyPeerAsync, add_node(stream), to, NULL, from, NULL, 64, stream);
}
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  CALL(cuMemAlloc_v2, *address = next_address += 1 << 20, address, size);
}
CUresult cuMemFree_v2(CUdeviceptr address) { CALL(cuMemFree_v2, , address); }
CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  is_spoilt = 0;
  CALL(cuStreamBeginCapture_v2, capturing[(size_t)stream] = calloc(1, sizeof(struct graph)), stream, mode);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  CALL(cuStreamEndCapture, result = is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0;
       *(graph ?: &(CUgraph){0}) = (CUgraph)atomic_exchange(&capturing[(size_t)stream], NULL), stream, graph);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
  CALL(cuGraphInstantiateWithFlags, *exec = malloc(1), exec, graph, flags);
}
CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) { CALL(cuGraphLaunch, , exec, stream); }

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
  const struct graph *graph = (const void *)handle;
  if (nodes) memcpy(nodes, graph->nodes, graph->count * sizeof *nodes);
  return *count = graph->count, 0;
}
CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *details,
                            size_t *count) {
  return *count = 0;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { return *type = CU_GRAPH_NODE_TYPE_KERNEL, 0; }
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  return *size = 8, index > 0;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *data,
                              CUpti_SubscriberParams *about) {
  if (getenv("RIVAL"))
    return strcpy(about->oldSubscriberName, getenv("RIVAL")), CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return callback = function, *handle = (CUpti_SubscriberHandle)1, 0;
}
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) enabled[id] = on;
  return 0;
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  return !(*name = NAMES[id]);
}
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) { return *id = (uint64_t)node, 0; }

#define SUCCEEDS(f)                 \
  int unused_##f(void) __asm__(#f); \
  int unused_##f(void) { return 0; }
SUCCEEDS(cuptiUnsubscribe)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiGetResultString) SUCCEEDS(cuptiFinalize) SUCCEEDS(cuptiActivityRegisterCallbacks)
    SUCCEEDS(cuptiActivityEnable) SUCCEEDS(cuptiActivityDisable) SUCCEEDS(cuptiActivityFlushAll)
        SUCCEEDS(cuptiActivityGetNextRecord) SUCCEEDS(cuptiActivityGetNumDroppedRecords)
            SUCCEEDS(cuptiActivityRegisterTimestampCallback) SUCCEEDS(cuGraphChildGraphNodeGetGraph)
                SUCCEEDS(cuKernelGetParamInfo) SUCCEEDS(cuFuncGetName) SUCCEEDS(cuKernelGetName)
                    SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuStreamGetFlags)
                        SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuDriverGetVersion)
