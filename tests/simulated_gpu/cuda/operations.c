#include "operations.h"

#include <inttypes.h>

#include "calls.h"
#include "cards.h"
#include "queue.h"
#include "streams.h"
#include "tracer.h"
#include "truth.h"

static __thread uint64_t chosen_duration = NOT_YET;

/* Sets the length of the next kernel, copy or memset that this thread launches or captures. */
EXPORTED void simulatedNextDuration(uint64_t nanoseconds) { chosen_duration = nanoseconds; }

uint64_t take_duration(uint64_t usual) {
    uint64_t duration = chosen_duration == NOT_YET ? usual : chosen_duration;
    chosen_duration = NOT_YET;
    return duration;
}

uint64_t total_duration(const struct operation *operations, size_t count) {
    uint64_t total = 0;
    while (count--) total += operations[count].duration;
    return total;
}

static void log_operation(const struct operation *operation, const struct submission *submission) {
    static const char *const kinds[] = {"kernel", "copy", "copy", "memset"};
    uint64_t start = timeline_start_of(timeline, submission->entry);
    log_call("operation", operation->duration);
    log_keys("what=%s gpu=%u stream=%u", kinds[operation->what], current->card, submission->stream);
    if (start != NOT_YET) log_keys("start=%" PRIu64, start + submission->offset);
    /* Last, since a name may hold spaces. */
    if (operation->what == KERNEL) log_keys("kernel=%s", operation->name);
    else log_keys("bytes=%" PRIu64, operation->bytes);
}

int submit(const struct operation *operations, size_t count, void *stream, uint32_t ranks) {
    struct graph *graph = capture_on(stream);
    if (graph) {
        add_nodes(graph, operations, count);
        return SUCCESS;
    }
    struct lane *lane = lane_of(stream);
    TRY(enqueue(lane, total_duration(operations, count), ranks));
    struct submission submission = {.entry = lane->last, .ordinal = current->ordinal, .stream = lane->id};
    for (const struct operation *operation = operations; operation < operations + count; operation++) {
        log_operation(operation, &submission);
        trace_operation(operation, submission);
        submission.offset += operation->duration;
    }
    return SUCCESS;
}
