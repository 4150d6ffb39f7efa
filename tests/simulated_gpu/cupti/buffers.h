/* The client's buffers, from its request callback to its completion callback. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The part of an entry of the timeline that an operation takes. */
struct timing {
    uint64_t entry, offset, duration;
};

/* A record with a `timing` is incomplete until its operation has ended, and gets its times then. */
void add_record(const void *record, size_t size, const struct timing *timing);

/* Never returns, and holds up every call that makes a record. */
void deadlock(void);
