/* For the functions that PyTorch imports and no stand-in has. build.sh defines FAILURE. */
#pragma once

#include <stdio.h>

__attribute__((noinline, unused)) static int complain(const char *name) {
    fprintf(stderr, "simulated GPU: %s is not simulated\n", name);
    return FAILURE;
}

#define MISSING(name) \
    __attribute__((weak, visibility("default"))) int name(void) { return complain(#name); }
