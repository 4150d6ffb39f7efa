#include "timeline.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

int open_shared(const char *name, int flags) {
    const char *folder = getenv("SIMULATED_GPU_DIR");
    if (!folder) return -1;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | flags, 0666);
    /* The job and the profiler may be different users. */
    if (file >= 0) fchmod(file, 0666);
    return file;
}

struct timeline *timeline_open(void) {
    int file = open_shared("timeline", 0);
    if (file < 0) return NULL;
    flock(file, LOCK_EX);
    struct timeline *timeline = MAP_FAILED;
    if (ftruncate(file, sizeof *timeline) == 0)
        timeline = mmap(NULL, sizeof *timeline, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    /* Whoever made the file may have died before this. A plain lock would not wake other processes. */
    if (timeline != MAP_FAILED && !timeline->has_lock) {
        pthread_mutexattr_t shared;
        pthread_mutexattr_init(&shared);
        pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&timeline->lock, &shared);
        timeline->has_lock = true;
    }
    flock(file, LOCK_UN);
    close(file);
    return timeline == MAP_FAILED ? NULL : timeline;
}

void timeline_lock(struct timeline *timeline) {
    if (pthread_mutex_lock(&timeline->lock) == EOWNERDEAD) pthread_mutex_consistent(&timeline->lock);
}

void timeline_unlock(struct timeline *timeline) { pthread_mutex_unlock(&timeline->lock); }

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* Gives a kernel as much of its start and end as can be known. Returns whether anything changed. */
static bool settle(struct timeline *timeline, struct kernel *kernel) {
    struct context *context = &timeline->contexts[kernel->context];
    uint64_t ready = later(kernel->submitted, context->free_at);
    if (kernel->ranks == 0) {
        uint64_t *device_free_at = &timeline->device_free_at[context->device];
        uint64_t followed =
            later(timeline_end_of(timeline, kernel->follows[0]), timeline_end_of(timeline, kernel->follows[1]));
        if (kernel->overlaps && followed == NOT_YET) return false;
        kernel->start = kernel->overlaps ? later(kernel->submitted, followed) : later(ready, *device_free_at);
        kernel->end = kernel->start + kernel->duration;
        context->free_at = later(context->free_at, kernel->end);
        *device_free_at = later(*device_free_at, kernel->end);
        return true;
    }

    /* A collective is busy from its start until the last rank arrives, but lets others run. */
    __auto_type meeting = &timeline->collectives[kernel->collective % COLLECTIVES];
    bool arrives = kernel->start == NOT_YET;
    if (arrives) {
        if (meeting->number != kernel->collective) meeting->arrived = meeting->latest = 0;
        meeting->number = kernel->collective;
        meeting->arrived++;
        meeting->latest = later(meeting->latest, kernel->start = ready);
    }
    if (meeting->arrived < kernel->ranks) return arrives;
    kernel->end = context->free_at = meeting->latest + kernel->duration;
    return true;
}

static void settle_all(struct timeline *timeline) {
    for (bool changed = true; changed;) {
        bool stuck[CONTEXTS] = {false};
        changed = false;
        for (uint64_t index = timeline->first_unsettled; index < timeline->kernels_submitted; index++) {
            struct kernel *kernel = &timeline->kernels[index % KERNELS];
            if (kernel->end == NOT_YET && !stuck[kernel->context]) changed |= settle(timeline, kernel);
            if (kernel->end == NOT_YET) stuck[kernel->context] = true;
            else if (index == timeline->first_unsettled) timeline->first_unsettled++;
        }
    }
}

uint64_t timeline_submit(struct timeline *timeline, struct kernel kernel) {
    timeline_lock(timeline);
    uint64_t index = timeline->kernels_submitted++;
    kernel.collective = kernel.ranks ? ++timeline->contexts[kernel.context].collectives : 0;
    kernel.submitted = now();
    kernel.start = kernel.end = NOT_YET;
    timeline->kernels[index % KERNELS] = kernel;
    settle_all(timeline);
    timeline_unlock(timeline);
    return index;
}

static bool is_kept(const struct timeline *timeline, uint64_t kernel) {
    return kernel != NO_KERNEL && __atomic_load_n(&timeline->kernels_submitted, __ATOMIC_RELAXED) - kernel <= KERNELS;
}

uint64_t timeline_start_of(const struct timeline *timeline, uint64_t kernel) {
    if (!is_kept(timeline, kernel)) return 0;
    return __atomic_load_n(&timeline->kernels[kernel % KERNELS].start, __ATOMIC_RELAXED);
}

uint64_t timeline_end_of(const struct timeline *timeline, uint64_t kernel) {
    if (!is_kept(timeline, kernel)) return 0;
    return __atomic_load_n(&timeline->kernels[kernel % KERNELS].end, __ATOMIC_RELAXED);
}
