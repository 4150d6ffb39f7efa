/* Each thread's device, its primary context, and what the devices say of themselves. */

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

#include "../../timeline.h"
#include "calls.h"

static __thread int thread_device;
static __thread bool is_bound;

static int start_status;

static void initialize(void) { start_status = DRIVER(cuInit)(0); }

int start_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    return start_status;
}

static int use_device(int device) {
    static CUcontext _Atomic primaries[DEVICES];
    if (is_bound && device == thread_device) return cudaSuccess;
    if (device < 0 || device >= DEVICES) return cudaErrorInvalidDevice;
    CUcontext context = primaries[device];
    if (!context) TRY(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
    TRY(DRIVER(cuCtxSetCurrent)(primaries[device] = context));
    thread_device = device;
    is_bound = true;
    return cudaSuccess;
}

int bind_context(void) { return start_driver() ?: use_device(thread_device); }

cudaError_t cudaSetDevice(int device) { return WITH_DRIVER(use_device(device)); }

/* Makes no context, so a rank that asks before it chooses leaves nothing on device 0. */
cudaError_t cudaGetDevice(int *device) { return WITH_DRIVER((*device = thread_device, cudaSuccess)); }

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 0;
    return WITH_DRIVER(DRIVER(cuDeviceGetCount)(count));
}

cudaError_t cudaDeviceSynchronize(void) { return IN_CONTEXT(DRIVER(cuCtxSynchronize)()); }

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = false, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return WITH_DRIVER(DRIVER(cuDeviceGetAttribute)(value, (CUdevice_attribute)attribute, device));
}

static int attribute_of(int device, CUdevice_attribute attribute) {
    int value = 0;
    DRIVER(cuDeviceGetAttribute)(&value, attribute, device);
    return value;
}

#define ATTRIBUTE(name) attribute_of(device, CU_DEVICE_ATTRIBUTE_##name)

static int describe(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
        .minor = ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
        .warpSize = ATTRIBUTE(WARP_SIZE),
        .maxThreadsPerBlock = ATTRIBUTE(MAX_THREADS_PER_BLOCK),
        .maxThreadsDim = {ATTRIBUTE(MAX_BLOCK_DIM_X), ATTRIBUTE(MAX_BLOCK_DIM_Y), ATTRIBUTE(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {ATTRIBUTE(MAX_GRID_DIM_X), ATTRIBUTE(MAX_GRID_DIM_Y), ATTRIBUTE(MAX_GRID_DIM_Z)},
        .regsPerBlock = ATTRIBUTE(MAX_REGISTERS_PER_BLOCK),
        .sharedMemPerBlock = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .multiProcessorCount = ATTRIBUTE(MULTIPROCESSOR_COUNT),
        .maxThreadsPerMultiProcessor = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxBlocksPerMultiProcessor = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .regsPerMultiprocessor = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .sharedMemPerMultiprocessor = ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .l2CacheSize = ATTRIBUTE(L2_CACHE_SIZE),
        .pciBusID = ATTRIBUTE(PCI_BUS_ID),
        .unifiedAddressing = ATTRIBUTE(UNIFIED_ADDRESSING),
        .managedMemory = ATTRIBUTE(MANAGED_MEMORY),
        .cooperativeLaunch = ATTRIBUTE(COOPERATIVE_LAUNCH),
        .memoryPoolsSupported = ATTRIBUTE(MEMORY_POOLS_SUPPORTED),
    };
    TRY(DRIVER(cuDeviceGetName)(properties->name, sizeof properties->name, device));
    TRY(DRIVER(cuDeviceGetUuid)(&properties->uuid, device));
    return DRIVER(cuDeviceTotalMem)(&properties->totalGlobalMem, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    return WITH_DRIVER(describe(properties, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int length, int device) {
    return WITH_DRIVER((snprintf(text, length, "0000:%02X:00.0", ATTRIBUTE(PCI_BUS_ID)), cudaSuccess));
}
