/* The cards as this process sees them. An ordinal is CUDA's number for a card, and its CUdevice. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../timeline.h"

/* NULL until cuInit succeeds. */
extern struct timeline *timeline;

void sleep_for(uint64_t nanoseconds);

int check_ordinal(unsigned ordinal);
unsigned card_of(unsigned ordinal);
/* Hidden cards are numbered after the visible ones. */
unsigned ordinal_of(unsigned card);

/* The start of a CUmemAllocationProp, and of a CUmemPoolProps. */
struct placement {
    unsigned allocation_type, handle_types, location_type, ordinal;
};

/* Fails unless it names a visible card. */
int check_placement(const struct placement *placement);
