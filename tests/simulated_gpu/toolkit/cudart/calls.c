#include "calls.h"

#include <string.h>

static __thread cudaError_t last_error;

void begin_call(const char *name) { DRIVER(simulatedRuntimeBegin)(name); }

cudaError_t end_call(int status) {
    DRIVER(simulatedRuntimeEnd)(status);
    if (status && status != cudaErrorNotReady) last_error = status;
    return status;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    const char *name;
    return DRIVER(cuGetErrorName)((CUresult)error, &name) ? "unrecognized error code" : name;
}

/* PyTorch and its users look for these words. */
const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}

cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }

cudaError_t cudaDriverGetVersion(int *version) { return (int)DRIVER(cuDriverGetVersion)(version); }

EXPORT cudaError_t cudaProfilerStart(void) { return cudaSuccess; }

EXPORT cudaError_t cudaProfilerStop(void) { return cudaSuccess; }

static int refuse(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* PyTorch insists on finding functions that it may never call. It calls those of the log if they exist. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **address, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
    cudaError_t status = WITH_DRIVER(DRIVER(cuGetProcAddress)(name, address, version, flags, NULL));
    if (status) return status;
    if (!*address && strncmp(name, "cuLogs", strlen("cuLogs"))) *address = refuse;
    if (result) *result = *address ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}
