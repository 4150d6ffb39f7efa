import contextlib
import ctypes
from ctypes import byref, c_uint64, c_void_p

from . import driver
from .driver import check, cu, made_by


def get_device_name(index):
    driver.start()
    name = ctypes.create_string_buffer(96)
    check(cu.cuDeviceGetName(name, len(name), index))
    return name.value.decode()


def synchronize():
    driver.through_runtime("cudaDeviceSynchronize", cu.cuCtxSynchronize)


class Stream:
    def __init__(self):
        self.handle = made_by(cu.cuStreamCreate, 1)

    def wait_stream(self, other):
        synchronize()


current_stream = Stream


@contextlib.contextmanager
def stream(chosen):
    earlier, driver.stream = driver.stream, chosen.handle
    yield
    driver.stream = earlier


class CUDAGraph:
    def replay(self):
        driver.through_runtime("cudaGraphLaunch", cu.cuGraphLaunch, self.handle, driver.stream)


@contextlib.contextmanager
def graph(into):
    if "crash" in driver.FAULTS:
        raise RuntimeError("the capture was told to fail")
    captured = c_void_p()
    with stream(Stream()):
        check(cu.cuStreamBeginCapture_v2(driver.stream, 0))
        yield
        check(cu.cuStreamEndCapture(driver.stream, byref(captured)))
    into.handle = made_by(cu.cuGraphInstantiateWithFlags, captured, c_uint64(0))
