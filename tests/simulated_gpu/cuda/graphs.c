/* Capturing a stream's work into a graph. */

#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "contexts.h"
#include "streams.h"

void add_nodes(struct graph *graph, const struct operation *operations, size_t count) {
    graph->nodes = reallocarray(graph->nodes, graph->node_count + count, sizeof *graph->nodes);
    for (size_t index = 0; index < count; index++) {
        struct operation *node = &graph->nodes[graph->node_count];
        *node = operations[index];
        node->name = node->name ? strdup(node->name) : NULL;
        node->graph = graph->id;
        node->node = graph->node_count++;
    }
}

int simulated_begin_capture(void *handle) {
    static uint32_t graphs_made;
    TRY(check_context());
    struct stream *stream = stream_of(handle);
    if (!stream) return STREAM_CAPTURE_UNSUPPORTED;
    if (capture_on(handle)) return ILLEGAL_STATE;
    stream->graph = malloc(sizeof *stream->graph);
    *stream->graph = (struct graph){.origin = stream, .id = ++graphs_made};
    return SUCCESS;
}

int simulated_end_capture(void *handle, struct graph **result) {
    TRY(check_context());
    struct graph *graph = capture_on(handle);
    if (!graph) return ILLEGAL_STATE;
    if (graph->origin != stream_of(handle)) return STREAM_CAPTURE_UNMATCHED;
    graph->origin = NULL;
    if (result) *result = graph;
    return SUCCESS;
}

int simulated_is_capturing(void *handle, int *is_capturing) {
    TRY(check_context());
    *is_capturing = capture_on(handle) != NULL;
    return SUCCESS;
}

/* Nodes run in the order of their capture, so none has dependencies to tell of. */
int simulated_capture_info(void *handle, int *is_capturing, uint64_t *id, struct graph **result, void **dependencies,
                           void **edges, size_t *dependency_count) {
    TRY(simulated_is_capturing(handle, is_capturing));
    struct graph *graph = capture_on(handle);
    if (id && graph) *id = graph->id;
    if (result) *result = graph;
    if (dependencies) *dependencies = NULL;
    if (edges) *edges = NULL;
    if (dependency_count) *dependency_count = 0;
    return SUCCESS;
}

int simulated_list_nodes(struct graph *graph, struct operation **nodes, size_t *count) {
    if (!graph) return INVALID_VALUE;
    if (!nodes || *count > graph->node_count) *count = graph->node_count;
    for (size_t index = 0; nodes && index < *count; index++) nodes[index] = &graph->nodes[index];
    return SUCCESS;
}

/* A CUgraphExec is a copy of its graph. */
int simulated_instantiate(struct graph **copy, const struct graph *graph) {
    TRY(check_context());
    if (!graph) return INVALID_VALUE;
    *copy = malloc(sizeof **copy);
    **copy = *graph;
    return SUCCESS;
}
