import ctypes
import functools
import math

from . import driver
from .driver import cu

# In the place of a caching allocator, like tensors share one block.
block_of = functools.lru_cache(maxsize=None)(driver.allocate)


class Tensor:
    """`history` has the kernels that made it, which its backward pass runs again."""

    def __init__(self, shape, address=None, history=()):
        self.shape, self.address, self.history = shape, address, history
        self.bytes = 4 * math.prod(shape)

    def apply(self, kernel):
        driver.launch(kernel)
        return Tensor(self.shape, self.address, (*self.history, kernel))

    def pin_memory(self):
        return Tensor(self.shape, driver.allocate(self.bytes, cu.cuMemAllocHost_v2))

    def to(self, device, non_blocking=False):
        source = self.address or ctypes.create_string_buffer(self.bytes)
        driver.copy(cu.cuMemcpyHtoDAsync_v2, block_of(self.bytes), source, self.bytes)
        return Tensor(self.shape, block_of(self.bytes))

    def item(self):
        driver.copy(cu.cuMemcpyDtoHAsync_v2, ctypes.create_string_buffer(4), self.address, 4)

    def detach(self):
        return Tensor(self.shape, self.address)

    def add_(self, number):
        return self.apply(driver.ADD)

    mul_ = add_

    def backward(self):
        for kernel in reversed(self.history):
            driver.launch(kernel)
