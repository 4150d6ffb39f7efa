/* The log that tests hold gpuprof's results against. It is kept if SIMULATED_GPU_LOG is set. */
#pragma once

#include <stdint.h>

/* Appends `kind pid tid name nanoseconds stack`, split by tabs, to truth.log.
 * The stack is `function:line` for each Python frame, root first, as the interpreter tells it. */
void log_truth(const char *kind, const char *name, uint64_t nanoseconds);
