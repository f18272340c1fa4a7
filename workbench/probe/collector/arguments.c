/* The bytes of a launch's, a copy's or a node's arguments. Only a call that succeeded is read: the driver has then
 * followed the same pointers. Those that it accepts as NULL are checked all the same. */
#include "collector.h"

#define MOST_PARAMETERS 8192
#define MOST_OF_A_BATCH 4096

struct kernel {
  u64 key;
  uint32_t count, sizes[];
};
static void *kernels;

u64 stream_of(const struct function *function, const void *arguments) {
  if (function->layout != KERNEL_EX) return argument(arguments, function->stream);
  const cuLaunchKernelEx_params *launch = arguments;
  return launch && launch->config ? (u64)launch->config->hStream : 0;
}

static void add_value(struct buffer *values, const void *bytes, uint32_t size) {
  if (!bytes) return;
  append(values, &size, sizeof size);
  append(values, bytes, size);
}

static void add_word(struct buffer *values, u64 word) { add_value(values, &word, sizeof word); }

/* The runtime launches a CUkernel and other libraries a CUfunction, and only the right query knows each. */
static const struct kernel *describe(void *handle, u64 *symbol) {
  const char *name = NULL;
  if (!*symbol && cuda.cuFuncGetName(&name, handle) && cuda.cuKernelGetName(&name, handle)) name = NULL;
  struct kernel *kernel = NULL;
  u64 key = 0;
  LOCKED {
    *symbol = *symbol ?: text(name);
    kernel = find_entry(&kernels, key = hash_bytes(&handle, sizeof handle, *symbol));
  }
  if (kernel) return kernel;
  struct buffer sizes = {0};
  size_t offset, size;
  uint32_t count = 0;
  bool is_function = !cuda.cuFuncGetParamInfo(handle, 0, &offset, &size);
  for (; count < MOST_PARAMETERS; count++) {
    if (is_function ? cuda.cuFuncGetParamInfo(handle, count, &offset, &size)
                    : cuda.cuKernelGetParamInfo(handle, count, &offset, &size))
      break;
    append(&sizes, &(uint32_t){size}, sizeof(uint32_t));
  }
  LOCKED
    if (!(kernel = find_entry(&kernels, key)) && (kernel = add_entry(&kernels, key, sizeof *kernel + sizes.size))) {
      kernel->count = sizes.size / sizeof(uint32_t);
      if (sizes.size) memcpy(kernel->sizes, sizes.bytes, sizes.size);
    }
  free(sizes.bytes);
  return kernel;
}

static void read_kernel(void *handle, const unsigned *shape, void **parameters, void **extra, struct call *call,
                        struct buffer *values) {
  for (int axis = 0; axis < 6; axis++) call->shape[axis] = shape[axis];
  const struct kernel *kernel = handle ? describe(handle, &call->symbol) : NULL;
  for (uint32_t i = 0; kernel && parameters && i < kernel->count; i++)
    add_value(values, parameters[i], kernel->sizes[i]);
  /* cuBLAS passes one buffer instead, among pairs of key and value. */
  const void *buffer = NULL;
  const size_t *size = NULL;
  for (; !parameters && extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = extra[1];
  }
  if (size) add_value(values, buffer, *size);
}

/* Of each side's fields, the memory type says which one holds the address. */
#define SIDE(copy, side)                                                       \
  ((copy)->side##MemoryType == CU_MEMORYTYPE_HOST    ? (u64)(copy)->side##Host \
   : (copy)->side##MemoryType == CU_MEMORYTYPE_ARRAY ? 0                       \
                                                     : (copy)->side##Device)
#define READ_BOX(copy) \
  (add_word(values, SIDE(copy, dst)), add_word(values, SIDE(copy, src)), add_word(values, (copy)->WidthInBytes))
#define READ_KERNEL_NODE(node, handle) \
  read_kernel(handle, &(node)->gridDimX, (node)->kernelParams, (node)->extra, call, values)

static void read_any_node(const CUgraphNodeParams *node, struct call *call, struct buffer *values) {
  if (node->type == CU_GRAPH_NODE_TYPE_KERNEL)
    READ_KERNEL_NODE(&node->kernel, (void *)node->kernel.func ?: (void *)node->kernel.kern);
  if (node->type == CU_GRAPH_NODE_TYPE_MEMCPY) READ_BOX(&node->memcpy.copyParams);
  if (node->type == CU_GRAPH_NODE_TYPE_MEMSET) add_word(values, node->memset.dst);
  if (node->type == CU_GRAPH_NODE_TYPE_GRAPH && call->action == SET_EXEC_NODE) call->graph = (u64)node->graph.graph;
}

static void read_details(enum layout layout, const void *details, struct call *call, struct buffer *values) {
  const CUDA_KERNEL_NODE_PARAMS_v2 *kernel = details; /* the first version ends before `kern` */
  switch (layout) {
    case KERNEL_NODE_V1: READ_KERNEL_NODE(kernel, kernel->func); break;
    case KERNEL_NODE: READ_KERNEL_NODE(kernel, (void *)kernel->func ?: (void *)kernel->kern); break;
    case COPY_2D: READ_BOX((const CUDA_MEMCPY2D *)details); break;
    case COPY_3D: READ_BOX((const CUDA_MEMCPY3D *)details); break;
    case COPY_PEER: READ_BOX((const CUDA_MEMCPY3D_PEER *)details); break;
    case MEMSET_NODE: add_word(values, ((const CUDA_MEMSET_NODE_PARAMS *)details)->dst); break;
    case ANY_NODE: read_any_node(details, call, values); break;
    case CHILD_NODE: call->graph = (u64)details; break;
    default: break;
  }
}

void read_values(const struct function *function, const void *arguments, struct call *call, struct buffer *values) {
  const cuLaunchKernel_params *launch = arguments; /* a cooperative launch is the same, and ends before `extra` */
  const cuLaunchKernelEx_params *configured = arguments;
  const cuMemcpyBatchAsync_v2_params *batch = arguments;
  const void *details = (void *)argument(arguments, function->details);
  if (!arguments) return;
  for (const struct field *field = function->values; field < function->values + COUNT(function->values); field++)
    if (field->bytes) add_value(values, (const char *)arguments + field->at, field->bytes);
  if (details) read_details(function->layout, details, call, values);
  if (function->layout == KERNEL || function->layout == KERNEL_COOPERATIVE)
    read_kernel(launch->f, &launch->gridDimX, launch->kernelParams, function->layout == KERNEL ? launch->extra : NULL,
                call, values);
  if (function->layout == KERNEL_EX && configured->config)
    read_kernel(configured->f, &configured->config->gridDimX, configured->kernelParams, configured->extra, call,
                values);
  if (function->layout == COPY_BATCH && batch->dsts && batch->srcs)
    for (size_t i = 0; i < batch->count && i < MOST_OF_A_BATCH; i++)
      add_word(values, batch->dsts[i]), add_word(values, batch->srcs[i]);
}
