/* The client's buffers, from its request callback to its completion callback.
 *
 * An operation's record takes its place at the launch, and is complete when the operation ends. A
 * worker delivers buffers that are full and complete, to whoever registered last. A flush also
 * delivers a partial one that is complete, and a forced flush all, with times of 0 for what has not
 * ended. A forked child still asks for buffers, but flushing hangs there. */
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
