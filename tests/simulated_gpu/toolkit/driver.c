#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *driver_symbol(const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !dlsym(library, "simulatedTracing")) {
        fputs("simulated GPU: this stand-in for CUDA's libraries runs only on the simulated libcuda.so.1\n", stderr);
        _exit(1);
    }
    return dlsym(library, name);
}

struct named_kernel {
    const char *name;
    CUfunction function;
};

static int by_name(const void *first, const void *second) {
    return strcmp(((const struct named_kernel *)first)->name, ((const struct named_kernel *)second)->name);
}

static int load_named(const char *name, CUfunction *function) {
    static CUlibrary library;
    static void *loaded;
    struct named_kernel **known = tfind(&(struct named_kernel){.name = name}, &loaded, by_name);
    if (known) return *function = (*known)->function, CUDA_SUCCESS;

    CUkernel kernel;
    if (!library) TRY(DRIVER(cuLibraryLoadData)(&library, "", NULL, NULL, 0, NULL, NULL, 0));
    TRY(DRIVER(cuLibraryGetKernel)(&kernel, library, name));
    TRY(DRIVER(cuKernelGetFunction)(function, kernel));
    struct named_kernel *added = malloc(sizeof *added);
    *added = (struct named_kernel){strdup(name), *function};
    tsearch(added, &loaded, by_name);
    return CUDA_SUCCESS;
}

int launch_named(const char *name, double nanoseconds, uint32_t ranks, CUstream stream) {
    enum { BLOCKS = 132, THREADS = 256 };
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    CUfunction function;
    pthread_mutex_lock(&lock);
    int status = load_named(name, &function);
    pthread_mutex_unlock(&lock);
    TRY(status);
    DRIVER(simulatedUsualKernel)(SHORTEST_KERNEL + nanoseconds, ranks);
    return DRIVER(cuLaunchKernel)(function, BLOCKS, 1, 1, THREADS, 1, 1, 0, stream, NULL, NULL);
}
