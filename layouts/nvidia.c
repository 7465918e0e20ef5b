// Prints what the recorder needs to know of CUPTI's and NVTX's headers: with the argument "rust" for the injection
// library, and otherwise as a header for the mock that tests it. To use another field or constant, add it here.
#include <cupti.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int for_rust;
static size_t described;

static void constant(const char *name, unsigned long value) {
  printf(for_rust ? "pub const %s: u32 = %lu;\n" : "#define %s %lu\n", name, value);
}

static void begin(const char *type) {
  described = 0;
  for_rust ? printf("\npub mod %s {\n    use super::Field;\n", type) : puts("\ntypedef struct __attribute__((packed)) {");
}

static void pad_to(size_t offset) {
  if (offset < described) fputs("List a struct's fields in their order.\n", stderr), exit(1);
  if (offset > described && !for_rust) printf("  char unused%zu[%zu];\n", described, offset - described);
}

static void field(const char *path, size_t offset, size_t size, int is_pointer) {
  char name[64];
  for (size_t at = 0; at <= strlen(path); at++) name[at] = path[at] == '.' ? '_' : path[at];
  pad_to(offset);
  described = offset + size;
  if (for_rust) {
    printf("    pub const %s%s: Field<", strcmp(name, "fn") ? "" : "r#", name);
    is_pointer ? printf("*const u8") : size > 8 ? printf("[u8; %zu]", size) : printf("u%zu", size * 8);
    printf("> = Field::at(%zu);\n", offset);
  } else {
    is_pointer ? printf("  const void *%s;", name)
    : size > 8 ? printf("  uint8_t %s[%zu];", name, size)
               : printf("  uint%zu_t %s;", size * 8, name);
    printf(" // at %zu\n", offset);
  }
}

static void end(const char *type, size_t size) {
  pad_to(size);
  for_rust ? puts("}") : printf("} %s;\n_Static_assert(sizeof(%s) == %zu, \"\");\n", type, type, size);
}

#define MEMBER(type, name) (((type *)0)->name)
#define IS_POINTER(value) (__builtin_classify_type(value) == __builtin_classify_type((void *)0))
#define CONSTANT(name) constant(#name, (unsigned long)name)
#define FIELD(name) field(#name, offsetof(current, name), sizeof MEMBER(current, name), IS_POINTER(MEMBER(current, name)));
#define STRUCT(type, fields) { typedef type current; begin(#type); fields end(#type, sizeof(type)); }

#define ALIKE(type, name, other_type, other_name)                                  \
  _Static_assert(offsetof(type, name) == offsetof(other_type, other_name) &&       \
                     sizeof MEMBER(type, name) == sizeof MEMBER(other_type, other_name), #other_type "." #other_name)
#define UNMOVED(name) ALIKE(older, name, newer, name);
// The recorder reads every release's records as the oldest struct that has the field. This asserts that it may.
#define GREW(from, to, fields) { typedef CUpti_Activity##from older; typedef CUpti_Activity##to newer; fields(UNMOVED) }

#define KERNEL(F) F(kind) F(registersPerThread) F(start) F(end) F(deviceId) F(streamId) F(gridX) F(gridY) \
  F(gridZ) F(blockX) F(blockY) F(blockZ) F(staticSharedMemory) F(dynamicSharedMemory) F(correlationId) F(name) \
  F(graphNodeId) F(graphId)
#define TRANSFER(F) F(kind) F(copyKind) F(srcKind) F(dstKind) F(bytes) F(start) F(end) F(deviceId) F(streamId)
#define COPY(F) TRANSFER(F) F(correlationId) F(graphNodeId) F(graphId)
#define BATCH(F) COPY(F) F(copyCount)
#define MEMSET(F) F(kind) F(bytes) F(start) F(end) F(deviceId) F(streamId) F(correlationId) F(memoryKind) \
  F(graphNodeId) F(graphId)
#define OVERHEAD(F) F(kind) F(overheadKind) F(objectKind) F(objectId.pt.threadId) F(start) F(end)
#define DEVICE(F) F(kind) F(numThreadsPerWarp) F(numMultiprocessors) F(maxWarpsPerMultiprocessor) \
  F(maxBlocksPerMultiprocessor) F(maxSharedMemoryPerMultiprocessor) F(maxRegistersPerMultiprocessor) F(id) F(uuid) \
  F(name) F(isCudaVisible) F(isMigEnabled) F(migUuid)
#define CONTEXT(F) F(kind) F(contextId) F(deviceId) F(nullStreamId)
#define GREEN_CONTEXT(F) CONTEXT(F) F(isGreenContext)

static void cupti_constants(void) {
  CONSTANT(CUPTI_SUCCESS);
  CONSTANT(CUPTI_ERROR_INVALID_CONTEXT);
  CONSTANT(CUPTI_ERROR_INVALID_STREAM);
  CONSTANT(CUPTI_ERROR_MAX_LIMIT_REACHED);
  CONSTANT(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  CONSTANT(CUPTI_CB_DOMAIN_DRIVER_API);
  CONSTANT(CUPTI_CB_DOMAIN_RUNTIME_API);
  CONSTANT(CUPTI_CB_DOMAIN_RESOURCE);
  CONSTANT(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
  CONSTANT(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
  CONSTANT(CUPTI_API_ENTER);
  CONSTANT(CUPTI_API_EXIT);
  CONSTANT(CUPTI_ACTIVITY_KIND_MEMCPY);
  CONSTANT(CUPTI_ACTIVITY_KIND_MEMSET);
  CONSTANT(CUPTI_ACTIVITY_KIND_DRIVER);
  CONSTANT(CUPTI_ACTIVITY_KIND_RUNTIME);
  CONSTANT(CUPTI_ACTIVITY_KIND_DEVICE);
  CONSTANT(CUPTI_ACTIVITY_KIND_CONTEXT);
  CONSTANT(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  CONSTANT(CUPTI_ACTIVITY_KIND_OVERHEAD);
  CONSTANT(CUPTI_ACTIVITY_KIND_MEMCPY2);
  CONSTANT(CUPTI_ACTIVITY_KIND_STREAM);
  CONSTANT(CUPTI_ACTIVITY_OBJECT_THREAD);
  CONSTANT(CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING);
  CONSTANT(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);
  CONSTANT(CUPTI_ACTIVITY_MEMCPY_KIND_PTOP);
  CONSTANT(CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE);
  CONSTANT(CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
  CONSTANT(CUPTI_ACTIVITY_MEMORY_KIND_MANAGED);
  CONSTANT(CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING);
  CONSTANT(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER);
  CONSTANT(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER);
  CONSTANT(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  CONSTANT(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  CONSTANT(CU_STREAM_PER_THREAD);
  CONSTANT(cudaMemcpyDeviceToDevice);
}

static void activity_records(void) {
  STRUCT(CUpti_Activity, FIELD(kind))
  STRUCT(CUpti_ActivityAPI, FIELD(kind) FIELD(cbid) FIELD(start) FIELD(end) FIELD(threadId) FIELD(correlationId)
                            FIELD(returnValue))
  STRUCT(CUpti_ActivityStream, FIELD(kind) FIELD(contextId) FIELD(streamId) FIELD(priority) FIELD(flag))
  STRUCT(CUpti_ActivityKernel9, KERNEL(FIELD))
  GREW(Kernel9, Kernel10, KERNEL) GREW(Kernel10, Kernel11, KERNEL) GREW(Kernel11, Kernel12, KERNEL)
  GREW(Kernel12, Kernel13, KERNEL)
  STRUCT(CUpti_ActivityMemcpy5, COPY(FIELD))
  STRUCT(CUpti_ActivityMemcpy6, BATCH(FIELD))
  GREW(Memcpy5, Memcpy6, COPY) GREW(Memcpy6, Memcpy7, BATCH)
  STRUCT(CUpti_ActivityMemcpyPtoP4, COPY(FIELD))
  GREW(MemcpyPtoP4, MemcpyPtoP5, COPY)
  STRUCT(CUpti_ActivityMemset4, MEMSET(FIELD))
  GREW(Memset4, Memset5, MEMSET)
  STRUCT(CUpti_ActivityOverhead, OVERHEAD(FIELD))
  GREW(Overhead, Overhead2, OVERHEAD) GREW(Overhead2, Overhead3, OVERHEAD)
  STRUCT(CUpti_ActivityDevice4, DEVICE(FIELD))
  GREW(Device4, Device5, DEVICE) GREW(Device5, Device6, DEVICE)
  STRUCT(CUpti_ActivityContext, CONTEXT(FIELD))
  STRUCT(CUpti_ActivityContext2, GREEN_CONTEXT(FIELD))
  GREW(Context, Context2, CONTEXT) GREW(Context2, Context3, GREEN_CONTEXT) GREW(Context3, Context4, GREEN_CONTEXT)
}

// One struct stands for each kind of call, in both APIs.
static void callbacks(void) {
  STRUCT(CUpti_CallbackData, FIELD(callbackSite) FIELD(functionParams) FIELD(functionReturnValue) FIELD(context)
                             FIELD(contextUid) FIELD(correlationId))
  STRUCT(CUpti_ResourceData, FIELD(resourceDescriptor))
  STRUCT(CUpti_GraphData, FIELD(node) FIELD(originalNode))
  STRUCT(cuGraphExecUpdate_params, FIELD(hGraphExec))
  ALIKE(cuGraphExecUpdate_params, hGraphExec, cuGraphExecUpdate_v2_params, hGraphExec);
  ALIKE(cuGraphExecUpdate_params, hGraphExec, cudaGraphExecUpdate_v10020_params, hGraphExec);
  STRUCT(cudaMemcpy_v3020_params, FIELD(kind))
  ALIKE(cudaMemcpy_v3020_params, kind, cudaMemcpyAsync_v3020_params, kind);
  STRUCT(cuEventRecord_params, FIELD(hEvent) FIELD(hStream))
  ALIKE(cuEventRecord_params, hEvent, cuEventRecordWithFlags_params, hEvent);
  ALIKE(cuEventRecord_params, hStream, cuEventRecordWithFlags_params, hStream);
  ALIKE(cuEventRecord_params, hEvent, cudaEventRecord_v3020_params, event);
  ALIKE(cuEventRecord_params, hStream, cudaEventRecord_v3020_params, stream);
  ALIKE(cuEventRecord_params, hEvent, cudaEventRecordWithFlags_v11010_params, event);
  ALIKE(cuEventRecord_params, hStream, cudaEventRecordWithFlags_v11010_params, stream);
  STRUCT(cuStreamWaitEvent_params, FIELD(hStream) FIELD(hEvent))
  ALIKE(cuStreamWaitEvent_params, hStream, cudaStreamWaitEvent_v3020_params, stream);
  ALIKE(cuStreamWaitEvent_params, hEvent, cudaStreamWaitEvent_v3020_params, event);
  STRUCT(cuEventSynchronize_params, FIELD(hEvent))
  ALIKE(cuEventSynchronize_params, hEvent, cudaEventSynchronize_v3020_params, event);
  STRUCT(cuStreamSynchronize_params, FIELD(hStream))
  ALIKE(cuStreamSynchronize_params, hStream, cudaStreamSynchronize_v3020_params, stream);
  STRUCT(cuCtxSynchronize_v2_params, FIELD(ctx))
  STRUCT(cuCtxRecordEvent_params, FIELD(hEvent))
  ALIKE(cuCtxRecordEvent_params, hEvent, cuGreenCtxRecordEvent_params, hEvent);
  ALIKE(cuCtxRecordEvent_params, hEvent, cudaExecutionCtxRecordEvent_v13010_params, event);
  STRUCT(cuCtxWaitEvent_params, FIELD(hEvent))
  ALIKE(cuCtxWaitEvent_params, hEvent, cuGreenCtxWaitEvent_params, hEvent);
  ALIKE(cuCtxWaitEvent_params, hEvent, cudaExecutionCtxWaitEvent_v13010_params, event);
}

#define ALLOCATION(F) F(kind) F(memoryOperationType) F(memoryKind) F(correlationId) F(bytes) F(timestamp) F(deviceId)
#define PAGING(F) F(kind) F(counterKind) F(value) F(start) F(end) F(srcId) F(dstId)
#define COUNTER(name) CONSTANT(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_##name)

static void memory(void) {
  puts("");
  CONSTANT(CUPTI_ACTIVITY_KIND_MEMORY2), CONSTANT(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
  CONSTANT(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION), CONSTANT(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE);
  COUNTER(SCOPE_PROCESS_ALL_DEVICES), COUNTER(KIND_GPU_PAGE_FAULT), COUNTER(KIND_CPU_PAGE_FAULT_COUNT);
  COUNTER(KIND_BYTES_TRANSFER_HTOD), COUNTER(KIND_BYTES_TRANSFER_DTOH), COUNTER(KIND_BYTES_TRANSFER_DTOD);
  STRUCT(CUpti_ActivityMemory3, ALLOCATION(FIELD))
  GREW(Memory3, Memory4, ALLOCATION)
  STRUCT(CUpti_ActivityUnifiedMemoryCounter2, PAGING(FIELD))
  GREW(UnifiedMemoryCounter2, UnifiedMemoryCounter3, PAGING)
  STRUCT(CUpti_ActivityUnifiedMemoryCounterConfig, FIELD(scope) FIELD(kind) FIELD(enable))
  _Static_assert(sizeof(CUpti_ActivityUnifiedMemoryCounterConfig) == sizeof(uint32_t[4]), "");
  CONSTANT(CUPTI_ACTIVITY_MEMORY_KIND_PINNED), CONSTANT(CU_MEM_LOCATION_TYPE_DEVICE);
  STRUCT(CUmemAllocationProp, FIELD(location.type) FIELD(location.id))
  STRUCT(cuMemCreate_params, FIELD(handle) FIELD(size) FIELD(prop))
  STRUCT(cuMemRetainAllocationHandle_params, FIELD(handle) FIELD(addr))
  STRUCT(cuMemRelease_params, FIELD(handle))
  STRUCT(cuMemMap_params, FIELD(ptr) FIELD(handle))
  STRUCT(cuMemUnmap_params, FIELD(ptr) FIELD(size))
}

#define LAUNCHES_LIKE_HOST_FUNCTION(type, function) \
  ALIKE(cuLaunchHostFunc_params, hStream, type, hStream); ALIKE(cuLaunchHostFunc_params, fn, type, function); \
  ALIKE(cuLaunchHostFunc_params, userData, type, userData)

static void host_functions(void) {
  puts("");
  CONSTANT(CU_STREAM_CAPTURE_STATUS_NONE);
  STRUCT(cuLaunchHostFunc_params, FIELD(hStream) FIELD(fn) FIELD(userData))
  LAUNCHES_LIKE_HOST_FUNCTION(cuLaunchHostFunc_ptsz_params, fn);
  LAUNCHES_LIKE_HOST_FUNCTION(cuLaunchHostFunc_v2_params, fn);
  LAUNCHES_LIKE_HOST_FUNCTION(cuLaunchHostFunc_v2_ptsz_params, fn);
  LAUNCHES_LIKE_HOST_FUNCTION(cuStreamAddCallback_params, callback);
  LAUNCHES_LIKE_HOST_FUNCTION(cuStreamAddCallback_ptsz_params, callback);
}

#define NARROW_AND_WIDE(name) CONSTANT(name##A), CONSTANT(name##W)

static void nvtx(void) {
  puts("");
  CONSTANT(NVTX_ETID_CALLBACKS);
  CONSTANT(NVTX_MESSAGE_TYPE_ASCII), CONSTANT(NVTX_MESSAGE_TYPE_UNICODE), CONSTANT(NVTX_MESSAGE_TYPE_REGISTERED);
  CONSTANT(NVTX_CB_MODULE_CORE);
  CONSTANT(NVTX_CBID_CORE_MarkEx), NARROW_AND_WIDE(NVTX_CBID_CORE_Mark);
  CONSTANT(NVTX_CBID_CORE_RangeStartEx), NARROW_AND_WIDE(NVTX_CBID_CORE_RangeStart), CONSTANT(NVTX_CBID_CORE_RangeEnd);
  CONSTANT(NVTX_CBID_CORE_RangePushEx), NARROW_AND_WIDE(NVTX_CBID_CORE_RangePush), CONSTANT(NVTX_CBID_CORE_RangePop);
  NARROW_AND_WIDE(NVTX_CBID_CORE_NameOsThread);
  CONSTANT(NVTX_CB_MODULE_CUDA), NARROW_AND_WIDE(NVTX_CBID_CUDA_NameCuStream);
  CONSTANT(NVTX_CB_MODULE_CUDART), NARROW_AND_WIDE(NVTX_CBID_CUDART_NameCudaStream);
  CONSTANT(NVTX_CB_MODULE_CORE2), CONSTANT(NVTX_CBID_CORE2_DomainMarkEx);
  CONSTANT(NVTX_CBID_CORE2_DomainRangeStartEx), CONSTANT(NVTX_CBID_CORE2_DomainRangeEnd);
  CONSTANT(NVTX_CBID_CORE2_DomainRangePushEx), CONSTANT(NVTX_CBID_CORE2_DomainRangePop);
  NARROW_AND_WIDE(NVTX_CBID_CORE2_DomainRegisterString), NARROW_AND_WIDE(NVTX_CBID_CORE2_DomainCreate);
  CONSTANT(NVTX_EXT_PAYLOAD_MODULEID), CONSTANT(NVTX3EXT_CBID_nvtxMarkPayload);
  CONSTANT(NVTX3EXT_CBID_nvtxRangePushPayload), CONSTANT(NVTX3EXT_CBID_nvtxRangePopPayload);
  CONSTANT(NVTX3EXT_CBID_nvtxRangeStartPayload), CONSTANT(NVTX3EXT_CBID_nvtxRangeEndPayload);
  STRUCT(NvtxExportTableCallbacks, FIELD(GetModuleFunctionTable))
  STRUCT(nvtxEventAttributes_t, FIELD(messageType) FIELD(message.ascii))
  STRUCT(nvtxExtModuleInfo_t, FIELD(moduleId) FIELD(segmentsCount) FIELD(segments))
  STRUCT(nvtxExtModuleSegment_t, FIELD(slotCount) FIELD(functionSlots))
}

int main(int count, char **arguments) {
  for_rust = count > 1 && !strcmp(arguments[1], "rust");
  printf("%s Generated by layouts/generate.sh from the headers of CUPTI %d and NVTX. Names are the headers' own.\n",
         for_rust ? "//!" : "//", CUPTI_API_VERSION);
  puts(for_rust ? "\n#![allow(dead_code, non_snake_case, non_upper_case_globals)]\n\nuse super::Field;\n"
                : "#include <stdint.h>\n");
  cupti_constants(), activity_records(), callbacks(), nvtx(), memory(), host_functions();
}
