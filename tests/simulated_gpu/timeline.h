/* What the simulated devices are doing, shared by all processes through one mapped file. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { DEVICES = 2, CONTEXTS = 256, KERNELS = 1 << 18, COLLECTIVES = 4096 };

#define MICROSECOND 1000ull
#define MILLISECOND 1000000ull
/* A start or an end that depends on a collective which some rank has not reached. */
#define NOT_YET UINT64_MAX
#define NO_KERNEL UINT64_MAX

/* All that one process has on one card, until its pid is 0. */
struct context {
    uint32_t pid, device;
    uint64_t bytes, collectives, free_at;
};

/* All the work of one call, be it a kernel, a copy or a whole graph. */
struct kernel {
    uint32_t context;
    /* How many processes must reach this kernel before it can end. Zero for an ordinary one. */
    uint32_t ranks;
    /* Whether it waits only for the kernels that it `follows`, and not for all before it on the card. */
    bool overlaps;
    uint64_t follows[2];
    uint64_t collective, submitted, duration, start, end;
};

struct timeline {
    pthread_mutex_t lock;
    bool has_lock;
    uint64_t contexts_made, kernels_submitted, first_unsettled;
    uint64_t device_free_at[DEVICES];
    struct { uint64_t number, arrived, latest; } collectives[COLLECTIVES];
    struct context contexts[CONTEXTS];
    struct kernel kernels[KERNELS];
};

/* CLOCK_MONOTONIC, in nanoseconds. */
uint64_t now(void);

/* Opens, and creates if need be, a file in SIMULATED_GPU_DIR. */
int open_shared(const char *name, int flags);

/* NULL if SIMULATED_GPU_DIR is not usable, which is how a machine with no GPU is played. */
struct timeline *timeline_open(void);
void timeline_lock(struct timeline *timeline);
void timeline_unlock(struct timeline *timeline);

/* Queues a kernel, and returns its index. Its times are filled in here. */
uint64_t timeline_submit(struct timeline *timeline, struct kernel kernel);

/* Both are 0 for NO_KERNEL, and for one so old that it has been overwritten. */
uint64_t timeline_start_of(const struct timeline *timeline, uint64_t kernel);
uint64_t timeline_end_of(const struct timeline *timeline, uint64_t kernel);
