/* What the parts of the stand-in for NVML share. */
#pragma once

#include <stdbool.h>

#include "devices.h"
#include "nvml_abi.h"
#include "timeline.h"

#define EXPORT __attribute__((visibility("default"))) nvmlReturn_t
#define PERIOD (1000 * MILLISECOND / 6)

/* Opens each exported function. `device` may be NULL. */
#define ENTER(device)                                   \
    do {                                                \
        nvmlReturn_t fault = enter(__func__, device);   \
        if (fault != NVML_SUCCESS) return fault;        \
    } while (0)

enum { WHOLE_CARD = -1 };

/* A card, or the MIG instance in one of its slots. */
struct nvmlDevice_st {
    unsigned card;
    int slot;
};

/* The busy time in an interval, and who ran last in it. */
struct load {
    unsigned percent, pid;
};

extern struct timeline *timeline;

nvmlReturn_t enter(const char *function, nvmlDevice_t device);
/* Whether `word` is among the words of the variable. */
bool is_listed(const char *variable, const char *word);
long number_in(const char *variable, long otherwise);

bool is_partitioned(nvmlDevice_t device);
bool is_live_on(const struct context *context, nvmlDevice_t device);
struct load load_between(nvmlDevice_t device, uint64_t start, uint64_t end);
uint64_t last_period_end(void);
