#include "kernels.h"

#include <pthread.h>
#include <stdlib.h>

#include "behaviours.h"

/* PyTorch registers some 25,000. */
enum { KERNEL_SLOTS = 1 << 16 };

struct fat_binary {
    const void *image;
    CUlibrary library;
};

/* A hash table, by the address of the stub. */
static struct registered_kernel registered[KERNEL_SLOTS];

static struct registered_kernel *slot_of(const void *stub) {
    uint64_t index = (uintptr_t)stub * 0x9e3779b97f4a7c15 >> 48;
    while (registered[index].stub && registered[index].stub != stub) index = (index + 1) % KERNEL_SLOTS;
    return &registered[index];
}

EXPORT struct fat_binary *__cudaRegisterFatBinary(const void *image) {
    struct fat_binary *binary = malloc(sizeof *binary);
    *binary = (struct fat_binary){.image = image};
    return binary;
}

/* The loader's lock keeps these calls apart. */
EXPORT void __cudaRegisterFunction(struct fat_binary *binary, const void *stub, char *device_function, const char *name) {
    static unsigned count;
    if (++count == KERNEL_SLOTS) abort();
    *slot_of(stub) = (struct registered_kernel){.stub = stub, .binary = binary, .name = name};
}

EXPORT void __cudaRegisterVar(void) {}
EXPORT void __cudaRegisterFatBinaryEnd(void) {}
EXPORT void __cudaUnregisterFatBinary(void) {}

EXPORT cudaError_t __cudaGetKernel(struct registered_kernel **kernel, const void *stub) {
    *kernel = slot_of(stub);
    return (*kernel)->stub ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

static int load_while_locked(struct registered_kernel *kernel) {
    struct fat_binary *binary = kernel->binary;
    CUkernel handle;
    CUfunction function;
    if (!binary->library) TRY(DRIVER(cuLibraryLoadData)(&binary->library, binary->image, NULL, NULL, 0, NULL, NULL, 0));
    TRY(DRIVER(cuLibraryGetKernel)(&handle, binary->library, kernel->name));
    TRY(DRIVER(cuKernelGetFunction)(&function, handle));
    kernel->behaviour = behaviour_of(kernel->name);
    kernel->function = function;
    return cudaSuccess;
}

int load_kernel(struct registered_kernel **kernel, const void *handle_or_stub) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    *kernel = (struct registered_kernel *)handle_or_stub;
    if (*kernel < registered || *kernel >= registered + KERNEL_SLOTS) TRY(__cudaGetKernel(kernel, handle_or_stub));
    if ((*kernel)->function) return cudaSuccess;
    pthread_mutex_lock(&lock);
    int status = load_while_locked(*kernel);
    pthread_mutex_unlock(&lock);
    return status;
}

static int describe_kernel(struct cudaFuncAttributes *attributes, const void *stub) {
    struct registered_kernel *kernel;
    TRY(load_kernel(&kernel, stub));
    *attributes = (struct cudaFuncAttributes){.ptxVersion = 90, .binaryVersion = 90, .maxDynamicSharedSizeBytes = 48 << 10};
    TRY(DRIVER(cuFuncGetAttribute)(&attributes->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel->function));
    return DRIVER(cuFuncGetAttribute)(&attributes->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                                      kernel->function);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *stub) {
    return IN_CONTEXT(describe_kernel(attributes, stub));
}

cudaError_t cudaFuncSetAttribute(const void *stub, enum cudaFuncAttribute attribute, int value) {
    struct registered_kernel *kernel;
    return IN_CONTEXT(load_kernel(&kernel, stub)
                          ?: (int)DRIVER(cuFuncSetAttribute)(kernel->function, (CUfunction_attribute)attribute, value));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int threads, size_t bytes) {
    struct registered_kernel *kernel;
    return IN_CONTEXT(load_kernel(&kernel, stub)
                          ?: (int)DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(blocks, kernel->function, threads, bytes));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
                                                                   size_t bytes, unsigned flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, bytes);
}
