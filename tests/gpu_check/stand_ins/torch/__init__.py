"""As much of PyTorch as the check's jobs use, on the simulated GPU. It computes nothing.

STAND_IN_FAULTS makes it misbehave, with any of these words:
  private  its matrix products go round the driver's exported functions
  slow     its kernels take half as long again under its own profiler
  crash    capturing a graph raises an error
  hang     compiling never ends
"""

import time
from types import SimpleNamespace

from . import cuda, driver, nn, optim, profiler
from .tensor import Tensor

__all__ = ["cuda", "nn", "optim", "profiler"]
__version__ = "stand-in"
version = SimpleNamespace(cuda="none")
backends = SimpleNamespace(cudnn=SimpleNamespace(version=lambda: None))


def manual_seed(seed):
    pass


def randn(shape):
    return Tensor(shape)


def randint(end, shape):
    return Tensor(shape)


def ones(length, device):
    tensor = Tensor((length,))
    tensor.address = driver.allocate(tensor.bytes)
    return tensor.apply(driver.FILL)


def compile(network, fullgraph, options):
    while "hang" in driver.FAULTS:
        time.sleep(1)
    return nn.Sequential(nn.Linear(), nn.Layer("triton_poi_fused_gelu_0"), nn.Linear())
