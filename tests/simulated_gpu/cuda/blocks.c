/* Every range of addresses that the driver knows, in order. */

#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "cards.h"
#include "memory.h"

static struct block **blocks;
static size_t block_count;

/* How many blocks start at or below `address`. */
static size_t blocks_up_to(const char *address) {
    size_t low = 0, high = block_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (blocks[middle]->start <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

struct block *add_block(struct block block) {
    size_t index = blocks_up_to(block.start);
    blocks = reallocarray(blocks, block_count + 1, sizeof *blocks);
    memmove(blocks + index + 1, blocks + index, (block_count++ - index) * sizeof *blocks);
    blocks[index] = malloc(sizeof block);
    *blocks[index] = block;
    return blocks[index];
}

void remove_block(struct block *block) {
    size_t next = blocks_up_to(block->start);
    memmove(blocks + next - 1, blocks + next, (block_count-- - next) * sizeof *blocks);
    free(block);
}

struct block *block_at(const void *address) {
    size_t next = blocks_up_to(address);
    struct block *block = next ? blocks[next - 1] : NULL;
    return block && (size_t)((const char *)address - block->start) < block->bytes ? block : NULL;
}

/* Whether a kernel could reach all of it. Only virtual memory may run on from one block into the next. */
bool is_on_device(const void *start, size_t bytes) {
    const struct block *block = block_at(start);
    if (!block) return bytes == 0;
    size_t room = block->start + block->bytes - (const char *)start;
    return bytes <= room || (block->kind == VIRTUAL && is_on_device(block->start + block->bytes, bytes - room));
}

void free_blocks_of(const struct local_context *context) {
    for (size_t index = block_count; index--;)
        if (blocks[index]->context == context) free_block(blocks[index]);
}

int simulated_address_range(void **start, size_t *bytes, const void *address) {
    const struct block *block = block_at(address);
    if (!block) return NOT_FOUND;
    if (start) *start = block->start;
    if (bytes) *bytes = block->bytes;
    return SUCCESS;
}

int simulated_pinned_on_device(void **on_device, void *address) {
    *on_device = address;
    return is_pinned(block_at(address)) ? SUCCESS : INVALID_VALUE;
}

int simulated_pointer_attribute(void *value, int attribute, void *address) {
    enum { MEMORY_TYPE = 2, DEVICE_POINTER = 3, ORDINAL = 9 };
    const struct block *block = block_at(address);
    if (!block) return INVALID_VALUE;
    if (attribute == MEMORY_TYPE) *(int *)value = is_pinned(block) ? 1 : 2;
    else if (attribute == DEVICE_POINTER) *(void **)value = address;
    else if (attribute == ORDINAL) *(int *)value = ordinal_of(block->card);
    else return NOT_SUPPORTED;
    return SUCCESS;
}
