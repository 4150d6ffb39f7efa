/* Launches of registered kernels. CUPTI knows nvcc's own entry point as cudaLaunchKernel. */

#include "behaviours.h"
#include "kernels.h"

/* What <<<...>>> holds. Its arguments may launch kernels themselves, so these nest. */
static __thread cudaLaunchConfig_t configurations[8];
static __thread unsigned configuration_count;

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    if (configuration_count == sizeof configurations / sizeof *configurations) return cudaErrorInvalidConfiguration;
    configurations[configuration_count++] = (cudaLaunchConfig_t){grid, block, shared_bytes, stream, NULL, 0};
    return cudaSuccess;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    if (configuration_count == 0) return cudaErrorMissingConfiguration;
    const cudaLaunchConfig_t *top = &configurations[--configuration_count];
    *grid = top->gridDim;
    *block = top->blockDim;
    *shared_bytes = top->dynamicSmemBytes;
    *stream = top->stream;
    return cudaSuccess;
}

enum launch_form { PLAIN, COOPERATIVE, EXTENDED };

#define LAUNCH const void *handle, dim3 grid, dim3 block, void **arguments, size_t shared_bytes, cudaStream_t stream
#define GEOMETRY grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, stream

static int launch(enum launch_form form, LAUNCH) {
    struct registered_kernel *kernel;
    TRY(load_kernel(&kernel, handle));
    double threads = (double)grid.x * grid.y * grid.z * block.x * block.y * block.z;
    if (threads == 0) return cudaErrorInvalidConfiguration;
    compute(kernel->behaviour, arguments);
    DRIVER(simulatedUsualKernel)(duration_of(kernel->behaviour, threads, arguments), 0);
    switch (form) {
    case COOPERATIVE: return DRIVER(cuLaunchCooperativeKernel)(kernel->function, GEOMETRY, arguments);
    case EXTENDED: return DRIVER(cuLaunchKernelEx)(&(CUlaunchConfig){GEOMETRY, NULL, 0}, kernel->function, arguments, NULL);
    default: return DRIVER(cuLaunchKernel)(kernel->function, GEOMETRY, arguments, NULL);
    }
}

EXPORT cudaError_t __cudaLaunchKernel(LAUNCH) {
    return CALL("cudaLaunchKernel", bind_context, launch(PLAIN, handle, grid, block, arguments, shared_bytes, stream));
}

cudaError_t cudaLaunchKernel(LAUNCH) {
    return IN_CONTEXT(launch(PLAIN, handle, grid, block, arguments, shared_bytes, stream));
}

cudaError_t cudaLaunchCooperativeKernel(LAUNCH) {
    return IN_CONTEXT(launch(COOPERATIVE, handle, grid, block, arguments, shared_bytes, stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *handle, void **arguments) {
    return IN_CONTEXT(
        launch(EXTENDED, handle, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes, config->stream));
}
