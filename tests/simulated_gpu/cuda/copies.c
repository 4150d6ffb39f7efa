/* Copies move their bytes at once, and take a time on the card that goes by their size. Some wait for that.
 *
 * The time is 1 µs, plus the size at 300 GB/s on the card, 24 GB/s with pinned memory, or 10 GB/s
 * with pageable memory. Bytes really move only up to 64 KiB, or 64 MiB with pageable memory. */

#include <stdlib.h>
#include <string.h>

#include "../devices.h"
#include "calls.h"
#include "cards.h"
#include "memory.h"
#include "operations.h"
#include "queue.h"
#include "streams.h"
#include "truth.h"

/* CUmemorytype. */
enum memory_type { HOST = 1, DEVICE = 2, UNIFIED = 4 };

/* One end of a copy. `pitch` and `slice` are the bytes from one row, and one layer, to the next. */
struct side {
    char *start;
    enum memory_type type;
    size_t pitch, slice;
};

struct copy {
    struct side to, from;
    size_t width, height, depth;
};

static bool is_host(const struct side *side) {
    if (side->type != UNIFIED) return side->type == HOST;
    const struct block *block = block_at(side->start);
    return !block || is_pinned(block);
}

static bool is_pageable(const struct side *side) { return is_host(side) && !is_pinned(block_at(side->start)); }

static size_t bytes_of(const struct copy *copy) { return copy->width * copy->height * copy->depth; }

static bool is_reachable(const struct side *side, const struct copy *copy) {
    if (bytes_of(copy) == 0) return true;
    size_t span = (copy->depth - 1) * side->slice + (copy->height - 1) * side->pitch + copy->width;
    return is_host(side) ? side->start != NULL : is_on_device(side->start, span);
}

/* Despite its name, an Async copy to pageable memory blocks until the stream drains. */
static bool waits_for_queue(const struct copy *copy) {
    if (call_is_async()) return is_pageable(&copy->to) || (is_host(&copy->to) && is_host(&copy->from));
    return is_host(&copy->to) || is_host(&copy->from);
}

static bool has_pageable_side(const struct copy *copy) { return is_pageable(&copy->to) || is_pageable(&copy->from); }

static uint64_t copy_duration(const struct copy *copy) {
    bool crosses_bus = is_host(&copy->to) || is_host(&copy->from);
    return MICROSECOND + bytes_of(copy) / (has_pageable_side(copy) ? PAGEABLE_RATE : crosses_bus ? PINNED_RATE : MEMORY_RATE);
}

/* The real driver also spends the CPU's time on pageable memory, which it copies through a pinned buffer. */
static void move_bytes(const struct copy *copy) {
    enum { MOST_PAGEABLE_BYTES_MOVED = 64 << 20 };
    size_t most = has_pageable_side(copy) ? MOST_PAGEABLE_BYTES_MOVED : MOST_BYTES_MOVED;
    if (bytes_of(copy) == 0 || bytes_of(copy) > most) return;
    for (size_t layer = 0; layer < copy->depth; layer++)
        for (size_t row = 0; row < copy->height; row++)
            memmove(copy->to.start + layer * copy->to.slice + row * copy->to.pitch,
                    copy->from.start + layer * copy->from.slice + row * copy->from.pitch, copy->width);
}

static enum residence residence_of(const struct side *side) {
    return !is_host(side) ? DEVICE_MEMORY : is_pageable(side) ? PAGEABLE_MEMORY : PINNED_MEMORY;
}

static unsigned ordinal_at(const struct side *side) {
    const struct block *block = block_at(side->start);
    return block ? ordinal_of(block->card) : current->ordinal;
}

static int submit_copies(const struct copy *copies, size_t count, void *stream) {
    struct operation *operations = calloc(count, sizeof *operations);
    for (size_t index = 0; index < count; index++) {
        const struct copy *copy = &copies[index];
        operations[index] = (struct operation){
            .what = strstr(call_symbol(), "Peer") ? PEER_COPY : COPY,
            .duration = take_duration(copy_duration(copy)),
            .bytes = bytes_of(copy),
            .from = residence_of(&copy->from),
            .to = residence_of(&copy->to),
            .from_ordinal = ordinal_at(&copy->from),
            .to_ordinal = ordinal_at(&copy->to),
        };
    }
    int status = submit(operations, count, stream, 0);
    free(operations);
    return status;
}

static bool is_staged_upload(const struct copy *copy) {
    return is_pageable(&copy->from) && !is_host(&copy->to) && bytes_of(copy) > MOST_BYTES_MOVED;
}

/* As in real traces, the transfer runs while the CPU stages the bytes, and both take about as long. */
static int stage_upload(const struct copy *copy, void *stream) {
    TRY(submit_copies(copy, 1, stream));
    uint64_t end = now() + copy_duration(copy);
    /* Another thread may have freed the memory while this one waited for room. */
    if (!is_reachable(&copy->to, copy)) return INVALID_VALUE;
    move_bytes(copy);
    while (now() < end) continue;
    return SUCCESS;
}

/* Makes the copies of one call. They are logged as one, which goes the way of the first. */
static int run_copies(const struct copy *copies, size_t count, void *stream) {
    TRY(check_context());
    size_t bytes = 0;
    stream = stream_if_async(stream);
    bool waits = false, is_captured = capture_on(stream);
    for (const struct copy *copy = copies; copy < copies + count; copy++) {
        if (!is_reachable(&copy->to, copy) || !is_reachable(&copy->from, copy)) return INVALID_VALUE;
        bytes += bytes_of(copy);
        waits |= waits_for_queue(copy);
    }
    if (count == 1 && !is_captured && is_staged_upload(copies)) {
        TRY(stage_upload(copies, stream));
    } else {
        /* Before the wait, in which another thread could free the memory. */
        for (size_t index = 0; index < count && !is_captured; index++) move_bytes(&copies[index]);
        TRY(submit_copies(copies, count, stream));
    }
    if (waits && !is_captured) wait_for(current, last_kernel(lane_of(stream)));

    const struct side *to = &copies->to, *from = &copies->from;
    log_call(is_captured ? "captured" : "copy", 0);
    log_keys("bytes=%zu direction=%s-to-%s", bytes, is_host(from) ? "host" : "device", is_host(to) ? "host" : "device");
    if (is_host(to) || is_host(from)) log_keys("host=%s", has_pageable_side(copies) ? "pageable" : "pinned");
    log_keys("gpu=%u", current->card);
    return SUCCESS;
}

static struct copy linear(void *to, enum memory_type to_type, void *from, enum memory_type from_type, size_t bytes) {
    return (struct copy){{.start = to, .type = to_type}, {.start = from, .type = from_type}, bytes, 1, 1};
}

static int run_copy(struct copy copy, void *stream) { return run_copies(&copy, 1, stream); }

int simulated_copy(void *to, void *from, size_t bytes, void *stream) {
    return run_copy(linear(to, UNIFIED, from, UNIFIED, bytes), stream);
}

int simulated_copy_to_device(void *to, void *from, size_t bytes, void *stream) {
    return run_copy(linear(to, DEVICE, from, HOST, bytes), stream);
}

int simulated_copy_to_host(void *to, void *from, size_t bytes, void *stream) {
    return run_copy(linear(to, HOST, from, DEVICE, bytes), stream);
}

int simulated_copy_on_device(void *to, void *from, size_t bytes, void *stream) {
    return run_copy(linear(to, DEVICE, from, DEVICE, bytes), stream);
}

int simulated_copy_to_peer(void *to, void *to_context, void *from, void *from_context, size_t bytes, void *stream) {
    return simulated_copy_on_device(to, from, bytes, stream);
}

int simulated_copy_batch_v2(void **to, void **from, size_t *bytes, size_t count, void *attributes, size_t *indexes,
                            size_t attribute_count, void *stream) {
    enum { LARGEST_BATCH = 4096 };
    TRY(check_context());
    if (count == 0 || count > LARGEST_BATCH) return INVALID_VALUE;
    struct copy copies[count];
    for (size_t index = 0; index < count; index++)
        copies[index] = linear(to[index], UNIFIED, from[index], UNIFIED, bytes[index]);
    return run_copies(copies, count, stream);
}

int simulated_copy_batch(void **to, void **from, size_t *bytes, size_t count, void *attributes, size_t *indexes,
                         size_t attribute_count, size_t *failed, void *stream) {
    return simulated_copy_batch_v2(to, from, bytes, count, attributes, indexes, attribute_count, stream);
}

/* CUDA_MEMCPY2D. */
struct copy_2d {
    struct side_2d {
        size_t x, y;
        enum memory_type type;
        char *host, *device, *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

/* CUDA_MEMCPY3D. */
struct copy_3d {
    struct side_3d {
        size_t x, y, z, level;
        enum memory_type type;
        char *host, *device, *array, *reserved;
        size_t pitch, rows;
    } from, to;
    size_t width, height, depth;
};

static struct side from_2d(const struct side_2d *side) {
    char *base = side->type == HOST ? side->host : side->device;
    return (struct side){base + side->y * side->pitch + side->x, side->type, side->pitch, 0};
}

static struct side from_3d(const struct side_3d *side) {
    char *base = side->type == HOST ? side->host : side->device;
    size_t slice = side->rows * side->pitch;
    return (struct side){base + side->z * slice + side->y * side->pitch + side->x, side->type, side->pitch, slice};
}

int simulated_copy_2d(const struct copy_2d *copy, void *stream) {
    if (!copy) return INVALID_VALUE;
    return run_copy((struct copy){from_2d(&copy->to), from_2d(&copy->from), copy->width, copy->height, 1}, stream);
}

int simulated_copy_3d(const struct copy_3d *copy, void *stream) {
    if (!copy) return INVALID_VALUE;
    struct side to = from_3d(&copy->to), from = from_3d(&copy->from);
    return run_copy((struct copy){to, from, copy->width, copy->height, copy->depth}, stream);
}
