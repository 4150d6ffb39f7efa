#include "queue.h"

#include <stdlib.h>

#include "calls.h"
#include "cards.h"
#include "sharing.h"
#include "truth.h"

enum { BLOCKING_SYNC = 4 };

static bool streams_overlap(void) { return getenv("SIMULATED_GPU_OVERLAP"); }

static uint64_t last_to_end(const struct local_context *context) {
    return context->launched ? context->last_to_end : NO_KERNEL;
}

uint64_t last_kernel(const struct lane *lane) { return streams_overlap() ? lane->last : last_to_end(current); }

bool has_ended(uint64_t kernel) { return timeline_end_of(timeline, kernel) <= now(); }

#ifdef __aarch64__
#define RELAX "isb"
#else
#define RELAX "pause"
#endif

/* Spins, as the real driver does by default, unless the context asks to sleep. */
void wait_for(const struct local_context *context, uint64_t kernel) {
    if (has_ended(kernel)) return;
    bool sleeps = context->flags & BLOCKING_SYNC;
    uint64_t start = now();
    unlock_driver();
    for (uint64_t end, time; (end = timeline_end_of(timeline, kernel)) > (time = now());) {
        if (sleeps) sleep_for(end - time < 10 * MILLISECOND ? end - time : 10 * MILLISECOND);
        else for (int turn = 0; turn < 50; turn++) __asm__ volatile(RELAX);
    }
    lock_driver();
    log_call("wait", now() - start);
}

void drain(const struct local_context *context) { wait_for(context, last_to_end(context)); }

static void add_to_lane(struct lane *lane, struct kernel kernel, uint64_t also_follows) {
    kernel.context = place_on(current->card);
    kernel.overlaps = streams_overlap();
    kernel.follows[0] = lane->last;
    kernel.follows[1] = also_follows;
    lane->last = timeline_submit(timeline, kernel);
}

int enqueue(struct lane *lane, uint64_t duration, uint32_t ranks) {
    while (current->launched >= QUEUE_DEPTH && !has_ended(current->queue[current->launched % QUEUE_DEPTH]))
        wait_for(current, current->queue[current->launched % QUEUE_DEPTH]);
    /* Another thread may have destroyed it meanwhile. */
    TRY(check_context());
    add_to_lane(lane, (struct kernel){.duration = duration, .ranks = ranks}, NO_KERNEL);
    if (!streams_overlap() || timeline_end_of(timeline, lane->last) >= timeline_end_of(timeline, last_to_end(current)))
        current->last_to_end = lane->last;
    current->queue[current->launched++ % QUEUE_DEPTH] = lane->last;
    return SUCCESS;
}

void follow(struct lane *lane, uint64_t kernel) {
    if (streams_overlap() && !has_ended(kernel)) add_to_lane(lane, (struct kernel){0}, kernel);
}
