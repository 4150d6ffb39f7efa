/* Allocations, pools, copies and memsets. */

#include "calls.h"

#define ADDRESS(pointer) ((CUdeviceptr)(pointer))
#define RESULT(pointer) ((CUdeviceptr *)(pointer))

cudaError_t cudaMalloc(void **address, size_t bytes) {
    *address = NULL;
    return IN_CONTEXT(bytes ? DRIVER(cuMemAlloc)(RESULT(address), bytes) : CUDA_SUCCESS);
}

cudaError_t cudaMallocManaged(void **address, size_t bytes, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuMemAllocManaged)(RESULT(address), bytes, flags));
}

cudaError_t cudaFree(void *address) { return IN_CONTEXT(address ? DRIVER(cuMemFree)(ADDRESS(address)) : CUDA_SUCCESS); }

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuMemHostAlloc)(address, bytes, flags));
}

cudaError_t cudaMallocHost(void **address, size_t bytes) { return IN_CONTEXT(DRIVER(cuMemHostAlloc)(address, bytes, 0)); }

cudaError_t cudaFreeHost(void *address) { return IN_CONTEXT(DRIVER(cuMemFreeHost)(address)); }

cudaError_t cudaHostRegister(void *address, size_t bytes, unsigned flags) {
    return IN_CONTEXT(DRIVER(cuMemHostRegister)(address, bytes, flags));
}

cudaError_t cudaHostUnregister(void *address) { return IN_CONTEXT(DRIVER(cuMemHostUnregister)(address)); }

cudaError_t cudaMemGetInfo(size_t *left, size_t *total) { return IN_CONTEXT(DRIVER(cuMemGetInfo)(left, total)); }

/* An address that the driver does not know is pageable memory, and no error. */
static int describe_pointer(struct cudaPointerAttributes *attributes, void *address) {
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered, .hostPointer = address};
    if (DRIVER(cuPointerGetAttribute)(&attributes->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ADDRESS(address)))
        return cudaSuccess;
    attributes->devicePointer = address;
    return DRIVER(cuPointerGetAttribute)(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ADDRESS(address));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    return WITH_DRIVER(describe_pointer(attributes, (void *)address));
}

cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t stream) {
    return IN_CONTEXT(DRIVER(cuMemAllocAsync)(RESULT(address), bytes, stream));
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
    return IN_CONTEXT(DRIVER(cuMemFreeAsync)(ADDRESS(address), stream));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return WITH_DRIVER(DRIVER(cuDeviceGetDefaultMemPool)(pool, device));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    return WITH_DRIVER(DRIVER(cuMemPoolSetAttribute)(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t least) { return WITH_DRIVER(DRIVER(cuMemPoolTrimTo)(pool, least)); }

/* The driver's function for that direction. `form` is empty or Async, and the rest is its stream. */
#define COPY(form, ...) \
    (kind == cudaMemcpyHostToDevice     ? DRIVER(cuMemcpyHtoD##form)(ADDRESS(to), from, bytes, ##__VA_ARGS__) \
     : kind == cudaMemcpyDeviceToHost   ? DRIVER(cuMemcpyDtoH##form)(to, ADDRESS(from), bytes, ##__VA_ARGS__) \
     : kind == cudaMemcpyDeviceToDevice ? DRIVER(cuMemcpyDtoD##form)(ADDRESS(to), ADDRESS(from), bytes, ##__VA_ARGS__) \
                                        : DRIVER(cuMemcpy##form)(ADDRESS(to), ADDRESS(from), bytes, ##__VA_ARGS__))

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) { return IN_CONTEXT(COPY()); }

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return IN_CONTEXT(COPY(Async, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream) {
    return IN_CONTEXT(DRIVER(cuMemcpyPeerAsync)(ADDRESS(to), NULL, ADDRESS(from), NULL, bytes, stream));
}

cudaError_t cudaMemset(void *address, int value, size_t bytes) {
    return IN_CONTEXT(DRIVER(cuMemsetD8)(ADDRESS(address), value, bytes));
}

cudaError_t cudaMemsetAsync(void *address, int value, size_t bytes, cudaStream_t stream) {
    return IN_CONTEXT(DRIVER(cuMemsetD8Async)(ADDRESS(address), value, bytes, stream));
}
