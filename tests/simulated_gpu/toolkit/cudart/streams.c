/* Streams and events. */

#include "calls.h"

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return IN_CONTEXT(DRIVER(cuStreamCreate)(stream, 0)); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuStreamCreate)(stream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return IN_CONTEXT(DRIVER(cuStreamCreateWithPriority)(stream, flags, priority));
}

/* The simulated driver runs all streams alike. */
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) { return *priority = 0, cudaSuccess; }

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return IN_CONTEXT(DRIVER(cuStreamDestroy)(stream)); }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return IN_CONTEXT(DRIVER(cuStreamQuery)(stream)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return IN_CONTEXT(DRIVER(cuStreamSynchronize)(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuStreamWaitEvent)(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return IN_CONTEXT(DRIVER(cuLaunchHostFunc)(stream, function, data));
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return IN_CONTEXT(DRIVER(cuEventCreate)(event, 0)); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuEventCreate)(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return WITH_DRIVER(DRIVER(cuEventDestroy)(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return IN_CONTEXT(DRIVER(cuEventRecord)(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuEventRecordWithFlags)(event, stream, flags));
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return WITH_DRIVER(DRIVER(cuEventQuery)(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return IN_CONTEXT(DRIVER(cuEventSynchronize)(event)); }

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return WITH_DRIVER(DRIVER(cuEventElapsedTime)(milliseconds, start, end));
}
