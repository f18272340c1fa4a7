/* The driver functions that are followed, and where each has its arguments. */
#include "collector.h"

/* cuda.h turns these names into those of their later versions, but programs that were built earlier still call them. */
#undef cuGraphInstantiate
#undef cuGraphExecUpdate
#undef cuGraphAddNode
#undef cuGraphAddKernelNode
#undef cuGraphKernelNodeSetParams
#undef cuGraphExecKernelNodeSetParams
#undef cuMemcpyBatchAsync
#undef cuMemcpy3DBatchAsync

#define AT(f, name) {offsetof(f##_params, name), sizeof(((f##_params *)0)->name)}
#define ON_STREAM(f) .stream = AT(f, hStream)
#define VALUES(f, a, b, c) .values = {AT(f, a), AT(f, b), AT(f, c)}
/* Copies that may cross to the host are always followed, since each is a read-back that a later capture may meet. */
#define COPIES(f, async, to, from, crosses)                                     \
  {#f, COPY, crosses, VALUES(f, to, from, ByteCount)}, {                        \
    #async, COPY, crosses, VALUES(async, to, from, ByteCount), ON_STREAM(async) \
  }
#define BOXES(f, async, shape)                                                \
  {#f, COPY, false, shape, .details = AT(f, pCopy)}, {                        \
    #async, COPY, false, shape, .details = AT(async, pCopy), ON_STREAM(async) \
  }
#define MEMSETS(f, async, value, size)                                             \
  {#f, MEMSET, false, VALUES(f, dstDevice, value, size)}, {                        \
    #async, MEMSET, false, VALUES(async, dstDevice, value, size), ON_STREAM(async) \
  }
#define ADDS(f, shape, name) {#f, SET_NODE, true, shape, .graph = AT(f, hGraph), .details = AT(f, name)}
#define SETS(f, shape) {#f, SET_NODE, true, shape, .node = AT(f, hNode), .details = AT(f, nodeParams)}
#define SETS_IN_EXEC(f, shape, name) \
  {#f, SET_EXEC_NODE, true, shape, .handle = AT(f, hGraphExec), .node = AT(f, hNode), .details = AT(f, name)}
#define INSTANTIATES(f) {#f, INSTANTIATE, true, .handle = AT(f, phGraphExec), .graph = AT(f, hGraph)}
#define UPDATES(f) {#f, UPDATE_EXEC, true, .handle = AT(f, hGraphExec), .graph = AT(f, hGraph)}
/* `details` points at where the address is returned, or else `handle` is the address. */
#define RETURNS(f, kind, name)                                                           \
  {                                                                                      \
    #f, ALLOCATE, true, PLAIN, kind, .details = AT(f, name), .values = {AT(f, bytesize)} \
  }
#define FREES(f, kind, name) {#f, RELEASE, true, PLAIN, kind, .handle = AT(f, name)}

static const struct function FUNCTIONS[] = {
    {"cuLaunchKernel", LAUNCH, false, KERNEL, ON_STREAM(cuLaunchKernel)},
    {"cuLaunchKernelEx", LAUNCH, false, .layout = KERNEL_EX},
    {"cuLaunchCooperativeKernel", LAUNCH, false, KERNEL_COOPERATIVE, ON_STREAM(cuLaunchCooperativeKernel)},
    {"cuLaunchHostFunc", LAUNCH, false, ON_STREAM(cuLaunchHostFunc)},
    COPIES(cuMemcpy, cuMemcpyAsync, dst, src, true),
    COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, dstDevice, srcHost, true),
    COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, dstHost, srcDevice, true),
    COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, dstDevice, srcDevice, false),
    COPIES(cuMemcpyPeer, cuMemcpyPeerAsync, dstDevice, srcDevice, false),
    BOXES(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, COPY_2D),
    BOXES(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, COPY_3D),
    BOXES(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, COPY_PEER),
    {"cuMemcpy2DUnaligned_v2", COPY, false, COPY_2D, .details = AT(cuMemcpy2DUnaligned_v2, pCopy)},
    {"cuMemcpyBatchAsync", COPY, false, COPY_BATCH, ON_STREAM(cuMemcpyBatchAsync)},
    {"cuMemcpyBatchAsync_v2", COPY, false, COPY_BATCH, ON_STREAM(cuMemcpyBatchAsync_v2)},
    {"cuMemcpy3DBatchAsync", COPY, false, ON_STREAM(cuMemcpy3DBatchAsync)},
    {"cuMemcpy3DBatchAsync_v2", COPY, false, ON_STREAM(cuMemcpy3DBatchAsync_v2)},
    {"cuMemcpyHtoAAsync_v2", COPY, false, ON_STREAM(cuMemcpyHtoAAsync_v2)},
    {"cuMemcpyAtoHAsync_v2", COPY, false, ON_STREAM(cuMemcpyAtoHAsync_v2)},
    MEMSETS(cuMemsetD8_v2, cuMemsetD8Async, uc, N),
    MEMSETS(cuMemsetD16_v2, cuMemsetD16Async, us, N),
    MEMSETS(cuMemsetD32_v2, cuMemsetD32Async, ui, N),
    MEMSETS(cuMemsetD2D8_v2, cuMemsetD2D8Async, uc, Width),
    MEMSETS(cuMemsetD2D16_v2, cuMemsetD2D16Async, us, Width),
    MEMSETS(cuMemsetD2D32_v2, cuMemsetD2D32Async, ui, Width),

    {"cuCtxSynchronize", SYNC, .always = true},
    {"cuCtxSynchronize_v2", SYNC, .always = true},
    {"cuStreamSynchronize", SYNC, true, ON_STREAM(cuStreamSynchronize)},
    {"cuEventSynchronize", SYNC, true, .handle = AT(cuEventSynchronize, hEvent)},
    {"cuEventQuery", ORDER, false, .handle = AT(cuEventQuery, hEvent)},
    {"cuStreamQuery", ORDER, false, ON_STREAM(cuStreamQuery)},
    {"cuEventRecord", ORDER, false, ON_STREAM(cuEventRecord), .handle = AT(cuEventRecord, hEvent)},
    {"cuEventRecordWithFlags", ORDER, false, ON_STREAM(cuEventRecordWithFlags),
     .handle = AT(cuEventRecordWithFlags, hEvent)},
    {"cuStreamWaitEvent", ORDER, false, ON_STREAM(cuStreamWaitEvent), .handle = AT(cuStreamWaitEvent, hEvent)},

    {"cuStreamBeginCapture", BEGIN_CAPTURE, true, ON_STREAM(cuStreamBeginCapture_v2)},
    {"cuStreamBeginCapture_v2", BEGIN_CAPTURE, true, ON_STREAM(cuStreamBeginCapture_v2)},
    {"cuStreamBeginCaptureToGraph", BEGIN_CAPTURE, true, ON_STREAM(cuStreamBeginCaptureToGraph),
     .graph = AT(cuStreamBeginCaptureToGraph, hGraph)},
    {"cuStreamEndCapture", END_CAPTURE, true, ON_STREAM(cuStreamEndCapture), .graph = AT(cuStreamEndCapture, phGraph)},
    {"cuGraphLaunch", GRAPH_LAUNCH, true, ON_STREAM(cuGraphLaunch), .handle = AT(cuGraphLaunch, hGraph)},
    INSTANTIATES(cuGraphInstantiate),
    INSTANTIATES(cuGraphInstantiate_v2),
    INSTANTIATES(cuGraphInstantiateWithFlags),
    INSTANTIATES(cuGraphInstantiateWithParams),
    UPDATES(cuGraphExecUpdate),
    UPDATES(cuGraphExecUpdate_v2),
    {"cuGraphExecDestroy", DESTROY_EXEC, true, .handle = AT(cuGraphExecDestroy, hGraphExec)},
    {"cuGraphDestroy", DESTROY_GRAPH, true, .graph = AT(cuGraphDestroy, hGraph)},
    {"cuGraphNodeSetEnabled", ENABLE_NODE, true, .handle = AT(cuGraphNodeSetEnabled, hGraphExec),
     .node = AT(cuGraphNodeSetEnabled, hNode), .values = {AT(cuGraphNodeSetEnabled, isEnabled)}},

    ADDS(cuGraphAddKernelNode, KERNEL_NODE_V1, nodeParams),
    ADDS(cuGraphAddKernelNode_v2, KERNEL_NODE, nodeParams),
    ADDS(cuGraphAddMemcpyNode, COPY_3D, copyParams),
    ADDS(cuGraphAddMemsetNode, MEMSET_NODE, memsetParams),
    ADDS(cuGraphAddNode, ANY_NODE, nodeParams),
    ADDS(cuGraphAddNode_v2, ANY_NODE, nodeParams),
    SETS(cuGraphKernelNodeSetParams, KERNEL_NODE_V1),
    SETS(cuGraphKernelNodeSetParams_v2, KERNEL_NODE),
    SETS(cuGraphMemcpyNodeSetParams, COPY_3D),
    SETS(cuGraphMemsetNodeSetParams, MEMSET_NODE),
    SETS(cuGraphNodeSetParams, ANY_NODE),
    SETS_IN_EXEC(cuGraphExecKernelNodeSetParams, KERNEL_NODE_V1, nodeParams),
    SETS_IN_EXEC(cuGraphExecKernelNodeSetParams_v2, KERNEL_NODE, nodeParams),
    SETS_IN_EXEC(cuGraphExecMemcpyNodeSetParams, COPY_3D, copyParams),
    SETS_IN_EXEC(cuGraphExecMemsetNodeSetParams, MEMSET_NODE, memsetParams),
    SETS_IN_EXEC(cuGraphExecChildGraphNodeSetParams, CHILD_NODE, childGraph),
    SETS_IN_EXEC(cuGraphExecNodeSetParams, ANY_NODE, nodeParams),

    RETURNS(cuMemAlloc_v2, DEVICE, dptr),
    RETURNS(cuMemAllocManaged, DEVICE, dptr),
    RETURNS(cuMemAllocAsync, ASYNC, dptr),
    RETURNS(cuMemAllocFromPoolAsync, ASYNC, dptr),
    RETURNS(cuMemAllocHost_v2, HOST, pp),
    RETURNS(cuMemHostAlloc, HOST, pp),
    {"cuMemAllocPitch_v2", ALLOCATE, true, PLAIN, DEVICE, .details = AT(cuMemAllocPitch_v2, dptr),
     .values = {AT(cuMemAllocPitch_v2, Height), AT(cuMemAllocPitch_v2, pPitch)}},
    {"cuMemHostRegister_v2", ALLOCATE, true, PLAIN, HOST, .handle = AT(cuMemHostRegister_v2, p),
     .values = {AT(cuMemHostRegister_v2, bytesize)}},
    {"cuMemMap", ALLOCATE, true, PLAIN, MAPPED, .handle = AT(cuMemMap, ptr), .values = {AT(cuMemMap, size)}},
    {"cuMemUnmap", RELEASE, true, PLAIN, MAPPED, .handle = AT(cuMemUnmap, ptr), .values = {AT(cuMemUnmap, size)}},
    FREES(cuMemFree_v2, DEVICE, dptr),
    FREES(cuMemFreeAsync, ASYNC, dptr),
    FREES(cuMemFreeHost, HOST, p),
    FREES(cuMemHostUnregister, HOST, p),
    {"cuDriverGetVersion", MARK, .always = true},
};

/* A function for the per-thread default stream has the same arguments, and the suffix _ptsz or _ptds. */
const struct function *function_named(const char *name) {
  const char *suffix = strstr(name, "_pt");
  size_t length = suffix ? (size_t)(suffix - name) : strlen(name);
  for (size_t i = 0; i < COUNT(FUNCTIONS); i++)
    if (!strncmp(FUNCTIONS[i].name, name, length) && !FUNCTIONS[i].name[length]) return &FUNCTIONS[i];
  return NULL;
}

u64 argument(const void *arguments, struct field field) {
  u64 value = 0;
  if (arguments) memcpy(&value, (const char *)arguments + field.at, field.bytes);
  return value;
}
