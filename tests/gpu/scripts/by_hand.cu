// Graphs built and updated node by node, with a child graph and a conditional body. Each buffer is freed too early,
// unless `fixed` is passed.
#include <cstdio>

__global__ void add(float* total, const float* part) { total[threadIdx.x] += part[threadIdx.x]; }

cudaKernelNodeParams adding(void** arguments) { return {(void*)add, dim3(1), dim3(32), 0, arguments, nullptr}; }

int main(int count, char**) {
  bool fixed = count > 1;
  float *total, *first, *second, *in_child, *in_body, *on_host, *neighbour;
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaMalloc(&total, 128);
  cudaMalloc(&first, 128);
  cudaMalloc(&second, 128);
  cudaMalloc(&in_body, 128);
  cudaMallocAsync(&in_child, 128, stream);
  cudaMallocAsync(&neighbour, 128, stream);
  cudaMallocHost(&on_host, 128);

  cudaGraph_t graph, child;
  cudaGraphNode_t node, child_node, conditional;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add<<<1, 32, 0, stream>>>(total, in_child);
  cudaStreamEndCapture(stream, &child);
  cudaGraphCreate(&graph, 0);
  void* arguments[] = {&total, &first};
  cudaKernelNodeParams parameters = adding(arguments);
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters);
  cudaGraphAddChildGraphNode(&child_node, graph, &node, 1, child);
  cudaGraphDestroy(child);
  cudaGraphNodeParams branch = {cudaGraphNodeTypeConditional};
  cudaGraphConditionalHandleCreate(&branch.conditional.handle, graph, 1, cudaGraphCondAssignDefault);
  branch.conditional.type = cudaGraphCondTypeIf;
  branch.conditional.size = 1;
  cudaGraphAddNode(&conditional, graph, &child_node, nullptr, 1, &branch);
  cudaStreamBeginCaptureToGraph(stream, branch.conditional.phGraph_out[0], nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
  add<<<1, 32, 0, stream>>>(total, in_body);
  cudaStreamEndCapture(stream, nullptr);
  cudaGraphExec_t ready;
  cudaGraphInstantiate(&ready, graph, 0);
  cudaGraphLaunch(ready, stream);

  arguments[1] = &second;
  cudaGraphExecKernelNodeSetParams(ready, node, &parameters);
  cudaStreamSynchronize(stream);
  cudaFree(first);  // no longer in the graph
  cudaGraphLaunch(ready, stream);
  cudaStreamSynchronize(stream);
  if (!fixed) cudaFree(second);                 // fault
  if (!fixed) cudaFree(in_body);                // fault
  if (!fixed) cudaFreeAsync(in_child, stream);  // fault
  cudaGraphLaunch(ready, stream);

  cudaGraph_t upload[2];
  cudaGraphExec_t uploading;
  float *old_host, *pinned_neighbour;
  cudaMallocHost(&old_host, 128);
  cudaMallocHost(&pinned_neighbour, 128);
  for (int i = 0; i < 2; i++) {
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    add<<<1, 32, 0, stream>>>(total, i ? on_host : old_host);
    cudaStreamEndCapture(stream, &upload[i]);
  }
  cudaGraphInstantiate(&uploading, upload[0], 0);
  cudaGraphExecUpdateResultInfo outcome;
  cudaGraphExecUpdate(uploading, upload[1], &outcome);
  cudaFreeHost(old_host);  // no longer in the graph
  if (!fixed) cudaFreeHost(on_host);  // fault
  cudaGraphLaunch(uploading, stream);
  cudaError_t error = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorName(error ? error : cudaGetLastError()));
}
