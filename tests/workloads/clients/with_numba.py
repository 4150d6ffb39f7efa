"""Adds two vectors with a numba-cuda kernel."""

import numpy as np
from numba import cuda
from scene import wait_for_test


@cuda.jit
def add_vectors(left, right, total):
    index = cuda.grid(1)
    if index < total.size:
        total[index] = left[index] + right[index]


def main():
    wait_for_test()
    left = cuda.to_device(np.ones(4096, np.float32))
    right = cuda.to_device(np.ones(4096, np.float32))
    total = cuda.device_array_like(left)
    for _ in range(100):
        add_vectors[128, 32](left, right, total)  # launches
    total.copy_to_host()


main()
