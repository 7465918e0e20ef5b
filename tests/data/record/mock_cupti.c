// A stand-in for libcupti and libcuda in one, so that the injection library can be tested with no GPU.
//
// Records are filled in by the fields' names, through a header that is generated from NVIDIA's. Every other byte is
// junk, so a recorder that reads the wrong place shows a wrong value. Work takes no time and is never pending.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nvidia.h"

#define CALLS(F)                                                                                                   \
  F(cuDriverGetVersion) F(cudaLaunchKernel_v7000) F(cudaMemcpy_v3020) F(cudaGetDevice_v3020)                       \
  F(cudaProfilerStart_v4000) F(cudaProfilerStop_v4000) F(cudaGetDeviceProperties_v2_v12000) F(cudaMemsetAsync_v3020) \
  F(cudaMemcpyPeerAsync_v4000) F(cudaMemcpyBatchAsync_v13000) F(cudaGraphLaunch_v10000) F(cudaEventRecord_v3020)   \
  F(cudaStreamWaitEvent_v3020) F(cudaEventSynchronize_v3020) F(cudaStreamSynchronize_v3020) F(cuCtxSynchronize_v2) \
  F(cuGreenCtxRecordEvent) F(cuGreenCtxWaitEvent) F(cudaExecutionCtxSynchronize_v13010)                           \
  F(cudaStreamBeginCapture_v10000) F(cudaStreamEndCapture_v10000) F(cudaGraphExecUpdate_v10020) F(cuLaunchKernel) \
  F(cuMemAlloc_v2) F(cuMemFree_v2) F(cuMemAllocManaged) F(cuLaunchHostFunc) F(cuMemCreate) F(cuMemRelease) \
  F(cuMemMap) F(cuMemUnmap) F(cuMemRetainAllocationHandle)
#define ID(name) name##_id,
#define NAME(name) #name,
enum { NO_CALL, CALLS(ID) CALL_COUNT };
static const char *names[CALL_COUNT] = {0, CALLS(NAME)};

static uint32_t domain_of(uint32_t id) {
  return strncmp(names[id], "cuda", 4) ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API;
}

// A handle points to one of these. The current context is always the first.
static const struct context { uint32_t id, device, legacy_stream, is_green; } first_gpu = {1, 0, 7, 0},
    second_gpu = {2, 1, 8, 0}, green = {3, 0, 9, 1};
static const struct stream { const struct context *context; uint32_t id; } far_stream = {&second_gpu, 21};

// One lock around everything, held while buffers are handed over: a flush in a forked child could hang, as CUPTI's does.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*callback)(void *, uint32_t, uint32_t, CUpti_CallbackData *);
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static uint64_t (*registered_clock)(void);
static _Atomic char kinds[64], callbacks[CALL_COUNT];
// Calls that are traced one by one, which as in CUPTI can be switched on only during cuInit.
static _Atomic char traced[CALL_COUNT], in_init, node_callbacks;
static _Atomic uint32_t correlations;
static struct buffer { uint8_t *bytes; size_t size, filled; } buffer, hoard[1024];

static uint64_t now(void) { return registered_clock ? registered_clock() : 0; }
static int setting(const char *variable, int usual) { return getenv(variable) ? atoi(getenv(variable)) : usual; }

// As CUPTI before 12.9 can, this crashes when it is refused.
static void borrow(struct buffer *borrowed) {
  request(&borrowed->bytes, &borrowed->size, &(size_t){0});
  if (!borrowed->bytes || !borrowed->size) abort();
}

static void hand_over(struct buffer *borrowed) {
  if (borrowed->bytes) complete(0, 0, borrowed->bytes, borrowed->size, borrowed->filled);
  *borrowed = (struct buffer){0};
}

static __thread uint64_t running_node;

enum { RECORD_BYTES = 256 };
#define RECORD(type, its_kind) \
  union { type fields; uint8_t bytes[RECORD_BYTES]; } storage; \
  type *record = memset(&storage, 0xEE, sizeof storage); \
  record->kind = CUPTI_ACTIVITY_KIND_##its_kind
#define RAN(call, device, stream) \
  record->correlationId = call, record->deviceId = device, record->streamId = stream, record->start = now(), \
  record->end = record->start + 1, record->graphNodeId = running_node, record->graphId = running_node >> 32

static void emit(const void *record) {
  const CUpti_ActivityAPI *call = record;
  int is_call = call->kind == CUPTI_ACTIVITY_KIND_RUNTIME || call->kind == CUPTI_ACTIVITY_KIND_DRIVER;
  if (!kinds[call->kind] && !(is_call && traced[call->cbid])) return;
  pthread_mutex_lock(&lock);
  if (buffer.filled + RECORD_BYTES > buffer.size) hand_over(&buffer);
  if (!buffer.bytes) borrow(&buffer);
  memcpy(buffer.bytes + buffer.filled, record, RECORD_BYTES), buffer.filled += RECORD_BYTES;
  pthread_mutex_unlock(&lock);
}

static uint32_t call_with_result(uint32_t id, const void *parameters, int result) {
  CUpti_CallbackData data;
  memset(&data, 0xEE, sizeof data);
  data.functionParams = parameters, data.functionReturnValue = &result, data.correlationId = ++correlations;
  data.context = &first_gpu, data.contextUid = first_gpu.id;
  RECORD(CUpti_ActivityAPI, RUNTIME);
  if (domain_of(id) == CUPTI_CB_DOMAIN_DRIVER_API) record->kind = CUPTI_ACTIVITY_KIND_DRIVER;
  record->cbid = id, record->start = now();
  // A launch enters the driver under the same correlation id, with callbacks but no record of its own.
  uint32_t inner = id == cudaLaunchKernel_v7000_id ? cuLaunchKernel_id : NO_CALL;
  uint32_t order[] = {id, inner, inner, id};
  for (int each = 0; each < 4; each++) {
    data.callbackSite = each < 2 ? CUPTI_API_ENTER : CUPTI_API_EXIT;
    if (callbacks[order[each]]) callback(0, domain_of(order[each]), order[each], &data);
  }
  record->end = now(), record->threadId = syscall(SYS_gettid);
  record->correlationId = data.correlationId, record->returnValue = result;
  emit(record);
  return data.correlationId;
}
#define CALL(name, ...) call_with_result(name##_id, __VA_ARGS__, 0)

static void emit_device(void) {
  RECORD(CUpti_ActivityDevice4, DEVICE);
  record->id = 0, record->isCudaVisible = 1, record->isMigEnabled = 0, record->name = "Mock";
  for (int i = 0; i < 16; i++) record->uuid[i] = 0x11 * i;
  emit(record);
}

static void emit_context(const struct context *context) {
  RECORD(CUpti_ActivityContext2, CONTEXT);
  record->contextId = context->id, record->deviceId = context->device, record->nullStreamId = context->legacy_stream;
  if (setting("MOCK_CUPTI_VERSION", 130001) >= 22) record->isGreenContext = context->is_green;
  emit(record);
}

static void emit_kernel(uint32_t call, int timed) {
  RECORD(CUpti_ActivityKernel9, CONCURRENT_KERNEL);
  RAN(call, 0, 7);
  if (!timed) record->start = record->end = 0;
  record->gridX = 2, record->gridY = 3, record->gridZ = 4, record->blockX = 32, record->blockY = 5, record->blockZ = 6;
  record->registersPerThread = 40, record->staticSharedMemory = 512, record->dynamicSharedMemory = 1024;
  record->name = "_Z5saxpyifPfS_";
  emit(record);
}

static void emit_download(uint32_t call, uint64_t copies) {
  RECORD(CUpti_ActivityMemcpy6, MEMCPY);
  RAN(call, 0, 7);
  record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, record->bytes = 4 * copies;
  record->srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  if (setting("MOCK_CUPTI_VERSION", 130001) >= 26) record->copyCount = copies;
  emit(record);
}

// The program's side.

void mock_init(void) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *library = path ? dlopen(path, RTLD_NOW) : 0;
  if (library) in_init = 1, ((int (*)(void))dlsym(library, "InitializeInjection"))(), in_init = 0;
  if (setting("MOCK_DEVICE", 0)) emit_device();
  emit_context(&first_gpu);
}

// A kernel that isn't `timed` is one that had not ended when its record was forced out.
void mock_launch(int timed) {
  CALL(cudaGetDevice_v3020, 0);
  emit_kernel(CALL(cudaLaunchKernel_v7000, 0), timed);
}

void cudaMemcpy(int direction) { emit_download(CALL(cudaMemcpy_v3020, &(cudaMemcpy_v3020_params){.kind = direction}), 1); }
void mock_copy_batch(int copies) { emit_download(CALL(cudaMemcpyBatchAsync_v13000, 0), copies); }

// Between its nodes is one that CUPTI doesn't time.
void mock_launch_graph(int nodes) {
  uint32_t call = CALL(cudaGraphLaunch_v10000, 0);
  for (int node = 0; node < nodes; node++) usleep(node ? 20000 : 0), emit_kernel(call, 1);
}

// A node's handle is its id, with its graph's in the upper half. Graph 1 is captured, and graph 2 is its executable.
static uint64_t captured_nodes;

static void tell_of_node(uint32_t id, uint64_t node, uint64_t original) {
  CUpti_GraphData graph = {.node = (void *)node, .originalNode = (void *)original};
  if (node_callbacks) callback(0, CUPTI_CB_DOMAIN_RESOURCE, id, (void *)&(CUpti_ResourceData){.resourceDescriptor = &graph});
}

void mock_capture_launch(void) {
  CALL(cudaStreamBeginCapture_v10000, 0), CALL(cudaLaunchKernel_v7000, 0);
  tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, 1ull << 32 | captured_nodes++, 0);
  CALL(cudaStreamEndCapture_v10000, 0);
}

void mock_instantiate(void) {
  for (uint64_t node = 0; node < captured_nodes; node++) {
    tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, 2ull << 32 | node, 0);
    tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, 2ull << 32 | node, 1ull << 32 | node);
  }
}

void mock_update_graph(long graph) { CALL(cudaGraphExecUpdate_v10020, &(cuGraphExecUpdate_params){.hGraphExec = (void *)graph}); }

void mock_replay(void) {
  uint32_t call = CALL(cudaGraphLaunch_v10000, 0);
  for (uint64_t node = 0; node < captured_nodes; node++) running_node = 2ull << 32 | node, emit_kernel(call, 1);
  running_node = 0;
}

// Whether getters pay for being traced.
int mock_hooks_getters(void) { return kinds[CUPTI_ACTIVITY_KIND_RUNTIME] || traced[cudaGetDevice_v3020_id]; }

// The kinds of record that the other steps don't make.
void mock_use_second_gpu(void) {
  emit_context(&second_gpu), emit_context(&green);
  {
    RECORD(CUpti_ActivityDevice4, DEVICE);
    record->id = 1, record->name = "Mock GPU", record->isCudaVisible = 1, record->isMigEnabled = 0;
    record->numMultiprocessors = 132, record->numThreadsPerWarp = 32, record->maxWarpsPerMultiprocessor = 48;
    record->maxBlocksPerMultiprocessor = 24, record->maxRegistersPerMultiprocessor = 65536;
    record->maxSharedMemoryPerMultiprocessor = 102400;
    for (int at = 0; at < 16; at++) record->uuid[at] = at;
    emit(record);
    record->id = 2, record->isMigEnabled = 1;
    for (int at = 0; at < 16; at++) record->migUuid[at] = 16 + at;
    emit(record);
    record->id = 3, record->isCudaVisible = 0;
    emit(record);
  }
  {
    RECORD(CUpti_ActivityStream, STREAM);
    record->contextId = second_gpu.id, record->streamId = far_stream.id, record->priority = -2;
    record->flag = CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING;
    emit(record);
  }
  {
    RECORD(CUpti_ActivityMemset4, MEMSET);
    RAN(CALL(cudaMemsetAsync_v3020, 0), 1, far_stream.id);
    record->bytes = 5ull << 32, record->memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
    emit(record);
  }
  {
    RECORD(CUpti_ActivityMemcpyPtoP4, MEMCPY2);
    RAN(CALL(cudaMemcpyPeerAsync_v4000, 0), 1, far_stream.id);
    record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, record->bytes = 6ull << 32;
    record->srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
    emit(record);
  }
  {
    RECORD(CUpti_ActivityOverhead, OVERHEAD);
    record->overheadKind = CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING, record->objectKind = CUPTI_ACTIVITY_OBJECT_THREAD;
    record->objectId_pt_threadId = syscall(SYS_gettid), record->start = now(), record->end = record->start + 1;
    emit(record);
  }
  call_with_result(cudaGetDeviceProperties_v2_v12000_id, 0, 101);
}

void mock_order_work(void) {
  const void *event = &(int){0};
  cuEventSynchronize_params sync_event = {.hEvent = event};
  CALL(cudaEventRecord_v3020, &(cuEventRecord_params){.hEvent = event, .hStream = &far_stream});
  CALL(cudaStreamWaitEvent_v3020, &(cuStreamWaitEvent_params){.hStream = 0, .hEvent = event});
  CALL(cudaEventSynchronize_v3020, &sync_event);
  CALL(cudaStreamSynchronize_v3020, &(cuStreamSynchronize_params){.hStream = &far_stream});
  CALL(cuCtxSynchronize_v2, &(cuCtxSynchronize_v2_params){.ctx = 0});
  CALL(cuCtxSynchronize_v2, &(cuCtxSynchronize_v2_params){.ctx = &second_gpu});
  CALL(cuCtxSynchronize_v2, &(cuCtxSynchronize_v2_params){.ctx = &green});
  CALL(cuGreenCtxRecordEvent, &(cuCtxRecordEvent_params){.hEvent = event});
  CALL(cuGreenCtxWaitEvent, &(cuCtxWaitEvent_params){.hEvent = event});
  CALL(cudaEventSynchronize_v3020, &sync_event);
  CALL(cudaExecutionCtxSynchronize_v13010, &(void *){0});
}

// A negative size is a free.
void mock_allocate(long bytes, int is_managed) {
  RECORD(CUpti_ActivityMemory3, MEMORY2);
  record->correlationId = is_managed ? CALL(cuMemAllocManaged, 0) : bytes < 0 ? CALL(cuMemFree_v2, 0) : CALL(cuMemAlloc_v2, 0);
  record->memoryOperationType =
      bytes < 0 ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
  record->memoryKind = is_managed ? CUPTI_ACTIVITY_MEMORY_KIND_MANAGED : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  record->bytes = labs(bytes), record->timestamp = now(), record->deviceId = 0;
  emit(record);
}

// Two blocks are released while they are mapped, and one of them is retained until after that.
void mock_map_memory(void) {
  CUmemAllocationProp place = {.location_type = CU_MEM_LOCATION_TYPE_DEVICE, .location_id = 1};
  for (uint64_t handle = 1; handle <= 2; handle++) {
    CALL(cuMemCreate, &(cuMemCreate_params){.handle = &handle, .size = 100 * handle, .prop = &place});
    CALL(cuMemMap, &(cuMemMap_params){.ptr = 100 * handle, .handle = handle});
    CALL(cuMemRelease, &(cuMemRelease_params){.handle = handle});
  }
  CALL(cuMemRetainAllocationHandle, &(cuMemRetainAllocationHandle_params){.handle = &(uint64_t){1}, .addr = (void *)150});
  CALL(cuMemUnmap, &(cuMemUnmap_params){.ptr = 100, .size = 300});
  CALL(cuMemRelease, &(cuMemRelease_params){.handle = 1});
}

static uint32_t paging_asked_for;

// Each kind of counter has its own number as its value.
void mock_page(void) {
  RECORD(CUpti_ActivityUnifiedMemoryCounter2, UNIFIED_MEMORY_COUNTER);
  for (uint32_t kind = 0; kind < 32; kind++) {
    record->counterKind = record->value = kind, record->start = record->end = now(), record->srcId = 1, record->dstId = 2;
    if (paging_asked_for >> kind & 1) emit(record);
  }
}

int cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *counters, uint32_t count) {
  while (count--) paging_asked_for |= counters[count].enable << counters[count].kind;
  return 0;
}

static int is_capturing;
static void sleep_and_count(int *runs) { usleep(5000), ++*runs; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = is_capturing, 0; }

// One that is captured runs three times, as a graph's node may.
void mock_launch_host_function(int is_captured) {
  int runs = 0, wanted = (is_capturing = is_captured) ? 3 : 1;
  cuLaunchHostFunc_params launch = {.fn = sleep_and_count, .userData = &runs};
  CALL(cuLaunchHostFunc, &launch);
  for (int run = 0; run < wanted; run++) ((void (*)(const void *))launch.fn)(launch.userData);
  if (runs != wanted) abort();
}

void mock_profile(int on) { on ? CALL(cudaProfilerStart_v4000, 0) : CALL(cudaProfilerStop_v4000, 0); }

// What another profiler does to the records when it starts: no more of them come.
void mock_take_over(void) {
  for (int kind = 0; kind < 64; kind++) kinds[kind] = 0;
  for (int id = 0; id < CALL_COUNT; id++) traced[id] = 0;
}

// Holds this many buffers, as CUPTI does while their work is pending. Returns once the recorder has paused, or resumed.
void mock_hoard(int count) {
  for (int each = 0; each < 1024; each++) each < count ? borrow(&hoard[each]) : hand_over(&hoard[each]);
  for (int ms = 0; ms < 30000 && kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] == (count > 0); ms++) usleep(1000);
}

// Makes the recorder panic, by handing back more than it lent.
void mock_cause_fault(void) {
  struct buffer overfull;
  borrow(&overfull), overfull.filled = overfull.size + 1, hand_over(&overfull);
}

int cuDriverGetVersion(int *version) { return CALL(cuDriverGetVersion, 0), *version = 13000, 0; }

// The recorder's side.

int cuptiGetResultString(int status, const char **name) { return *name = "CUPTI_ERROR_NOT_INITIALIZED", 0; }
int cuptiGetVersion(uint32_t *version) { return *version = setting("MOCK_CUPTI_VERSION", 130001), 0; }
int cuptiSetThreadIdType(int type) { return type != CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM; }
int cuptiActivitySetAttribute(void) { return 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return registered_clock = clock, 0; }
int cuptiActivityRegisterCallbacks(void *lend, void *take) { return request = lend, complete = take, 0; }
int cuptiActivityEnable(uint32_t kind) { return kinds[kind] = 1, 0; }
int cuptiActivityDisable(uint32_t kind) { return kinds[kind] = 0, 0; }
int cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t on) { return traced[id] = on && in_init, 0; }
int cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) { return cuptiActivityEnableRuntimeApi(id, on); }
int cuptiGetGraphNodeId(uint64_t node, uint64_t *id) { return *id = node, 0; }
int cuptiGetGraphExecId(uint64_t graph, uint32_t *id) { return *id = graph, 0; }
int cuptiSubscribe(void *subscriber, void *function) { return callback = function, setting("MOCK_SUBSCRIBE_STATUS", 0); }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) { return *count = 0, 0; }

int cuptiEnableCallback(uint32_t on, void *subscriber, uint32_t domain, uint32_t id) {
  return *(domain == CUPTI_CB_DOMAIN_RESOURCE ? &node_callbacks : &callbacks[id]) = on, 0;
}

int cuptiGetContextId(const struct context *context, uint32_t *id) {
  return context ? (*id = context->id, 0) : CUPTI_ERROR_INVALID_CONTEXT;
}

int cuptiGetStreamIdEx(const struct context *context, const struct stream *stream, uint8_t per_thread, uint32_t *id) {
  if (!stream) return context ? (*id = context->legacy_stream, 0) : CUPTI_ERROR_INVALID_STREAM;
  return !context || context == stream->context ? (*id = stream->id, 0) : CUPTI_ERROR_INVALID_STREAM;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
  return id > NO_CALL && id < CALL_COUNT && domain == domain_of(id) ? (*name = names[id], 0) : 1;
}

int cuptiActivityFlushAll(uint32_t forced) {
  pthread_mutex_lock(&lock);
  hand_over(&buffer);
  return pthread_mutex_unlock(&lock);
}

int cuptiActivityGetNextRecord(uint8_t *records, size_t bytes, uint8_t **record) {
  *record = *record ? *record + RECORD_BYTES : records;
  return *record < records + bytes ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
