"""Takes GPU memory in every way, some of it before the attach."""

import contextlib
import fcntl
import termios
import time
from ctypes import byref

from harness import wait_for_test
from simple_cuda import MIB, cu, made_by, on_device, size, start

start()
early, early_and_freed = made_by(cu.MemAlloc_v2, 100 * MIB), made_by(cu.MemAlloc_v2, 7 * MIB)
wait_for_test()

cu.MemFree_v2(early_and_freed)
for _ in range(20):
    cu.MemFree_v2(made_by(cu.MemAlloc_v2, 50 * MIB))  # passing
weights = made_by(cu.MemAlloc_v2, size(5000 * MIB))  # weights
pitch = size(0)
made_by(cu.MemAllocPitch_v2, byref(pitch), 1000, 2048, 4)  # pitched
made_by(cu.MemAllocManaged, 30 * MIB, 1)  # managed
for _ in range(5):
    pooled = made_by(cu.MemAllocAsync, 10 * MIB, None)  # pooled
pinned = made_by(cu.MemAllocHost_v2, 9 * MIB)

addresses = made_by(cu.MemAddressReserve, size(64 * MIB), 0, None, 0)
physical = made_by(cu.MemCreate, 64 * MIB, on_device(0), 0)  # virtual
cu.MemMap(addresses, 64 * MIB, 0, physical, 0)
cu.MemRelease(physical)
made_by(cu.raw.cuMemAlloc_v2, size(20 << 30))  # too much
# Released but mapped, the virtual memory must still count at this peak.
last = made_by(cu.MemAlloc_v2, 2 * MIB)  # last
time.sleep(1.3)

cu.MemUnmap(addresses, 64 * MIB)
cu.MemFree_v2(weights)
cu.MemFreeAsync(pooled, None)
cu.MemFreeHost(pinned)
with open("nvidiactl", "rb", 0) as control, contextlib.suppress(OSError):
    fcntl.ioctl(control, termios.FIONREAD, 0)
