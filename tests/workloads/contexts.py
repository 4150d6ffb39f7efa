"""Makes, stacks and destroys contexts on both devices, and works in each."""

import time
from ctypes import byref, c_void_p

from harness import wait_for_test
from simple_cuda import MIB, cu, kernel, made_by, shape


def work():
    made_by(cu.MemAlloc_v2, 10 * MIB)
    cu.LaunchKernel(kernel(b"add"), *shape())


wait_for_test()
cu.Init(0)
if cu.raw.cuCtxCreate_v2(byref(c_void_p()), 0, 0):  # first
    raise SystemExit
work()
second = made_by(cu.CtxCreate_v4, None, 0, 1)
work()
cu.CtxPushCurrent_v2(made_by(cu.DevicePrimaryCtxRetain, 0))
work()
made_by(cu.CtxPopCurrent_v2)
work()
cu.CtxDestroy_v2(second)
work()
cu.DevicePrimaryCtxRelease_v2(0)
made_by(cu.CtxCreate_v3, None, 0, 0, 1)
work()
time.sleep(0.2)
