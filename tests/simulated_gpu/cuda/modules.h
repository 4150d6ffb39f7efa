#pragma once

#include "contexts.h"

/* The name that a CUfunction or a CUkernel was looked up by, or NULL if it is not a live one. */
const char *name_of(const void *handle);

void unload_modules_of(const struct local_context *context);
