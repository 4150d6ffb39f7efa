/* A stand-in for NVML. Like the real one it lags, is coarse, and credits one PID in each sample.
 *
 * SIMULATED_NVML_UNSUPPORTED lists functions that are to fail, by name.
 * SIMULATED_NVML_PID_SHIFT is added to every PID, as older drivers seem to do in a container. */

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "timeline.h"

#pragma GCC visibility push(default)

enum {
    SUCCESS = 0,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
};
enum { SAMPLES_KEPT = 72 };

#define PERIOD (1000 * MILLISECOND / 6)
#define MEMORY_BYTES (16ull << 30)

#define UNLESS_UNSUPPORTED() \
    if (strstr(getenv("SIMULATED_NVML_UNSUPPORTED") ?: "", __func__)) return NOT_SUPPORTED

static struct timeline *timeline;
static const uint32_t handles[DEVICES] = {0, 1};
typedef const uint32_t *device_t;

struct sample {
    uint32_t percent, pid;
};

static uint32_t shown_pid(uint32_t pid) { return pid + atoi(getenv("SIMULATED_NVML_PID_SHIFT") ?: "0"); }

/* The period that ends at `end`, credited to whoever ran last in it. */
static struct sample take_sample(device_t device, uint64_t end) {
    struct sample sample = {0};
    uint64_t start = end - PERIOD, busy = 0, latest = 0;
    uint64_t count = timeline->kernels_submitted < KERNELS ? timeline->kernels_submitted : KERNELS;
    for (const struct kernel *kernel = timeline->kernels; count--; kernel++) {
        const struct context *context = &timeline->contexts[kernel->context];
        if (kernel->start >= end || kernel->end <= start || context->device != *device) continue;
        uint64_t until = kernel->end < end ? kernel->end : end;
        busy += until - (kernel->start > start ? kernel->start : start);
        if (until > latest) latest = until, sample.pid = context->pid;
    }
    sample.percent = busy > PERIOD ? 100 : (busy * 100 + PERIOD / 2) / PERIOD;
    return sample;
}

static uint64_t last_period_end(void) { return now() / PERIOD * PERIOD; }

static bool is_live(const struct context *context, device_t device) {
    return context->pid && context->device == *device && (kill(context->pid, 0) == 0 || errno == EPERM);
}

int nvmlInit_v2(void) {
    UNLESS_UNSUPPORTED();
    return (timeline = timeline ?: timeline_open()) ? SUCCESS : DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, "575.57.08");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = DEVICES;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *device) {
    if (index >= DEVICES) return INVALID_ARGUMENT;
    *device = &handles[index];
    return SUCCESS;
}

int nvmlDeviceGetName(device_t device, char *name, unsigned length) {
    snprintf(name, length, "Simulated GPU");
    return SUCCESS;
}

int nvmlDeviceGetUUID(device_t device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-00000000-0000-0000-0000-%012x", *device);
    return SUCCESS;
}

struct rates {
    unsigned gpu, memory;
};

int nvmlDeviceGetUtilizationRates(device_t device, struct rates *rates) {
    UNLESS_UNSUPPORTED();
    rates->gpu = take_sample(device, last_period_end()).percent;
    rates->memory = rates->gpu / 2;
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(device_t device, unsigned *milliwatts) {
    UNLESS_UNSUPPORTED();
    *milliwatts = 60000 + 2400 * take_sample(device, last_period_end()).percent;
    return SUCCESS;
}

struct memory {
    unsigned version;
    uint64_t total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo_v2(device_t device, struct memory *memory) {
    UNLESS_UNSUPPORTED();
    uint64_t used = 0;
    for (const struct context *context = timeline->contexts; context < timeline->contexts + CONTEXTS; context++)
        if (is_live(context, device)) used += context->bytes;
    *memory = (struct memory){memory->version, MEMORY_BYTES, 0, MEMORY_BYTES - used, used};
    return SUCCESS;
}

struct process {
    uint32_t pid;
    uint64_t bytes;
    uint32_t gpu_instance, compute_instance;
};

int nvmlDeviceGetComputeRunningProcesses_v3(device_t device, unsigned *count, struct process *processes) {
    UNLESS_UNSUPPORTED();
    unsigned room = *count;
    *count = 0;
    for (const struct context *context = timeline->contexts; context < timeline->contexts + CONTEXTS; context++)
        if (is_live(context, device) && ++*count <= room)
            processes[*count - 1] = (struct process){shown_pid(context->pid), context->bytes, ~0u, ~0u};
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

struct share {
    uint32_t pid;
    uint64_t unix_microseconds;
    uint32_t sm, memory, encoder, decoder;
};

/* Each credited process's mean over the samples since `since`. */
int nvmlDeviceGetProcessUtilization(device_t device, struct share *shares, unsigned *count, uint64_t since) {
    UNLESS_UNSUPPORTED();
    unsigned room = *count;
    if (!shares) return *count = 100, INSUFFICIENT_SIZE;

    static uint64_t unix_offset;
    if (!unix_offset) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        unix_offset = wall.tv_sec * 1000 * MILLISECOND + wall.tv_nsec - now();
    }
    unsigned samples = 0;
    *count = 0;
    for (uint64_t end = last_period_end(); end >= PERIOD && samples < SAMPLES_KEPT; end -= PERIOD, samples++) {
        uint64_t time = (end + unix_offset) / MICROSECOND;
        if (time <= since) break;
        struct sample sample = take_sample(device, end);
        unsigned entry = 0;
        while (entry < *count && shares[entry].pid != shown_pid(sample.pid)) entry++;
        if (sample.percent == 0 || entry == room) continue;
        if (entry == *count) shares[(*count)++] = (struct share){shown_pid(sample.pid), time, 0, 0, 0, 0};
        shares[entry].sm += sample.percent;
    }
    for (unsigned entry = 0; entry < *count; entry++) shares[entry].sm = (shares[entry].sm + samples - 1) / samples;
    return *count ? SUCCESS : NOT_FOUND;
}
