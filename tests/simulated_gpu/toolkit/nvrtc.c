/* A stand-in for NVRTC, which PyTorch compiles its rarer kernels with. Every program becomes an empty
 * image, since the simulated driver finds any name in any image. */

#include <stdlib.h>

#include "driver.h"

enum { SUCCESS };

/* Or PyTorch would keep the empty images, and later load them into a real driver. */
__attribute__((constructor)) static void steer_pytorch(void) { setenv("USE_PYTORCH_KERNEL_CACHE", "0", 1); }

EXPORT int nvrtcVersion(int *major, int *minor) {
    *major = CUDA_VERSION / 1000;
    *minor = CUDA_VERSION % 1000 / 10;
    return SUCCESS;
}

EXPORT int nvrtcCreateProgram(void **program) { return *program = malloc(1), SUCCESS; }
EXPORT int nvrtcDestroyProgram(void **program) { return free(*program), SUCCESS; }
EXPORT int nvrtcCompileProgram(void) { return SUCCESS; }
EXPORT int nvrtcGetCUBINSize(void *program, size_t *bytes) { return *bytes = 1, SUCCESS; }
EXPORT int nvrtcGetCUBIN(void *program, char *image) { return *image = '\0', SUCCESS; }
EXPORT const char *nvrtcGetErrorString(void) { return "an error in the simulated NVRTC"; }
