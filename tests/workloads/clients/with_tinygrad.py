"""Trains one linear layer with tinygrad for two seconds: with_tinygrad.py [worker]."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from scene import DRIVER, WHEELS, wait_for_test

# tinygrad reads these as it is imported.
os.environ.update(
    DEV="CUDA",
    CUDA_PATH=f"{DRIVER}/libcuda.so.1",
    NVRTC_PATH=f"{WHEELS}/cuda_nvrtc/lib/libnvrtc.so.12",
    PARALLEL="0",  # Or it starts a compiling process for each core.
    XDG_CACHE_HOME=os.getcwd(),
)
# A step takes Python far longer than a few of the default kernels would take the GPU.
os.environ.setdefault("SIMULATED_KERNEL_MICROSECONDS", "3000")

from tinygrad import Context, Tensor, nn  # noqa: E402


def step(layer, optimizer, inputs, targets):
    optimizer.zero_grad()
    loss = (layer(inputs) - targets).square().mean().backward()
    loss.realize(*optimizer.schedule_step())  # launches
    return loss.item()


def train():
    layer = nn.Linear(1024, 1024)
    optimizer = nn.optim.SGD(nn.state.get_parameters(layer), lr=0.01)
    inputs, targets = Tensor.ones(256, 1024).contiguous(), Tensor.zeros(256, 1024).contiguous()
    with Context(TRAINING=1):
        # The first steps compile the kernels.
        for _ in range(2):
            step(layer, optimizer, inputs, targets)
        end = time.monotonic() + 2
        while time.monotonic() < end:
            step(layer, optimizer, inputs, targets)


wait_for_test()
if sys.argv[1:] == ["worker"]:
    with ThreadPoolExecutor(thread_name_prefix="trainer") as pool:
        pool.submit(train).result()
else:
    train()
