"""Calls the simulated driver as the CUDA runtime and its libraries call the real one."""

import ctypes
import functools
import os
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

FAULTS = os.environ.get("STAND_IN_FAULTS", "").split()

FILL = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_"  # noqa: E501
ADD = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_"  # noqa: E501
REDUCE = "_ZN12_GLOBAL__N_16reduceEl"
GEMM, CONVOLUTION = "sm90_xmma_gemm_f32f32", "sm90_xmma_fprop_implicit_gemm"
MICROSECONDS = {GEMM: 400, CONVOLUTION: 700}

cu = ctypes.CDLL("libcuda.so.1")
this_thread = threading.local()
stream = None
is_profiled = False


def check(status):
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")


def made_by(function, *arguments):
    handle = c_void_p()
    check(function(byref(handle), *arguments))
    return handle


def start():
    if not hasattr(this_thread, "context"):
        check(cu.cuInit(0))
        this_thread.context = made_by(cu.cuDevicePrimaryCtxRetain, 0)
        check(cu.cuCtxSetCurrent(this_thread.context))


def through_runtime(name, function, *arguments):
    start()
    check(cu.simulatedRuntimeCall(name.encode(), function, *arguments))


def allocate(size, allocator=cu.cuMemAlloc_v2):
    start()
    return made_by(allocator, c_size_t(size))


@functools.lru_cache(maxsize=None)
def look_up(name):
    start()
    return made_by(cu.cuModuleGetFunction, made_by(cu.cuModuleLoadData, b""), name.encode())


def launch(name):
    start()
    arguments = (look_up(name), 1, 1, 1, 1, 1, 1, 0, stream, None, None)
    nanoseconds = 1500 if is_profiled and "slow" in FAULTS else 1000
    cu.simulatedNextDuration(c_uint64(MICROSECONDS.get(name, 50) * nanoseconds))
    if name == CONVOLUTION:
        # With no stubs here, this is all that names a kernel after a late attach.
        made_by(cu.cuFuncGetName, look_up(name))
    if name == GEMM and "private" in FAULTS:
        check(cu.simulatedPrivateCall(b"cuLaunchKernel", *arguments))
    elif name.startswith("_Z"):
        through_runtime("cudaLaunchKernel", cu.cuLaunchKernel, *arguments)
    else:
        check(cu.cuLaunchKernel(*arguments))


def copy(function, to, source, size):
    through_runtime("cudaMemcpyAsync", function, to, source, c_size_t(size), stream)
