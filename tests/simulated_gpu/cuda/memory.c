/* Allocating and freeing memory that comes with its own address. */

#include "memory.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "../devices.h"
#include "calls.h"
#include "kernel_driver.h"
#include "queue.h"
#include "sharing.h"
#include "truth.h"

enum { PITCH_STEP = 512 };

void *map_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

int log_allocation(struct block *block, int status) {
    static const char *const kinds[] = {"plain", "pitched", "managed", "pooled", "virtual", "pinned", "pinned"};
    static uint64_t ids_given;
    block->id = ++ids_given;
    log_call("allocate", 0);
    log_keys("bytes=%zu memory=%s gpu=%u id=%" PRIu64, block->bytes, kinds[block->kind], block->card, block->id);
    if (status) log_keys("status=%d", status);
    return status;
}

void log_free(const struct block *block) {
    log_call("free", 0);
    log_keys("id=%" PRIu64 " bytes=%zu", block->id, block->bytes);
}

/* Takes what the block needs from the card and the kernel's driver. Returns whether there was room. */
static bool back_block(const struct block *block) {
    switch (block->kind) {
    case MANAGED: driver_reserve(block->start, block->bytes); return true;
    case PINNED:
    case REGISTERED: driver_pin(block->start, block->bytes); return true;
    case POOLED: return take_from_pool(block->pool, block->bytes);
    default: break;
    }
    bool has_room = take_memory(block->card, block->bytes);
    driver_allocate(block->bytes, has_room ? RM_OK : RM_NO_MEMORY);
    if (has_room) driver_map(block->start, block->bytes);
    return has_room;
}

static void unback_block(const struct block *block) {
    switch (block->kind) {
    case MANAGED: driver_unmap(block->start, block->bytes); break;
    case PINNED:
    case REGISTERED: driver_free(); break;
    case POOLED: return_to_pool(block->pool, block->bytes); break;
    default:
        driver_unmap(block->start, block->bytes);
        driver_free();
        return_memory(block->card, block->bytes);
    }
}

int allocate_block(void **address, struct block block) {
    if (block.bytes == 0) return log_allocation(&block, INVALID_VALUE);
    if (block.kind != REGISTERED && !(block.start = map_pages(block.bytes))) {
        driver_allocate(block.bytes, RM_NO_MEMORY);
        return log_allocation(&block, OUT_OF_MEMORY);
    }
    if (!back_block(&block)) {
        munmap(block.start, block.bytes);
        return log_allocation(&block, OUT_OF_MEMORY);
    }
    log_allocation(&block, SUCCESS);
    *address = add_block(block)->start;
    return SUCCESS;
}

void free_block(struct block *block) {
    if (block->kind != GLOBAL) {
        unback_block(block);
        log_free(block);
    }
    if (block->kind != REGISTERED) munmap(block->start, block->bytes);
    remove_block(block);
}

static struct block in_context(enum memory_kind kind, void *start, size_t bytes) {
    return (struct block){.start = start, .bytes = bytes, .kind = kind, .card = current->card, .context = current};
}

static int allocate_here(void **address, enum memory_kind kind, size_t bytes) {
    TRY(check_context());
    return allocate_block(address, in_context(kind, NULL, bytes));
}

int simulated_allocate(void **address, size_t bytes) { return allocate_here(address, PLAIN, bytes); }

int simulated_allocate_managed(void **address, size_t bytes) { return allocate_here(address, MANAGED, bytes); }

int simulated_allocate_pinned(void **address, size_t bytes) { return allocate_here(address, PINNED, bytes); }

int simulated_allocate_pitched(void **address, size_t *pitch, size_t width, size_t height) {
    TRY(check_context());
    *pitch = round_up(width, PITCH_STEP);
    return allocate_here(address, PITCHED, *pitch * height);
}

int simulated_pin(void *address, size_t bytes) {
    TRY(check_context());
    struct block block = in_context(REGISTERED, address, bytes);
    if (block_at(address)) return log_allocation(&block, HOST_MEMORY_ALREADY_REGISTERED);
    return allocate_block(&address, block);
}

/* Frees the block that starts at `address`, if it is of a kind from `first` to `last`. */
static int free_at(void *address, enum memory_kind first, enum memory_kind last, int otherwise) {
    TRY(check_context());
    struct block *block = block_at(address);
    if (!block || block->start != address || block->kind < first || block->kind > last) return otherwise;
    free_block(block);
    return SUCCESS;
}

/* Queued kernels may still use the memory, so this waits for them. */
int simulated_free(void *address) {
    if (address && check_context() == SUCCESS) drain(current);
    return free_at(address, PLAIN, POOLED, address ? INVALID_VALUE : SUCCESS);
}

int simulated_free_pinned(void *address) { return free_at(address, PINNED, PINNED, INVALID_VALUE); }

int simulated_unpin(void *address) { return free_at(address, REGISTERED, REGISTERED, HOST_MEMORY_NOT_REGISTERED); }

int simulated_memory_info(size_t *left, size_t *total) {
    TRY(check_context());
    *left = free_bytes(current->card);
    *total = card_bytes(current->card);
    return SUCCESS;
}
