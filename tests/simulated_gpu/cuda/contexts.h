#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { QUEUE_DEPTH = 1000 };

/* A stream's part of the queue. `id` is CUPTI's number for the stream, or 0 before its first use. */
struct lane {
    uint32_t id;
    uint64_t last;
};

/* A CUcontext. It is never freed, so that using a destroyed one is an error and not a crash. */
struct local_context {
    bool exists, is_primary;
    unsigned ordinal, card, flags, references;
    /* The latest kernels, as indexes on the timeline. */
    uint64_t launched, queue[QUEUE_DEPTH], last_to_end;
    struct lane legacy_lane;
};

/* The top of this thread's stack of contexts. */
extern __thread struct local_context *current;

/* Fails unless `current` can be used. */
int check_context(void);
