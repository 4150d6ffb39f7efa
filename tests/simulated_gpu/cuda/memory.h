/* Device memory is host memory, which costs nothing until it is touched. */
#pragma once

#include <stddef.h>

#include "contexts.h"

enum memory_kind { PLAIN, PITCHED, MANAGED, POOLED, VIRTUAL, PINNED, REGISTERED, GLOBAL };

struct block {
    char *start;
    size_t bytes;
    enum memory_kind kind;
    unsigned card;
    uint64_t id;
    /* The context that it goes with. Pooled and virtual memory have none, as in the real driver. */
    const struct local_context *context;
    struct pool *pool;
    struct physical *physical;
};

static inline size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

static inline bool is_pinned(const struct block *block) {
    return block && (block->kind == PINNED || block->kind == REGISTERED);
}

/* blocks.c: which block an address is in. */
struct block *add_block(struct block block);
void remove_block(struct block *block);
struct block *block_at(const void *address);
bool is_on_device(const void *start, size_t bytes);
void free_blocks_of(const struct local_context *context);

/* memory.c. `log_allocation` gives the block its id, and returns `status`. */
void *map_pages(size_t bytes);
int allocate_block(void **address, struct block block);
void free_block(struct block *block);
int log_allocation(struct block *block, int status);
void log_free(const struct block *block);

/* pools.c */
bool take_from_pool(struct pool *pool, size_t bytes);
void return_to_pool(struct pool *pool, size_t bytes);
