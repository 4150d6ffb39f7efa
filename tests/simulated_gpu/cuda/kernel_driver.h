/* The ioctls that the real libcuda makes, with their real numbers and layouts, in smaller amounts.
 * They go to plain files that bear the device files' names. Those write nothing back, so each
 * struct holds its status before the call. */
#pragma once

#include <stdint.h>

enum { RM_OK = 0, RM_NO_MEMORY = 0x51, RM_UNSUPPORTED = 0x56, RM_IN_USE = 0x63 };

void driver_start(void);
void driver_add_card(unsigned card);

void driver_make_context(unsigned card);
void driver_refuse_context(void);
void driver_destroy_context(unsigned card);

/* Video memory, pinned user pages, and the release of either. */
void driver_allocate(uint64_t bytes, uint32_t status);
void driver_pin(void *address, uint64_t bytes);
void driver_free(void);

/* Video memory again, by the older request. */
void driver_grow_heap(uint64_t bytes);
void driver_shrink_heap(void);

/* Addresses on the GPU: a bare range, a range with memory behind it, and the end of either. */
void driver_reserve(void *address, uint64_t bytes);
void driver_map(void *address, uint64_t bytes);
void driver_unmap(void *address, uint64_t bytes);
