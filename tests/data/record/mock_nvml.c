// The little of NVML that the recorder asks. It knows one GPU, which a second process joins after the first look.
#include <stdlib.h>
#include <string.h>

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  *device = (void *)1;
  return strcmp(uuid, "GPU-00112233-4455-6677-8899-aabbccddeeff") != 0;
}

int nvmlDeviceGetC2cModeInfoV(void *device, unsigned *is_enabled) { return *is_enabled = !!getenv("MOCK_C2C"), 0; }
int nvmlDeviceGetMaxPcieLinkGeneration(void *device, unsigned *generation) { return *generation = 4, 0; }
int nvmlDeviceGetCurrPcieLinkWidth(void *device, unsigned *lanes) { return *lanes = 8, 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *processes) {
  static int looks;
  return *count = looks++ ? 2 : 1, 0;
}
