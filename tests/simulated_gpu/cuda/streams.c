/* Streams, events, and the calls that wait for them or ask after them. */

#include "streams.h"

#include <stdlib.h>

#include "../timeline.h"
#include "calls.h"
#include "cards.h"
#include "queue.h"

enum { DEFAULT_STREAM, LEGACY_STREAM, THREAD_STREAM };

/* An event is the last kernel before it, or a place in a capture. */
struct event {
    uint64_t kernel, recorded_at;
    struct graph *graph;
};

static __thread struct stream thread_stream;

struct stream *stream_of(void *handle) {
    switch ((uintptr_t)handle) {
    case DEFAULT_STREAM: return call_is_per_thread() ? &thread_stream : NULL;
    case LEGACY_STREAM: return NULL;
    case THREAD_STREAM: return &thread_stream;
    default: return handle;
    }
}

struct lane *lane_of(void *handle) {
    static uint32_t next_id = 7;
    struct stream *stream = stream_of(handle);
    struct lane *lane = stream ? &stream->lane : &current->legacy_lane;
    if (!lane->id) *lane = (struct lane){next_id++, NO_KERNEL};
    return lane;
}

static struct graph *if_capturing(struct graph *graph) { return graph && graph->origin ? graph : NULL; }

struct graph *capture_on(void *handle) {
    struct stream *stream = stream_of(handle);
    return stream ? if_capturing(stream->graph) : NULL;
}

void *stream_if_async(void *handle) { return call_is_async() ? handle : (void *)LEGACY_STREAM; }

int simulated_create_stream(struct stream **stream) {
    TRY(check_context());
    *stream = calloc(1, sizeof **stream);
    return SUCCESS;
}

/* For a stream, an event or an instantiated graph. */
int simulated_destroy(void *handle) {
    if ((uintptr_t)handle <= THREAD_STREAM) return INVALID_HANDLE;
    free(handle);
    return SUCCESS;
}

int simulated_query_stream(void *stream) {
    TRY(check_context());
    if (capture_on(stream)) return STREAM_CAPTURE_UNSUPPORTED;
    return has_ended(last_kernel(lane_of(stream))) ? SUCCESS : NOT_READY;
}

int simulated_synchronize_stream(void *stream) {
    TRY(check_context());
    if (capture_on(stream)) return STREAM_CAPTURE_UNSUPPORTED;
    wait_for(current, last_kernel(lane_of(stream)));
    return SUCCESS;
}

int simulated_synchronize_context(struct local_context *context) {
    if (!context) TRY(check_context());
    else if (!context->exists) return CONTEXT_IS_DESTROYED;
    drain(context ?: current);
    return SUCCESS;
}

int simulated_synchronize_current(void) { return simulated_synchronize_context(NULL); }

int simulated_create_event(struct event **event, unsigned flags) {
    TRY(check_context());
    *event = malloc(sizeof **event);
    **event = (struct event){NO_KERNEL, 0, NULL};
    return SUCCESS;
}

int simulated_record_event(struct event *event, void *stream) {
    TRY(check_context());
    if (!event) return INVALID_HANDLE;
    *event = (struct event){last_kernel(lane_of(stream)), now(), capture_on(stream)};
    return SUCCESS;
}

/* A stream that waits for a captured event joins that capture, until it ends. */
int simulated_wait_for_event(void *handle, struct event *event, unsigned flags) {
    TRY(check_context());
    if (!event) return INVALID_HANDLE;
    if (!if_capturing(event->graph)) {
        follow(lane_of(handle), event->kernel);
        return SUCCESS;
    }
    struct stream *stream = stream_of(handle);
    if (!stream) return STREAM_CAPTURE_UNSUPPORTED;
    stream->graph = event->graph;
    return SUCCESS;
}

static int check_event(const struct event *event) {
    return !event ? INVALID_HANDLE : if_capturing(event->graph) ? CAPTURED_EVENT : SUCCESS;
}

int simulated_query_event(struct event *event) {
    TRY(check_event(event));
    return has_ended(event->kernel) ? SUCCESS : NOT_READY;
}

int simulated_synchronize_event(struct event *event) {
    TRY(check_context());
    TRY(check_event(event));
    wait_for(current, event->kernel);
    return SUCCESS;
}

static uint64_t time_of(const struct event *event) {
    uint64_t end = timeline_end_of(timeline, event->kernel);
    return end > event->recorded_at ? end : event->recorded_at;
}

int simulated_time_between(float *milliseconds, struct event *start, struct event *end) {
    TRY(simulated_query_event(start));
    TRY(simulated_query_event(end));
    if (!start->recorded_at || !end->recorded_at) return INVALID_HANDLE;
    *milliseconds = (double)(int64_t)(time_of(end) - time_of(start)) / MILLISECOND;
    return SUCCESS;
}
