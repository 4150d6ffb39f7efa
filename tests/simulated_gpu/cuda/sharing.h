/* What this process holds on each card, where other processes and NVML can see it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes memory on a card if it has room, or gives it back. NVML lists a process while it has any. */
bool take_memory(unsigned card, uint64_t bytes);
void return_memory(unsigned card, uint64_t bytes);
uint64_t free_bytes(unsigned card);

/* Takes a new context's memory, if the compute mode allows one. Returns a CUresult. */
int admit_context(unsigned card, uint64_t bytes);

/* This process's index in `timeline->contexts`, while it has memory on the card. */
uint32_t place_on(unsigned card);
