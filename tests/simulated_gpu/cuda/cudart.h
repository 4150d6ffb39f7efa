#pragma once

#include <stdint.h>

/* CUPTI's name for a call of the CUDA runtime, or NULL. */
const char *runtime_call_name(uint32_t id);
/* 0 for a call that is not traced. */
uint32_t runtime_call_id(const char *name);
