// The CUDA calls behind contexts.capture: waits across contexts, a batch of copies, and a graph with a host node.
// To make a capture: cuwhy record --keep-captures -- ./contexts. In the committed one, the GPU's UUID is replaced.
#include <cuda.h>
#include <cuda_runtime.h>
#include <unistd.h>

__global__ void spin(long cycles) {
  for (long start = clock64(); clock64() - start < cycles;) {}
}

static void wait_across_contexts() {
  CUcontext primary, other, green_as_context;
  CUstream others_stream, green_stream;
  CUevent event;
  cuCtxGetCurrent(&primary);
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  cuEventRecord(event, 0);
  cuCtxSynchronize_v2(primary);

  CUdevResource all, part, rest;
  CUdevResourceDesc description;
  CUgreenCtx green;
  unsigned groups = 1;
  cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM);
  cuDevSmResourceSplitByCount(&part, &groups, &all, &rest, 0, 16);
  cuDevResourceGenerateDesc(&description, &part, 1);
  cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  cuGreenCtxStreamCreate(&green_stream, green, CU_STREAM_NON_BLOCKING, 0);
  cuCtxFromGreenCtx(&green_as_context, green);
  spin<<<1, 1, 0, green_stream>>>(1000000);
  cuGreenCtxRecordEvent(green, event);
  cuEventSynchronize(event);
  cuCtxSynchronize_v2(green_as_context);
  cuStreamSynchronize(green_stream);

  cuCtxCreate(&other, nullptr, 0, 0);
  cuStreamCreate(&others_stream, CU_STREAM_DEFAULT);
  cuCtxSetCurrent(primary);
  cuStreamSynchronize(others_stream);
  cuStreamSynchronize(CU_STREAM_LEGACY);
  cuStreamSynchronize(CU_STREAM_PER_THREAD);
}

static void upload_a_batch(cudaStream_t stream) {
  char *host, *device;
  cudaMallocHost(&host, 1 << 20);
  cudaMalloc(&device, 1 << 20);
  void *to[8];
  const void *from[8];
  size_t sizes[8], first = 0;
  for (int each = 0; each < 8; each++) to[each] = device + (each << 16), from[each] = host + (each << 16), sizes[each] = 4096;
  cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
  cudaMemcpyBatchAsync(to, from, sizes, 8, &attributes, &first, 1, stream);
}

static void run_a_graph(cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  spin<<<1, 1, 0, stream>>>(1000);
  cudaLaunchHostFunc(stream, [](void *) { usleep(5000); }, nullptr);
  spin<<<1, 1, 0, stream>>>(1000);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&runnable, graph);
  cudaGraphLaunch(runnable, stream);
}

int main() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  wait_across_contexts();
  upload_a_batch(stream);
  run_a_graph(stream);
  return cudaDeviceSynchronize();
}
