#!/bin/sh
# Builds stand-ins for the NVIDIA libraries that PyTorch's CUDA wheel links, into the folder $1.
# Further arguments go to the C compiler. It needs that wheel, which `cargo xtask setup` fetches.
#
# The stand-ins end the process rather than call a driver that is not the simulated one. All but
# NCCL are stripped, as NVIDIA's are. A function that they lack prints `simulated GPU: NAME is not
# simulated`, and fails. The card is slow (12 TFLOP/s, 300 GB/s, and 40 GB/s between ranks), so that
# a small model keeps it busy from a slow host. torch.cuda._sleep(n) lasts n nanoseconds.
#
# These run: training, AMP, fused optimizers, data loaders, streams, events, CUDA graphs, the
# allocator with its real figures and errors, torch.profiler and torch.compile. With limits:
# - DDP, FSDP and fully_shard run on two ranks, with no subgroups.
# - transformers' generate never ends by itself. Raise from a stopping criterion.
# - The cudaMallocAsync allocator has no statistics, and each free waits for the GPU.
# - Whatever depends on a kernel's result, such as nonzero, reads what was in that memory. Only
#   fills of up to 64 KiB are computed.
# - cuDNN's graphs are avoided, so a convolution in bfloat16 takes PyTorch's slow path.
# - cuDNN's RNNs, FFTs, solvers, sparse tensors and sharing tensors between processes fail.
# truth.log has no Python stack for the backward pass, and writing it takes the GIL after each call.
set -eu
source=$(dirname "$0")
folder=$1
shift
options=$*
mkdir -p "$folder"
environment=${GPUPROF_TOOLS:-$HOME/.cache/gpuprof}/torch-cuda
imports=$(nm --dynamic --undefined-only "$environment"/lib/python3.12/site-packages/torch/lib/lib*.so)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# library SONAME IMPORTS FAILURE [SOURCE]...
# Each of the wheel's imports that matches IMPORTS, and that no source defines, says so and returns FAILURE.
library() {
    name=$1
    wanted=$(echo "$imports" | sed -En "s/^ *U ($2)$/\1/p" | sort -u)
    {
        echo "#define FAILURE $3"
        echo '#include "missing.h"'
        echo "$wanted" | sed 's/@.*//; s/..*/MISSING(&)/'
    } > "$work/missing.c"
    echo "$(echo "$wanted" | sed -n '1s/.*@//p') { global: *; };" > "$work/versions"
    shift 3
    # As one unit, since the compiler is slow to start. With no sibling calls, so that each frame stays.
    for file; do echo "#include \"$file\""; done |
        "${CC:-cc}" -std=gnu11 -O1 -Wall -Wextra -Wno-unused-parameter -D_GNU_SOURCE -shared -fPIC \
            -fvisibility=hidden -fno-optimize-sibling-calls -pthread $strip $options \
            -I . -I "$source" -isystem "$environment/cuda/nvidia/cu13/include" \
            "-Wl,-soname,$name,--version-script,$work/versions" -o "$folder/$name" \
            -x c - "$work/missing.c" -ldl
}

# NVIDIA strips all of these but NCCL.
strip=
library libnccl.so.2 'nccl[^@]*' 5 ../timeline.c driver.c nccl.c
strip=-s
library libcudart.so.13 '.*@libcudart.so.13' 801 driver.c "$source"/cudart/*.c
library libcublas.so.13 '.*@libcublas.so.13' 15 driver.c products.c cublas.c
library libcublasLt.so.13 '.*@libcublasLt.so.13' 15 driver.c products.c cublaslt.c
library libcudnn.so.9 '.*@libcudnn.so.9' 3000 driver.c cudnn.c
library libnvrtc.so.13 '.*@libnvrtc.so.13' 11 nvrtc.c
library libcupti.so.13 '.*@libcupti.so.13' 27 ../timeline.c "$source"/../cupti/*.c
for name in libcufft.so.12 libcusolver.so.12 libcusparse.so.12; do
    library $name ".*@$name" 1
done
library libcusparseLt.so.0 'cusparseLt[^@]*' 1
library libcufile.so.0 'cuFile[^@]*' -1
library libnvshmem_host.so.3 '.*@NVSHMEM' 1
