/* Kernels take time on the shared timeline, and compute nothing.
 *
 * A kernel named `spin` lasts as many microseconds as its first parameter says. `all_reduce` does
 * too, once as many processes as its second parameter have reached it. Any other lasts
 * as long as its library says, or SIMULATED_KERNEL_MICROSECONDS, or else 20. The first launch
 * of `lazy` takes the CPU 50 ms, and every launch SIMULATED_LAUNCH_MICROSECONDS. */

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../timeline.h"
#include "calls.h"
#include "modules.h"
#include "operations.h"
#include "queue.h"
#include "streams.h"
#include "truth.h"

/* The start of a CUlaunchConfig. */
struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
};

struct timing {
    uint64_t duration;
    uint32_t ranks;
};

static __thread struct timing from_library = {NOT_YET, 0};

/* How a stand-in library tells what this thread's next kernel does. simulatedNextDuration overrules it. */
EXPORTED void simulatedUsualKernel(uint64_t nanoseconds, uint32_t ranks) {
    from_library = (struct timing){nanoseconds, ranks};
}

static struct timing take_timing(const char *name, uint32_t **parameters) {
    struct timing timing = from_library;
    from_library.duration = NOT_YET;
    if (timing.duration != NOT_YET) return timing;
    if (parameters && strcmp(name, "all_reduce") == 0) return (struct timing){*parameters[0] * MICROSECOND, *parameters[1]};
    if (parameters && strcmp(name, "spin") == 0) return (struct timing){*parameters[0] * MICROSECOND, 0};
    return (struct timing){atoi(getenv("SIMULATED_KERNEL_MICROSECONDS") ?: "20") * MICROSECOND, 0};
}

static void compute_for(uint64_t duration) {
    for (uint64_t end = now() + duration; now() < end;) continue;
}

static uint64_t cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

/* It takes this much CPU time even if the thread has to share its CPU. */
static void load_kernel(void) {
    for (uint64_t end = cpu_time() + 50 * MILLISECOND; cpu_time() < end;) compute_for(MILLISECOND);
}

static int run_or_capture(const struct operation *operations, size_t count, void *stream, uint32_t ranks) {
    const char *kind = capture_on(stream) ? "captured" : "launch";
    const char *own_time = getenv("SIMULATED_LAUNCH_MICROSECONDS"), *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (own_time) compute_for(atoi(own_time) * MICROSECOND);
    TRY(submit(operations, count, stream, ranks));
    if (blocking && atoi(blocking) && !capture_on(stream)) wait_for(current, last_kernel(lane_of(stream)));
    log_call(kind, total_duration(operations, count));
    return SUCCESS;
}

int simulated_launch_with_config(const struct launch_config *config, void *function, uint32_t **parameters) {
    TRY(check_context());
    if (!name_of(function)) return INVALID_HANDLE;
    /* The module may be unloaded while this waits for room. */
    const char *name = strdupa(name_of(function));
    struct timing timing = take_timing(name, parameters);

    static bool is_loaded;
    if (strcmp(name, "lazy") == 0 && !is_loaded) {
        load_kernel();
        is_loaded = true;
    }
    struct operation kernel = {KERNEL, take_duration(timing.duration), .name = name};
    if (config) {
        memcpy(kernel.grid, config->grid, sizeof kernel.grid);
        memcpy(kernel.block, config->block, sizeof kernel.block);
    }
    TRY(run_or_capture(&kernel, 1, config ? config->stream : NULL, timing.ranks));
    log_keys("kernel=%s", name);
    if (config) {
        log_keys("grid=%ux%ux%u", config->grid[0], config->grid[1], config->grid[2]);
        log_keys("block=%ux%ux%u", config->block[0], config->block[1], config->block[2]);
    }
    log_keys("gpu=%u", current->card);
    return SUCCESS;
}

#define GEOMETRY \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
        unsigned shared_bytes

int simulated_launch(void *function, GEOMETRY, void *stream, uint32_t **parameters, void **extra) {
    struct launch_config config = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
    return simulated_launch_with_config(&config, function, parameters);
}

/* Goes through another exported function, as the real driver is free to do. */
int cuLaunchKernel(void *function, GEOMETRY, void *stream, uint32_t **parameters, void **extra);

int simulated_launch_cooperative(void *function, GEOMETRY, void *stream, uint32_t **parameters) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                          parameters, NULL);
}

/* A replay takes one place in the queue, and runs its nodes in the order of their capture. */
int simulated_launch_graph(const struct graph *graph, void *stream) {
    TRY(check_context());
    if (!graph) return INVALID_VALUE;
    TRY(run_or_capture(graph->nodes, graph->node_count, stream, 0));
    log_keys("gpu=%u", current->card);
    return SUCCESS;
}
