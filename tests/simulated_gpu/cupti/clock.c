/* The clock of all records. A client's own may run at any rate: PyTorch's counts the CPU's cycles. */

#include <time.h>

#include "../timeline.h"
#include "session.h"

static uint64_t wall_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static uint64_t (*read_clock)(void) = wall_clock;

/* The timeline's clock and the records', read at once. */
struct reading {
    uint64_t time, stamp;
};

static struct reading first;
static double ticks_per_nanosecond = 1;

/* The quickest of several tries was not interrupted. */
static struct reading read_both(void) {
    struct reading best = {0};
    uint64_t quickest = UINT64_MAX;
    for (int try = 0; try < 16; try++) {
        uint64_t before = now(), stamp = read_clock(), took = now() - before;
        if (took < quickest) quickest = took, best = (struct reading){before + took / 2, stamp};
    }
    return best;
}

__attribute__((constructor)) static void start_clock(void) { first = read_both(); }

/* A clock of nanoseconds keeps a rate of exactly 1, so that lengths stay exact. */
void measure_clock_rate(void) {
    struct reading latest = read_both();
    double rate = (double)(latest.stamp - first.stamp) / (latest.time - first.time);
    ticks_per_nanosecond = read_clock == wall_clock || (rate > 0.99 && rate < 1.01) ? 1 : rate;
}

uint64_t timestamp(void) { return read_clock(); }

uint64_t timestamp_at(uint64_t time) { return first.stamp + (int64_t)((int64_t)(time - first.time) * ticks_per_nanosecond); }

EXPORT cuptiGetTimestamp(uint64_t *time) {
    FAIL_IF_ASKED();
    if (!time) return INVALID_PARAMETER;
    *time = timestamp();
    return SUCCESS;
}

EXPORT cuptiActivityRegisterTimestampCallback(uint64_t (*callback)(void)) {
    FAIL_IF_ASKED();
    if (!callback) return INVALID_PARAMETER;
    /* Tracing that is under way stays on its clock. */
    if (is_any_kind_enabled()) return SUCCESS;
    read_clock = callback;
    start_clock();
    return SUCCESS;
}
