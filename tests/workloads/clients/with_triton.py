"""Adds two vectors with a Triton kernel, with cuda-bindings in place of PyTorch for the memory."""

import os

import triton
import triton.language as tl
from cuda.bindings import driver
from scene import DRIVER, wait_for_test

os.environ.update(
    TRITON_DEFAULT_BACKEND="nvidia",
    TRITON_DEFAULT_FP_FUSION="1",
    TRITON_HOME=os.getcwd(),
    TRITON_LIBCUDA_PATH=DRIVER,
)


class Vector:
    """As much of a tensor as Triton asks for."""

    dtype = tl.float32

    def __init__(self, length):
        status, self.address = driver.cuMemAlloc(4 * length)
        if status != 0:
            raise RuntimeError(status)

    def data_ptr(self):
        return int(self.address)


@triton.jit
def add_blocks(left, right, total, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + offsets, tl.load(left + offsets) + tl.load(right + offsets))


def main():
    wait_for_test()
    triton.runtime.driver.active.set_current_device(0)
    left, right, total = Vector(4096), Vector(4096), Vector(4096)
    for _ in range(100):
        add_blocks[(4,)](left, right, total, BLOCK=1024)  # launches
    driver.cuCtxSynchronize()


main()
