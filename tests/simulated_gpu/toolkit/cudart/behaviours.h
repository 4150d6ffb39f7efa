/* How long PyTorch's own kernels last, and what little they compute. */
#pragma once

#include "calls.h"

const struct behaviour *behaviour_of(const char *mangled_name);

/* In nanoseconds. */
uint64_t duration_of(const struct behaviour *behaviour, double threads, void **arguments);

void compute(const struct behaviour *behaviour, void **arguments);
