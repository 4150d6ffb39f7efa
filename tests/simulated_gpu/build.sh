#!/bin/sh
# Builds the simulated GPU into the folder $1. Further arguments go to the C compiler.
#
# To use it, put that folder on LD_LIBRARY_PATH, and point SIMULATED_GPU_DIR at any folder:
# processes that name the same one share the same two devices.
#
# `build.sh --cupti FOLDER` builds only FOLDER/cupti/libcupti.so.12, which few tests need. It lies
# apart so that the loader does not find it unless told to.
#
# `build.sh --torch FOLDER` builds only the libraries that PyTorch's CUDA wheel needs beside the driver.
set -eu
source=$(dirname "$0")
if [ "$1" = --torch ]; then
    shift
    exec sh "$source/toolkit/build.sh" "$@"
fi
only_cupti=false
if [ "$1" = --cupti ]; then
    only_cupti=true
    shift
fi
folder=$1
shift
mkdir -p "$folder"

library() {
    name=$1
    shift
    "${CC:-cc}" -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -D_GNU_SOURCE -shared -fPIC \
        -fvisibility=hidden -pthread "-Wl,-soname,$name" -o "$folder/$name" "$source/timeline.c" "$@" -ldl
}

if $only_cupti; then
    folder=$folder/cupti
    mkdir -p "$folder"
    printf '#include "%s"\n' "$source"/cupti/*.c | library libcupti.so.12 -x c - -x none "$@"
    exit
fi

# As one unit, since every test waits for this and the compiler is slow to start.
printf '#include "%s"\n' "$source"/cuda/*.c | library libcuda.so.1 "$source/cuda/exports.S" -x c - -x none "$@"
# Some clients try this name first, and must not find a real driver by it.
ln -sf libcuda.so.1 "$folder/libcuda.so"

printf '#include "%s"\n' "$source"/nvml*.c | library libnvidia-ml.so.1 -x c - -x none "$@"
