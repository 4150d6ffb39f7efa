/* The ioctls that the real libcuda makes, with their real numbers and layouts, in smaller amounts.
 * They go to plain files that bear the device files' names. */
#pragma once

#include <stdint.h>

void driver_start(void);
void driver_make_context(int device);
void driver_allocate(uint64_t address, uint64_t bytes);
void driver_free(uint64_t address, uint64_t bytes);
