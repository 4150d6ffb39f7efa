"""Compiles a kernel with NVRTC and runs it through cuda-bindings' driver API."""

import numpy as np
from cuda.bindings import driver, nvrtc
from scene import wait_for_test

SOURCE = b"""
template <typename T>
__global__ void scale(T *values, T factor) {
    values[blockIdx.x * blockDim.x + threadIdx.x] *= factor;
}
"""


def check(result):
    status, *values = result
    if status != 0:
        raise RuntimeError(status)
    return values[0] if values else None


def compile_kernel(expression):
    program = check(nvrtc.nvrtcCreateProgram(SOURCE, b"scale.cu", 0, [], []))
    check(nvrtc.nvrtcAddNameExpression(program, expression))
    check(nvrtc.nvrtcCompileProgram(program, 0, []))
    ptx = b" " * check(nvrtc.nvrtcGetPTXSize(program))
    check(nvrtc.nvrtcGetPTX(program, ptx))
    return ptx, check(nvrtc.nvrtcGetLoweredName(program, expression))


def main():
    ptx, name = compile_kernel(b"scale<float>")
    wait_for_test()
    check(driver.cuInit(0))
    device = check(driver.cuDeviceGet(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
    kernel = check(driver.cuModuleGetFunction(check(driver.cuModuleLoadData(ptx)), name))
    stream = check(driver.cuStreamCreate(0))

    values = np.ones(4096, np.float32)
    on_gpu = check(driver.cuMemAlloc(values.nbytes))
    check(driver.cuMemcpyHtoDAsync(on_gpu, values, values.nbytes, stream))
    arguments = [np.array([int(on_gpu)], np.uint64), np.array([2], np.float32)]
    pointers = np.array([argument.ctypes.data for argument in arguments], np.uint64)
    config = (16, 1, 1, 256, 1, 1, 0, stream)
    for _ in range(100):
        check(driver.cuLaunchKernel(kernel, *config, pointers.ctypes.data, 0))  # launches
    check(driver.cuMemcpyDtoH(values, on_gpu, values.nbytes))
    check(driver.cuMemFree(on_gpu))


main()
