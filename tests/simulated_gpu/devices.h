/* What the two cards are, for both libraries. A card's number is NVML's, and its place on the bus. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { DEFAULT_MODE = 0, PROHIBITED = 2, EXCLUSIVE_PROCESS = 3 };

/* In bytes for each nanosecond: the card's own memory, and the bus from pinned and from pageable memory. */
enum { MEMORY_RATE = 300, PINNED_RATE = 24, PAGEABLE_RATE = 10 };

/* A card's memory is the host's. Larger copies, memsets and fills take their time on the card but move
 * nothing, or the host would spend longer on them than the card. */
enum { MOST_BYTES_MOVED = 64 << 10 };

/* With SIMULATED_GPU_MIXED, card 0 is a slow one that drives a display, so CUDA counts it last. */
static inline bool is_for_display(unsigned card) { return card == 0 && getenv("SIMULATED_GPU_MIXED"); }

static inline const char *card_name(unsigned card) {
    return is_for_display(card) ? "Simulated Display GPU" : "Simulated GPU";
}

static inline uint64_t card_bytes(unsigned card) { return (is_for_display(card) ? 2ull : 16ull) << 30; }

static inline unsigned card_bus(unsigned card) { return 0x3b + 0x70 * card; }

/* GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf, and the same with b. */
static inline void card_uuid(unsigned card, uint8_t uuid[16]) {
    for (int byte = 0; byte < 16; byte++) uuid[byte] = 0xa0 + 0x10 * card + byte;
}

static inline int compute_mode(void) { return atoi(getenv("SIMULATED_GPU_COMPUTE_MODE") ?: "0"); }

static inline const char *driver_version(void) { return getenv("SIMULATED_DRIVER_VERSION") ?: "575.57.08"; }

/* The newest CUDA that this driver runs. */
static inline int cuda_version(void) {
    static const struct { int branch, cuda; } releases[] = {
        {595, 13020}, {590, 13010}, {580, 13000}, {575, 12090}, {570, 12080},
        {560, 12060}, {550, 12040}, {535, 12020}, {525, 12000}, {0, 11070},
    };
    int index = 0;
    while (releases[index].branch > atoi(driver_version())) index++;
    return releases[index].cuda;
}
