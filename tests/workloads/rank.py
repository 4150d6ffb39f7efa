"""Works on cuda:1, and one line touches cuda:0. With `late`, all that comes before the attach."""

import sys
import time
from ctypes import addressof, c_uint, c_void_p

from harness import wait_for_test
from simple_cuda import MIB, cu, kernel, made_by, shape, start

is_late = sys.argv[1:] == ["late"]
if not is_late:
    wait_for_test()
own, spin = start(1), kernel(b"spin")  # own
start(0), made_by(cu.MemAlloc_v2, 20 * MIB), cu.CtxSetCurrent(own)  # stray
if is_late:
    wait_for_test()

made_by(cu.MemAlloc_v2, 50 * MIB)  # weights
length = c_uint(5000)
for _ in range(300):
    cu.LaunchKernel(spin, *shape()[:-2], (c_void_p * 1)(addressof(length)), None)  # launches
cu.CtxSynchronize()
time.sleep(0.2)
