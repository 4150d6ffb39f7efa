/* How the stand-in libraries reach libcuda. Like NVIDIA's, each loads it at its first use. */
#pragma once

#include <cuda.h>
#include <stdint.h>

#include "../devices.h"

#define EXPORT __attribute__((visibility("default")))

#define TRY(expression) \
    do { \
        int failure = (expression); \
        if (failure) return failure; \
    } while (0)

/* An exported function of libcuda, under the symbol that cuda.h gives for that name. */
#define DRIVER(name) ({ static void *found; (typeof(name) *)(found = found ?: driver_symbol(QUOTED(name))); })
#define QUOTED(name) #name

/* Ends the process if libcuda is not the simulated one, before anything in it is called. */
void *driver_symbol(const char *name);

/* What only the simulated driver has. */
void simulatedUsualKernel(uint64_t nanoseconds, uint32_t ranks);
void simulatedRuntimeBegin(const char *name);
void simulatedRuntimeEnd(int status);

/* Operations in a nanosecond, and nanoseconds. They are those of a modest card, so that a small model
 * keeps it busy even from a slow host. */
enum { OPERATION_RATE = 12000, SHORTEST_KERNEL = 2000 };

/* Launches one of a library's own kernels. `ranks` is 0 but for a collective. Returns a CUresult. */
int launch_named(const char *name, double nanoseconds, uint32_t ranks, CUstream stream);
