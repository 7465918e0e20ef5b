// NVTX's side of loading a tool, and the ways that programs use it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nvidia.h"

enum { SLOTS = 64 };
typedef intptr_t (*Function)(const void *, const void *, const void *, const void *);
static Function modules[8][SLOTS], payloads[SLOTS];

#define CALL(function, a, b, c, d, ...) (void *)function((void *)(a), (void *)(b), (void *)(c), (void *)(d))
#define CORE(name, ...) CALL(modules[NVTX_CB_MODULE_CORE][NVTX_CBID_CORE_##name], __VA_ARGS__, 0, 0, 0, 0)
#define DOMAIN(name, ...) CALL(modules[NVTX_CB_MODULE_CORE2][NVTX_CBID_CORE2_Domain##name], __VA_ARGS__, 0, 0, 0, 0)
#define PAYLOAD(name, ...) CALL(payloads[NVTX3EXT_CBID_nvtx##name##Payload], __VA_ARGS__, 0, 0, 0, 0)

static int function_table(int module, Function ***table, unsigned *count) {
  static Function *slots[SLOTS];
  for (int id = 0; id < SLOTS; id++) slots[id] = &modules[module][id];
  return *table = slots, *count = SLOTS, 1;
}

static void *export_table(uint32_t id) {
  static NvtxExportTableCallbacks callbacks = {.GetModuleFunctionTable = function_table};
  return id == NVTX_ETID_CALLBACKS ? &callbacks : 0;
}

void nvtx_load(void) {
  void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_NOW);
  ((int (*)(void *))dlsym(tool, "InitializeInjectionNvtx2"))(export_table);
  nvtxExtModuleSegment_t segment = {.slotCount = SLOTS, .functionSlots = payloads};
  nvtxExtModuleInfo_t module = {.moduleId = NVTX_EXT_PAYLOAD_MODULEID + 1, .segmentsCount = 1, .segments = &segment};
  int (*initialize)(void *) = dlsym(tool, "InitializeInjectionNvtxExtension");
  // Another extension has other functions in its slots, and early releases of this one have fewer slots.
  initialize(&module);
  module.moduleId = NVTX_EXT_PAYLOAD_MODULEID, module.segmentsCount = 0, initialize(&module);
  module.segmentsCount = 1, segment.slotCount = NVTX3EXT_CBID_nvtxMarkPayload, initialize(&module);
  for (int id = 0; id < SLOTS; id++) if (payloads[id]) abort();
  segment.slotCount = SLOTS, initialize(&module);
}

void nvtx_push(const char *name) { CORE(RangePushA, name); }
void nvtx_pop(void) { CORE(RangePop, 0); }
void nvtx_end(long range) { CORE(RangeEnd, range); }

// First as NCCL does, pushing with the core and popping with a payload; then with payloads alone.
void nvtx_use_payloads(void) {
  void *domain = DOMAIN(CreateA, "NCCL");
  nvtxEventAttributes_t event = {.messageType = NVTX_MESSAGE_TYPE_REGISTERED};
  event.message_ascii = DOMAIN(RegisterStringA, domain, "ncclCommInitRank");
  DOMAIN(RangePushEx, domain, &event);
  PAYLOAD(RangePush, domain), DOMAIN(RangePop, domain);
  PAYLOAD(RangePop, domain);
  void *range = PAYLOAD(RangeStart, 0);
  PAYLOAD(RangeEnd, 0, range);
  PAYLOAD(Mark, domain);
}

static void *register_for_good(void *text) {
  for (;;) DOMAIN(RegisterStringA, 0, text);
}

// Forks while other threads register a text. It is long, so that they hold the recorder's lock most of the time.
void nvtx_fork_while_registering(int children) {
  static char text[1 << 16];
  memset(text, 'a', sizeof text - 1);
  for (int each = 0; each < 2; each++) pthread_create(&(pthread_t){0}, 0, register_for_good, text);
  for (int status; children > 0; children--) {
    if (!fork()) alarm(20), DOMAIN(RegisterStringA, 0, "child"), _exit(0);
    if (wait(&status), status) exit(1);
  }
}
