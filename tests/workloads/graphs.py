"""Captures 100 launches, on three streams, and replays them 1,000 times."""

import time
from ctypes import byref, c_void_p

from harness import wait_for_test
from simple_cuda import config, cu, kernel, made_by, shape, start

start()
stream, side, outside = (made_by(cu.StreamCreate, 1) for _ in range(3))
event, graph, add = made_by(cu.EventCreate, 0), c_void_p(), kernel(b"add")
memory = made_by(cu.MemAlloc_v2, 64)
wait_for_test()
# Until a reading has shown the GPU idle, its load may be from before the attach.
time.sleep(0.2)

cu.StreamBeginCapture_v2(stream, 0)
cu.EventRecord(event, stream)
cu.StreamWaitEvent(side, event, 0)
for _ in range(50):
    cu.LaunchKernel(add, *shape(stream=stream))
    cu.LaunchKernelEx(config((1, 1, 1), (1, 1, 1), side), add, None, None)
cu.MemcpyDtoDAsync_v2(memory, memory, 32, stream)
cu.MemsetD8Async(memory, 0, 32, side)
cu.LaunchKernel(add, *shape(stream=outside))  # beside
cu.EventRecord(event, side)
cu.StreamWaitEvent(stream, event, 0)
cu.StreamEndCapture(stream, byref(graph))

cu.StreamBeginCapture_v2_ptsz(None, 0)
cu.LaunchKernel_ptsz(add, *shape())
cu.StreamEndCapture_ptsz(None, byref(c_void_p()))

replayable = made_by(cu.GraphInstantiateWithFlags, graph, 0)
for _ in range(1000):
    cu.GraphLaunch(replayable, stream)  # replays
cu.StreamSynchronize(stream)
cu.LaunchKernel(add, *shape(stream=side))  # after
