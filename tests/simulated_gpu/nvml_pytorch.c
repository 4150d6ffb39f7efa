/* The functions of NVML that only PyTorch wants. It insists on all of them before it reports a lack of memory. */

#include <stdio.h>

#include "nvml_parts.h"

EXPORT nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device);
EXPORT nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *records);

EXPORT nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device) {
    unsigned bus;
    if (sscanf(id, "%*x:%x", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned card = 0; card < DEVICES; card++)
        if (card_bus(card) == bus) return nvmlDeviceGetHandleByIndex_v2(card, device);
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v1_t *records) {
    nvmlProcessInfo_t found[CONTEXTS];
    unsigned room = *count;
    *count = CONTEXTS;
    nvmlReturn_t status = nvmlDeviceGetComputeRunningProcesses_v3(device, count, found);
    if (status != NVML_SUCCESS) return status;
    if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned entry = 0; entry < *count; entry++)
        records[entry] = (nvmlProcessInfo_v1_t){found[entry].pid, found[entry].usedGpuMemory};
    return NVML_SUCCESS;
}

EXPORT nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER(NULL);
    *version = cuda_version();
    return NVML_SUCCESS;
}

/* The cards have no NVLink. */
EXPORT nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    return NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
    return NVML_ERROR_NOT_SUPPORTED;
}
