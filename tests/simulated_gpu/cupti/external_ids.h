/* The ids that a client pushes on a thread, as PyTorch does for each operator. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Of CUpti_ExternalCorrelationKind. */
enum { EXTERNAL_KINDS = 6 };

/* This thread's innermost id of that kind, if it has one. */
bool find_external_id(uint32_t kind, uint64_t *id);
