/* The private line between libcuda and libcupti. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* CUpti_CallbackDomain. */
enum domain { DRIVER_CALLS = 1, RUNTIME_CALLS = 2 };

/* CUpti_ActivityMemoryKind. */
enum residence { PAGEABLE_MEMORY = 1, PINNED_MEMORY = 2, DEVICE_MEMORY = 3 };

/* One piece of work for a card: what a call asks for, or a node of a graph. */
struct operation {
    enum { KERNEL, COPY, PEER_COPY, MEMSET } what;
    uint64_t duration;
    /* A kernel's symbol and shape. */
    const char *name;
    unsigned grid[3], block[3];
    uint64_t bytes;
    enum residence from, to;
    unsigned from_ordinal, to_ordinal;
    /* Both are 0 outside a graph. */
    uint32_t graph, node;
};

/* Where an operation runs. Those of one call share an entry of the timeline, and lie end to end in it. */
struct submission {
    uint64_t entry, offset;
    uint32_t ordinal, stream, correlation;
};

struct traced_call {
    enum domain domain;
    uint32_t id, correlation;
    uint64_t start;
};

/* What libcupti asks to be told. Only `operation` and `card` are called under the driver's lock. */
struct tracer {
    uint64_t (*timestamp)(void);
    void (*call_ended)(const struct traced_call *call, int status);
    void (*operation)(const struct operation *operation, const struct submission *submission);
    void (*card)(unsigned card, unsigned ordinal, bool is_visible);
};

/* libcuda exports one of these as `simulatedTracing`. */
struct tracing {
    void (*set_tracer)(const struct tracer *tracer);
    /* Tells the tracer of each card, if cuInit has found them yet. */
    void (*report_cards)(void);
    /* NULL if there is no such call. */
    const char *(*call_name)(enum domain domain, uint32_t id);
};
