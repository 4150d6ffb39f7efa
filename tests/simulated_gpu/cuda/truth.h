/* The log that tests hold gpuprof's results against. It is kept if SIMULATED_GPU_LOG is set.
 *
 * Each line of truth.log is `kind pid tid name nanoseconds stack keys`, split by tabs. The stack is
 * `function:line` for each Python frame, root first, as the interpreter tells it. The keys are
 * `key=value` pairs, split by spaces.
 *
 * Beside the entry of its call, each kernel, copy and memset that runs has one of kind `operation`, with
 * its length and the keys `what`, `gpu`, `stream`, `start` (CLOCK_MONOTONIC, unless a collective holds
 * it up), and `kernel` or `bytes`. A collective's length leaves out its wait for the other ranks. */
#pragma once

#include <stdint.h>

/* Starts an entry that is named after the function which the client called. */
void log_call(const char *kind, uint64_t nanoseconds);
void log_ioctl(const char *name, uint64_t nanoseconds);

/* Adds to the keys of this thread's latest entry. */
__attribute__((format(printf, 1, 2))) void log_keys(const char *format, ...);

/* Writes this thread's entries. It takes the GIL, so the caller must hold no lock of the driver. */
void flush_truth(void);
