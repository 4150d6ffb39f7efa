#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../tracing.h"
#include "contexts.h"

/* A CUgraph. It is never freed, since streams and events may still point at it. */
struct graph {
    /* The stream that began the capture, until the capture ends. */
    const struct stream *origin;
    uint32_t id, node_count;
    struct operation *nodes;
};

void add_nodes(struct graph *graph, const struct operation *operations, size_t count);

struct stream {
    struct lane lane;
    struct graph *graph;
};

/* What a CUstream means in this call. NULL is the legacy stream, which cannot capture. */
struct stream *stream_of(void *handle);

struct lane *lane_of(void *handle);

/* The graph that work on this CUstream goes into instead of running, if any. */
struct graph *capture_on(void *handle);

/* For a body that serves both a plain and an Async form. Only the second is passed a CUstream. */
void *stream_if_async(void *handle);
