/* Memsets count in elements of 1, 2 or 4 bytes, take a time that goes by their size, and wait only for room in the queue. */

#include <string.h>

#include "../devices.h"
#include "../timeline.h"
#include "calls.h"
#include "memory.h"
#include "operations.h"
#include "streams.h"
#include "truth.h"

static void fill_row(char *start, uint32_t value, size_t element, size_t width) {
    if (element == 1) memset(start, value, width);
    else for (size_t column = 0; column < width; column++) memcpy(start + column * element, &value, element);
}

static int fill(char *start, size_t pitch, uint32_t value, size_t element, size_t width, size_t height, void *stream) {
    TRY(check_context());
    size_t bytes = element * width * height;
    if (bytes && !is_on_device(start, (height - 1) * pitch + element * width)) return INVALID_VALUE;
    stream = stream_if_async(stream);
    bool is_captured = capture_on(stream);
    if (!is_captured && bytes <= MOST_BYTES_MOVED)
        for (size_t row = 0; row < height; row++) fill_row(start + row * pitch, value, element, width);
    uint64_t duration = take_duration(MICROSECOND + bytes / MEMORY_RATE);
    TRY(submit(&(struct operation){MEMSET, duration, .bytes = bytes}, 1, stream, 0));
    log_call(is_captured ? "captured" : "memset", 0);
    log_keys("bytes=%zu gpu=%u", bytes, current->card);
    return SUCCESS;
}

#define MEMSETS(bits) \
    int simulated_set_##bits(char *start, uint32_t value, size_t count, void *stream) { \
        return fill(start, 0, value, bits / 8, count, 1, stream); \
    } \
    int simulated_set_2d_##bits(char *start, size_t pitch, uint32_t value, size_t width, size_t height, \
                                void *stream) { \
        return fill(start, pitch, value, bits / 8, width, height, stream); \
    }

MEMSETS(8)
MEMSETS(16)
MEMSETS(32)
