/* The kernels that nvcc's code registers as a library loads. */
#pragma once

#include "calls.h"

/* A cudaKernel_t. */
struct registered_kernel {
    const void *stub;
    struct fat_binary *binary;
    const char *name;
    /* Both are set at its first use. */
    CUfunction _Atomic function;
    const struct behaviour *behaviour;
};

/* Finds a kernel by its handle or by its stub's address, and loads it if need be. */
int load_kernel(struct registered_kernel **kernel, const void *handle_or_stub);
