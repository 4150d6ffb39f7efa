/* A pool takes from its card in large steps, and keeps what is freed until it is trimmed. */

#include <stdlib.h>

#include "calls.h"
#include "cards.h"
#include "kernel_driver.h"
#include "memory.h"
#include "sharing.h"

enum { POOL_STEP = 32 << 20 };

struct pool {
    unsigned card;
    size_t used, reserved;
};

static struct pool default_pools[DEVICES];

bool take_from_pool(struct pool *pool, size_t bytes) {
    if (pool->used + bytes > pool->reserved) {
        size_t growth = round_up(pool->used + bytes - pool->reserved, POOL_STEP);
        if (!take_memory(pool->card, growth)) {
            driver_allocate(growth, RM_NO_MEMORY);
            return false;
        }
        driver_grow_heap(growth);
        pool->reserved += growth;
    }
    pool->used += bytes;
    return true;
}

void return_to_pool(struct pool *pool, size_t bytes) { pool->used -= bytes; }

int simulated_default_pool(struct pool **pool, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    *pool = &default_pools[ordinal];
    (*pool)->card = card_of(ordinal);
    return SUCCESS;
}

int simulated_create_pool(struct pool **pool, const struct placement *placement) {
    TRY(check_placement(placement));
    *pool = malloc(sizeof **pool);
    **pool = (struct pool){.card = card_of(placement->ordinal)};
    return SUCCESS;
}

int simulated_allocate_from_pool(void **address, size_t bytes, struct pool *pool, void *stream) {
    TRY(check_context());
    if (!pool) return INVALID_VALUE;
    return allocate_block(address, (struct block){.bytes = bytes, .kind = POOLED, .card = pool->card, .pool = pool});
}

int simulated_allocate_pooled(void **address, size_t bytes, void *stream) {
    TRY(check_context());
    struct pool *pool;
    TRY(simulated_default_pool(&pool, current->ordinal));
    return simulated_allocate_from_pool(address, bytes, pool, stream);
}

int simulated_trim_pool(struct pool *pool, size_t least) {
    if (!pool) return INVALID_VALUE;
    size_t kept = round_up(least > pool->used ? least : pool->used, POOL_STEP);
    if (least >= pool->reserved || kept >= pool->reserved) return SUCCESS;
    driver_shrink_heap();
    return_memory(pool->card, pool->reserved - kept);
    pool->reserved = kept;
    return SUCCESS;
}
