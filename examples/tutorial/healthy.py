"""A job with nothing to find: pinned batches, long kernels, and a rare look at the loss.

With --forever it runs until it is killed.
"""

import itertools
import sys

from lesson import minigpu

gpu = minigpu.Gpu()
batch = minigpu.HostBuffer(8 * minigpu.MIB, pinned=True)
inputs, loss = gpu.empty(batch.size), gpu.empty(4)
for step in itertools.count(1) if "--forever" in sys.argv else range(1, 101):
    inputs.copy_from(batch)
    gpu.compute(microseconds=1000, kernels=20)
    if step % 25 == 0:
        loss.item()
