#!/bin/sh
# Builds the simulated GPU into the folder $1. Further arguments go to the C compiler.
#
# To use it, put that folder on LD_LIBRARY_PATH, and point SIMULATED_GPU_DIR at any folder:
# processes that name the same one share the same two devices.
set -eu
source=$(dirname "$0")
folder=$1
shift
mkdir -p "$folder"

library() {
    name=$1
    shift
    "${CC:-cc}" -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -D_GNU_SOURCE -shared -fPIC \
        -fvisibility=hidden -pthread "-Wl,-soname,$name" -o "$folder/$name" "$source/timeline.c" "$@" -ldl
}

library libcuda.so.1 "$source/cuda.c" "$source/entry.S" "$source/kernel_driver.c" "$source/truth.c" "$@"
library libnvidia-ml.so.1 "$source/nvml.c" "$@"
