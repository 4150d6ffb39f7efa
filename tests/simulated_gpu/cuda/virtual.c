/* Memory that is made apart from its addresses. Its contents stay with the addresses, for simplicity. */

#include <stdlib.h>
#include <sys/mman.h>

#include "calls.h"
#include "cards.h"
#include "kernel_driver.h"
#include "memory.h"
#include "sharing.h"

enum { GRANULE = 2 << 20 };

/* A CUmemGenericAllocationHandle. The handle and each mapping keep it alive. */
struct physical {
    struct block block;
    unsigned references;
};

static bool is_in_granules(size_t bytes) { return bytes && bytes % GRANULE == 0; }

int simulated_granularity(size_t *bytes) {
    *bytes = GRANULE;
    return SUCCESS;
}

int simulated_reserve_addresses(char **address, size_t bytes, size_t alignment) {
    if (!timeline) return NOT_INITIALIZED;
    if (!is_in_granules(bytes)) return INVALID_VALUE;
    if (alignment < GRANULE) alignment = GRANULE;
    char *start = map_pages(bytes + alignment);
    if (!start) return OUT_OF_MEMORY;
    *address = (char *)round_up((uintptr_t)start, alignment);
    munmap(start, *address - start);
    munmap(*address + bytes, start + alignment - *address);
    return SUCCESS;
}

int simulated_free_addresses(void *address, size_t bytes) {
    return !block_at(address) && munmap(address, bytes) == 0 ? SUCCESS : INVALID_VALUE;
}

int simulated_create_physical(struct physical **handle, size_t bytes, const struct placement *placement) {
    TRY(check_placement(placement));
    struct block block = {.bytes = bytes, .kind = VIRTUAL, .card = card_of(placement->ordinal)};
    if (!is_in_granules(bytes)) return log_allocation(&block, INVALID_VALUE);
    bool has_room = take_memory(block.card, bytes);
    driver_allocate(bytes, has_room ? RM_OK : RM_NO_MEMORY);
    TRY(log_allocation(&block, has_room ? SUCCESS : OUT_OF_MEMORY));
    *handle = malloc(sizeof **handle);
    **handle = (struct physical){block, 1};
    return SUCCESS;
}

int simulated_release_physical(struct physical *physical) {
    if (!physical) return INVALID_VALUE;
    if (--physical->references) return SUCCESS;
    driver_free();
    return_memory(physical->block.card, physical->block.bytes);
    log_free(&physical->block);
    free(physical);
    return SUCCESS;
}

int simulated_map(char *address, size_t bytes, size_t offset, struct physical *physical) {
    if (!physical || !is_in_granules(bytes) || offset || bytes > physical->block.bytes) return INVALID_VALUE;
    for (size_t done = 0; done < bytes; done += GRANULE)
        if (block_at(address + done)) return INVALID_VALUE;
    physical->references++;
    add_block((struct block){address, bytes, VIRTUAL, physical->block.card, .physical = physical});
    driver_map(address, bytes);
    return SUCCESS;
}

int simulated_set_access(void *address, size_t bytes) {
    return is_on_device(address, bytes) ? SUCCESS : INVALID_VALUE;
}

/* One call may cover several mappings that lie end to end, but no part of one. */
int simulated_unmap(char *address, size_t bytes) {
    size_t covered = 0;
    for (struct block *block; covered < bytes; covered += block->bytes) {
        block = block_at(address + covered);
        if (!block || block->kind != VIRTUAL || block->start != address + covered) return INVALID_VALUE;
    }
    if (covered != bytes) return INVALID_VALUE;
    for (char *end = address + bytes; address < end;) {
        struct block *block = block_at(address);
        address += block->bytes;
        driver_unmap(block->start, block->bytes);
        simulated_release_physical(block->physical);
        remove_block(block);
    }
    return SUCCESS;
}
