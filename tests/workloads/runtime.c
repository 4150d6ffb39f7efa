/* The launching part of the CUDA runtime, to be linked as a library of its own or into its user. */

#include <stddef.h>

int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuLaunchKernel(void *function, int, int, int, int, int, int, int, void *stream, void **, void **);

#ifdef LINKED_IN
#pragma GCC visibility push(hidden)
#endif

static struct { const void *stub; void *function; } registered[8];
static int registered_count;

void __cudaRegisterFunction(const void *stub, const char *name) {
    void *module;
    cuModuleLoadData(&module, "");
    registered[registered_count].stub = stub;
    cuModuleGetFunction(&registered[registered_count++].function, module, name);
}

__attribute__((noipa)) int __cudaGetKernel(void **handle, const void *stub) {
    for (int index = 0; index < registered_count; index++)
        if (registered[index].stub == stub) *handle = registered[index].function;
    return 0;
}

__attribute__((noipa)) int __cudaPopCallConfiguration(void) { return 0; }

__attribute__((noipa)) static int submit(void *handle) {
    return cuLaunchKernel(handle, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL) != 0;
}

__attribute__((noipa)) int __cudaLaunchKernel(void *handle) { return -submit(handle); }

__attribute__((noipa)) int cudaLaunchKernel(const void *stub) {
    void *handle = NULL;
    __cudaGetKernel(&handle, stub);
    return -submit(handle);
}
