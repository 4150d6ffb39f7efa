/* A stand-in for libcuda. Kernels take time on the shared timeline, and compute nothing.
 *
 * A kernel named `spin` lasts as many microseconds as its first parameter says. `all_reduce` does
 * too, once as many processes as its second parameter have reached it. Any other lasts 20 µs. */

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "kernel_driver.h"
#include "timeline.h"
#include "truth.h"

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NOT_READY = 600,
};
enum { BLOCKING_SYNC = 4, QUEUE_DEPTH = 1000, PINNED_BLOCKS = 64 };

#define CONTEXT_BYTES (300ull << 20)
#define NO_KERNEL UINT64_MAX

struct local_context {
    bool exists;
    uint32_t shared, flags;
    uint64_t launched, queue[QUEUE_DEPTH];
};

static struct timeline *timeline;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct local_context contexts[DEVICES];
static __thread struct local_context *current;
static struct { char *start; size_t bytes; } pinned[PINNED_BLOCKS];
static unsigned pinned_count;

#define NEED_CONTEXT() \
    if (!current) return timeline ? INVALID_CONTEXT : NOT_INITIALIZED

static void sleep_for(uint64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

static bool has_ended(uint64_t kernel) {
    return kernel == NO_KERNEL || timeline_end_of(timeline, kernel) <= now();
}

/* Spins, as the real driver does by default, unless the context asks to sleep. */
static void wait_for(uint64_t kernel, const char *name) {
    if (has_ended(kernel)) return;
    uint64_t start = now();
    while (!has_ended(kernel)) {
        uint64_t left = timeline_end_of(timeline, kernel) - now();
        if (current->flags & BLOCKING_SYNC) sleep_for(left < 10 * MILLISECOND ? left : 10 * MILLISECOND);
        else for (int turn = 0; turn < 50; turn++) __builtin_ia32_pause();
    }
    log_truth("wait", name, now() - start);
}

static uint64_t last_kernel(void) {
    pthread_mutex_lock(&lock);
    uint64_t kernel = current->launched ? current->queue[(current->launched - 1) % QUEUE_DEPTH] : NO_KERNEL;
    pthread_mutex_unlock(&lock);
    return kernel;
}

static int drain(const char *name) {
    NEED_CONTEXT();
    wait_for(last_kernel(), name);
    return SUCCESS;
}

int simulated_init(unsigned flags) {
    if (timeline) return SUCCESS;
    sleep_for(300 * MILLISECOND);
    if (!(timeline = timeline_open())) return NO_DEVICE;
    driver_start();
    return SUCCESS;
}

int simulated_device_count(int *count) {
    *count = DEVICES;
    return timeline ? SUCCESS : NOT_INITIALIZED;
}

int simulated_device(int *device, unsigned ordinal) {
    *device = ordinal;
    return !timeline ? NOT_INITIALIZED : ordinal < DEVICES ? SUCCESS : INVALID_DEVICE;
}

int simulated_set_context_flags(unsigned device, unsigned flags) {
    if (device >= DEVICES) return INVALID_DEVICE;
    contexts[device].flags = flags;
    return SUCCESS;
}

int simulated_retain_context(struct local_context **result, unsigned device) {
    if (!timeline) return NOT_INITIALIZED;
    if (device >= DEVICES) return INVALID_DEVICE;
    struct local_context *context = *result = &contexts[device];
    timeline_lock(timeline);
    bool is_new = !context->exists;
    if (is_new) {
        context->exists = true;
        context->shared = timeline->contexts_made++ % CONTEXTS;
        timeline->contexts[context->shared] =
            (struct context){.pid = getpid(), .device = device, .bytes = CONTEXT_BYTES};
    }
    timeline_unlock(timeline);
    if (is_new) driver_make_context(device);
    return SUCCESS;
}

int simulated_set_context(struct local_context *context) {
    current = context;
    return SUCCESS;
}

int simulated_load_module(const void **module, const void *image) {
    NEED_CONTEXT();
    *module = image;
    return SUCCESS;
}

int simulated_get_function(char **function, void *module, const char *name) {
    NEED_CONTEXT();
    *function = strdup(name);
    return SUCCESS;
}

/* Device memory is host memory, with its size in front. */
int simulated_allocate(uint64_t **address, size_t bytes) {
    NEED_CONTEXT();
    uint64_t *block = calloc(1, sizeof *block + bytes);
    if (!block) return INVALID_VALUE;
    *block = bytes;
    *address = block + 1;
    __atomic_add_fetch(&timeline->contexts[current->shared].bytes, bytes, __ATOMIC_RELAXED);
    driver_allocate((uint64_t)*address, bytes);
    return SUCCESS;
}

int simulated_free(uint64_t *address) {
    NEED_CONTEXT();
    __atomic_sub_fetch(&timeline->contexts[current->shared].bytes, address[-1], __ATOMIC_RELAXED);
    driver_free((uint64_t)address, address[-1]);
    free(address - 1);
    return SUCCESS;
}

int simulated_allocate_pinned(void **address, size_t bytes) {
    NEED_CONTEXT();
    unsigned block = __atomic_fetch_add(&pinned_count, 1, __ATOMIC_RELAXED) % PINNED_BLOCKS;
    *address = pinned[block].start = calloc(1, bytes);
    pinned[block].bytes = bytes;
    return SUCCESS;
}

static bool is_pinned(const char *address) {
    for (int block = 0; block < PINNED_BLOCKS; block++)
        if ((size_t)(address - pinned[block].start) < pinned[block].bytes) return true;
    return false;
}

static int launch(const char *call, const char *function, uint32_t **parameters) {
    NEED_CONTEXT();
    bool is_collective = strcmp(function, "all_reduce") == 0;
    bool is_timed = is_collective || strcmp(function, "spin") == 0;
    uint64_t duration = (is_timed ? *parameters[0] : 20) * MICROSECOND;

    pthread_mutex_lock(&lock);
    for (;;) {
        uint64_t oldest = current->queue[current->launched % QUEUE_DEPTH];
        if (current->launched < QUEUE_DEPTH || has_ended(oldest)) break;
        pthread_mutex_unlock(&lock);
        wait_for(oldest, call);
        pthread_mutex_lock(&lock);
    }
    uint64_t kernel = timeline_submit(timeline, current->shared, duration, is_collective ? *parameters[1] : 0);
    current->queue[current->launched++ % QUEUE_DEPTH] = kernel;
    pthread_mutex_unlock(&lock);
    log_truth("launch", call, duration);
    return SUCCESS;
}

#define GEOMETRY \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
        unsigned shared_bytes

int simulated_launch(const char *function, GEOMETRY, void *stream, uint32_t **parameters, void **extra) {
    return launch("cuLaunchKernel", function, parameters);
}

int simulated_launch_with_config(void *config, const char *function, uint32_t **parameters, void **extra) {
    return launch("cuLaunchKernelEx", function, parameters);
}

/* Goes through another exported function, as the real driver is free to do. */
int cuLaunchKernel(const char *function, GEOMETRY, void *stream, uint32_t **parameters, void **extra);

int simulated_launch_cooperative(const char *function, GEOMETRY, void *stream, uint32_t **parameters) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                          parameters, NULL);
}

int simulated_synchronize_context(void) { return drain("cuCtxSynchronize"); }

int simulated_synchronize_stream(void *stream) { return drain("cuStreamSynchronize"); }

/* An event is the last kernel before it. */
int simulated_create_event(uint64_t **event, unsigned flags) {
    NEED_CONTEXT();
    *event = malloc(sizeof **event);
    **event = NO_KERNEL;
    return SUCCESS;
}

int simulated_record_event(uint64_t *event, void *stream) {
    NEED_CONTEXT();
    *event = last_kernel();
    return SUCCESS;
}

int simulated_query_event(uint64_t *event) { return has_ended(*event) ? SUCCESS : NOT_READY; }

int simulated_synchronize_event(uint64_t *event) {
    NEED_CONTEXT();
    wait_for(*event, "cuEventSynchronize");
    return SUCCESS;
}

static int copy(int status, void *to, const void *from, size_t bytes) {
    if (status == SUCCESS) memcpy(to, from, bytes);
    return status;
}

int simulated_copy_to_device(void *to, const void *from, size_t bytes) {
    return copy(drain("cuMemcpyHtoD"), to, from, bytes);
}

int simulated_copy_to_device_async(void *to, const void *from, size_t bytes, void *stream) {
    NEED_CONTEXT();
    return copy(SUCCESS, to, from, bytes);
}

int simulated_copy_to_host(void *to, const void *from, size_t bytes) {
    return copy(drain("cuMemcpyDtoH"), to, from, bytes);
}

/* Despite its name, this blocks until the stream drains, unless the memory is pinned. */
int simulated_copy_to_host_async(void *to, const void *from, size_t bytes, void *stream) {
    NEED_CONTEXT();
    return copy(is_pinned(to) ? SUCCESS : drain("cuMemcpyDtoHAsync"), to, from, bytes);
}
