/* Kernels, copies and memsets on their way to a card, or into a graph. */
#pragma once

#include "../tracing.h"

/* How long this thread's next operation lasts: what simulatedNextDuration said, or else `usual`. */
uint64_t take_duration(uint64_t usual);

uint64_t total_duration(const struct operation *operations, size_t count);

/* Queues the operations of one call as one entry, unless their CUstream is capturing. `ranks` is 0
 * but for a collective. Returns a CUresult. */
int submit(const struct operation *operations, size_t count, void *stream, uint32_t ranks);
