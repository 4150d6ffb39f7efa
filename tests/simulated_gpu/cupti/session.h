/* What CUPTI's functions share: results, faults, the clock, and the line to the driver.
 *
 * The first cuInit loads the library in CUDA_INJECTION64_PATH. The ids of most driver calls are not
 * NVIDIA's, so ask cuptiGetCallbackName. A client's clock is ignored if it comes while any kind of
 * record is enabled. Enabling activity kind 3 aborts.
 *
 * Variables, each after SIMULATED_CUPTI_:
 * - TAKEN: as under Nsight, subscribing and enabling give error 39.
 * - FAILING, ERROR: a function that fails, and its result (999).
 * - VERSION: what cuptiGetVersion gives (28). Below 27, a null buffer is a segfault. With 130000,
 *   as CUPTI 13.0.48 can, a flush is a segfault and disabling kernels' records deadlocks.
 * - BUFFER_RECORDS: the most records in a buffer.
 * - HANGING: a flush never returns.
 * - NO_SYSTEM_IDS: records hold the low half of pthread_self() in place of the thread id. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../tracing.h"

#define EXPORT __attribute__((visibility("default"))) int

/* CUptiResult. */
#define RESULTS(each) \
    each(INVALID_PARAMETER, 1) each(INVALID_OPERATION, 7) each(OUT_OF_MEMORY, 8) each(MAX_LIMIT_REACHED, 12) \
    each(NOT_COMPATIBLE, 14) each(NOT_INITIALIZED, 15) each(QUEUE_EMPTY, 18) each(INVALID_KIND, 21) \
    each(NOT_SUPPORTED, 27) each(INSUFFICIENT_PRIVILEGES, 35) each(MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, 39) \
    each(UNKNOWN, 999)
#define ENUMERATOR(name, number) name = number,
enum { SUCCESS, RESULTS(ENUMERATOR) };

/* Opens every exported function. */
#define FAIL_IF_ASKED() \
    do { \
        int fault = fault_of(__func__); \
        if (fault) return fault; \
    } while (0)

int fault_of(const char *function);
bool is_taken(void);

/* CUPTI_API_VERSION: that of CUDA 12.9, unless another is asked for. */
uint32_t api_version(void);
enum { FIRST_THAT_TAKES_NO_BUFFER = 27, VERSION_13_0_48 = 130000 };

/* records.c */
bool is_any_kind_enabled(void);

/* NULL if the simulated libcuda cannot be loaded. */
const struct tracing *driver(void);

/* This thread's id, of the type that the client chose. */
uint32_t thread_id(void);

/* clock.c: the client's clock now, and at a time of the timeline's. */
uint64_t timestamp(void);
uint64_t timestamp_at(uint64_t time);
/* The longer a clock has run, the better this knows it. */
void measure_clock_rate(void);
