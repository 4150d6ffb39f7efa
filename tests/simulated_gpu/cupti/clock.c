/* The clock of all records. A client's own must count nanoseconds. */

#include <time.h>

#include "../timeline.h"
#include "session.h"

static uint64_t wall_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static uint64_t (*read_clock)(void) = wall_clock;
static uint64_t clock_offset;

/* Once for each clock, so that lengths stay exact. The quickest of several tries was not interrupted. */
__attribute__((constructor)) static void compare_clocks(void) {
    uint64_t quickest = UINT64_MAX;
    for (int try = 0; try < 16; try++) {
        uint64_t before = now(), reading = read_clock(), took = now() - before;
        if (took < quickest) quickest = took, clock_offset = reading - (before + took / 2);
    }
}

uint64_t timestamp(void) { return read_clock(); }

uint64_t timestamp_at(uint64_t time) { return time + clock_offset; }

EXPORT cuptiGetTimestamp(uint64_t *time) {
    FAIL_IF_ASKED();
    if (!time) return INVALID_PARAMETER;
    *time = timestamp();
    return SUCCESS;
}

EXPORT cuptiActivityRegisterTimestampCallback(uint64_t (*callback)(void)) {
    FAIL_IF_ASKED();
    if (!callback) return INVALID_PARAMETER;
    read_clock = callback;
    compare_clocks();
    return SUCCESS;
}
