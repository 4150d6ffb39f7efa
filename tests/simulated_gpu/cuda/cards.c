/* Start-up, which cards are visible and in what order, and what they say of themselves. */

#include "cards.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "../devices.h"
#include "calls.h"
#include "kernel_driver.h"
#include "tracer.h"

struct timeline *timeline;
static unsigned visible[DEVICES], visible_count;

void sleep_for(uint64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

int check_ordinal(unsigned ordinal) {
    return !timeline ? NOT_INITIALIZED : ordinal < visible_count ? SUCCESS : INVALID_DEVICE;
}

unsigned card_of(unsigned ordinal) { return visible[ordinal]; }

unsigned ordinal_of(unsigned card) {
    _Static_assert(DEVICES == 2, "a card that is not the first is the second");
    return card != visible[0];
}

int check_placement(const struct placement *placement) {
    enum { ON_A_DEVICE = 1 };
    return placement && placement->location_type == ON_A_DEVICE ? check_ordinal(placement->ordinal) : INVALID_VALUE;
}

/* The fastest card comes first, unless the bus's order is asked for. */
static unsigned card_in_order(unsigned index) {
    bool is_by_bus = strcmp(getenv("CUDA_DEVICE_ORDER") ?: "", "PCI_BUS_ID") == 0;
    return (index + (is_for_display(0) && !is_by_bus)) % DEVICES;
}

static bool uuid_starts_with(unsigned card, const char *prefix, size_t length) {
    uint8_t uuid[16];
    char text[41], *end = stpcpy(text, "GPU");
    card_uuid(card, uuid);
    for (int byte = 0; byte < 16; byte++)
        end += sprintf(end, byte <= 10 && byte % 2 == 0 && byte != 2 ? "-%02x" : "%02x", uuid[byte]);
    return strncmp(text, prefix, length) == 0;
}

/* The one card that an item of CUDA_VISIBLE_DEVICES names, or -1. */
static int card_named(const char *item, size_t length) {
    char *end;
    unsigned long index = strtoul(item, &end, 10);
    if (end != item) return index < DEVICES ? (int)card_in_order(index) : -1;
    int found = -1, matches = 0;
    for (int card = 0; card < DEVICES; card++)
        if (uuid_starts_with(card, item, length)) found = card, matches++;
    return matches == 1 ? found : -1;
}

/* The list ends at its first item that names no further card. */
static void choose_cards(const char *list) {
    bool is_chosen[DEVICES] = {false};
    for (visible_count = 0; visible_count < DEVICES; visible_count++) {
        size_t length = list ? strcspn(list, ",") : 0;
        int card = list ? card_named(list, length) : (int)card_in_order(visible_count);
        if (card < 0 || is_chosen[card]) return;
        is_chosen[visible[visible_count] = card] = true;
        if (list) list += length + (list[length] == ',');
    }
}

int simulated_init(unsigned flags) {
    inject();
    if (timeline) return SUCCESS;
    sleep_for(300 * MILLISECOND);
    choose_cards(getenv("CUDA_VISIBLE_DEVICES"));
    if (visible_count == 0 || !(timeline = timeline_open())) return NO_DEVICE;
    driver_start();
    for (unsigned ordinal = 0; ordinal < visible_count; ordinal++) driver_add_card(visible[ordinal]);
    trace_cards();
    return SUCCESS;
}

int simulated_driver_version(int *version) {
    *version = cuda_version();
    return SUCCESS;
}

int simulated_device_count(int *count) {
    *count = visible_count;
    return timeline ? SUCCESS : NOT_INITIALIZED;
}

int simulated_device(int *device, unsigned ordinal) {
    *device = ordinal;
    return check_ordinal(ordinal);
}

int simulated_device_name(char *name, int length, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    snprintf(name, length, "%s", card_name(card_of(ordinal)));
    return SUCCESS;
}

int simulated_device_uuid(uint8_t *uuid, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    card_uuid(card_of(ordinal), uuid);
    return SUCCESS;
}

int simulated_device_bytes(size_t *bytes, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    *bytes = card_bytes(card_of(ordinal));
    return SUCCESS;
}

enum { COMPUTE_MODE = 20, BUS = 33, MAJOR = 75, MINOR = 76 };

/* By CUdevice_attribute: enough of a Hopper card for clients to compile and launch. The rest read 0. */
static const int device_attributes[] = {
    [1] = 1024,                                 /* threads in a block */
    [2] = 1024,      [3] = 1024,  [4] = 64,     /* a block's sides */
    [5] = INT32_MAX, [6] = 65535, [7] = 65535,  /* a grid's sides */
    [8] = 48 << 10,  [97] = 227 << 10,          /* shared memory in a block, by default and at most */
    [10] = 32,                                  /* warp size */
    [12] = 65536,                               /* registers in a block */
    [16] = 132,                                 /* multiprocessors */
    [39] = 2048,     [106] = 32,                /* threads and blocks on one */
    [81] = 228 << 10, [82] = 65536,             /* its shared memory and registers */
    [13] = 1000000,  [36] = 1200000,            /* the clocks of the cores and the memory, in kHz */
    [37] = 1024,     [38] = 50 << 20,           /* the memory's width, and the L2 cache */
    [41] = 1,        [83] = 1,    [95] = 1,     /* unified addresses, managed memory, cooperative launches */
    [102] = 1,       [115] = 1,                 /* virtual memory, pools */
    [MAJOR] = 9,     [MINOR] = 0,
};

int simulated_device_attribute(int *value, unsigned attribute, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    bool is_listed = attribute < sizeof device_attributes / sizeof *device_attributes;
    if (attribute == COMPUTE_MODE) *value = compute_mode();
    else if (attribute == BUS) *value = card_bus(card_of(ordinal));
    else *value = is_listed ? device_attributes[attribute] : 0;
    return SUCCESS;
}

int simulated_occupancy(int *blocks, void *function, int threads) {
    enum { MOST_THREADS = 39, MOST_BLOCKS = 106 };
    if (threads <= 0) return INVALID_VALUE;
    *blocks = device_attributes[MOST_THREADS] / threads;
    if (*blocks > device_attributes[MOST_BLOCKS]) *blocks = device_attributes[MOST_BLOCKS];
    return SUCCESS;
}

int simulated_compute_capability(int *major, int *minor, unsigned ordinal) {
    *major = device_attributes[MAJOR];
    *minor = device_attributes[MINOR];
    return check_ordinal(ordinal);
}
