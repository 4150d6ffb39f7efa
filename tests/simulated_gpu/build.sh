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
#
# What it copies from real drivers:
# - The symbols, arguments and structs of contexts, modules, graphs, copies and each kind of memory.
#   An unloaded kernel's handle is reused at once. cuInit takes 300 ms, and a context 300 MiB.
# - A launch returns at once unless 1,000 are queued. An Async copy to pageable memory blocks until
#   the queue drains, and a pageable upload of over 64 KiB keeps its caller busy. Waits spin unless
#   the context asks to sleep. CUDA_LAUNCH_BLOCKING and CUDA_VISIBLE_DEVICES work.
# - NVML lags by up to two periods of 1/6 s, and credits one PID in each.
# It has no CUDA arrays and no private tables, so NVIDIA's own runtime cannot run on it.
#
# Variables, besides those in cuda/launches.c, nvml_faults.c and cupti/session.h:
# - SIMULATED_GPU_LOG: keeps truth.log (see cuda/truth.h).
# - SIMULATED_GPU_OVERLAP: streams run side by side, the default one too. Otherwise a device runs
#   its work in the order of launch.
# - SIMULATED_GPU_MIXED: card 0 is a small one for a display, which CUDA counts last.
# - SIMULATED_GPU_COMPUTE_MODE: NVML's number for the compute mode.
# - SIMULATED_DRIVER_VERSION: the version, which also picks the ioctls' layouts.
#
# Workloads can also call simulatedNextDuration, simulatedRuntimeCall and simulatedPrivateCall,
# which the real driver lacks.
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
