#include "sharing.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "../devices.h"
#include "calls.h"
#include "cards.h"

static struct context *places[DEVICES];

/* A process that exits or is killed leaves its place behind. */
static bool is_held(const struct context *place) {
    return place->pid && (kill(place->pid, 0) == 0 || errno == EPERM);
}

static uint64_t used_bytes(unsigned card) {
    uint64_t used = 0;
    for (const struct context *place = timeline->contexts; place < timeline->contexts + CONTEXTS; place++)
        if (place->device == card && is_held(place)) used += place->bytes;
    return used;
}

uint64_t free_bytes(unsigned card) {
    uint64_t used = used_bytes(card);
    return used < card_bytes(card) ? card_bytes(card) - used : 0;
}

static struct context *new_place(unsigned card) {
    for (int tries = 0; tries < CONTEXTS; tries++) {
        struct context *place = &timeline->contexts[timeline->contexts_made++ % CONTEXTS];
        if (is_held(place)) continue;
        *place = (struct context){.pid = getpid(), .device = card};
        return place;
    }
    return NULL;
}

static bool take_while_locked(unsigned card, uint64_t bytes) {
    if (bytes > free_bytes(card) || !(places[card] = places[card] ?: new_place(card))) return false;
    places[card]->bytes += bytes;
    return true;
}

bool take_memory(unsigned card, uint64_t bytes) {
    timeline_lock(timeline);
    bool has_room = take_while_locked(card, bytes);
    timeline_unlock(timeline);
    return has_room;
}

void return_memory(unsigned card, uint64_t bytes) {
    timeline_lock(timeline);
    if ((places[card]->bytes -= bytes) == 0) {
        places[card]->pid = 0;
        places[card] = NULL;
    }
    timeline_unlock(timeline);
}

int admit_context(unsigned card, uint64_t bytes) {
    timeline_lock(timeline);
    bool has_others = used_bytes(card) > (places[card] ? places[card]->bytes : 0);
    bool is_barred = compute_mode() == PROHIBITED || (compute_mode() == EXCLUSIVE_PROCESS && has_others);
    int status = is_barred ? DEVICE_UNAVAILABLE : take_while_locked(card, bytes) ? SUCCESS : OUT_OF_MEMORY;
    timeline_unlock(timeline);
    return status;
}

uint32_t place_on(unsigned card) { return places[card] - timeline->contexts; }
