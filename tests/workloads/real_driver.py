"""Calls NVIDIA's own libcuda. It must never call cuInit, which would try to make device files."""

import collections
import ctypes

from harness import say

driver = ctypes.CDLL("libcuda.so.1")
NOTHING = (None,) * 11
WAITS = ["cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemcpyDtoH_v2"]
results = collections.Counter()

for _ in range(20_000):
    results["cuLaunchKernel", driver.cuLaunchKernel(*NOTHING)] += 1  # often
for _ in range(7):
    results["cuLaunchKernel", driver.cuLaunchKernel_ptsz(*NOTHING)] += 1  # seldom
for name in ["cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch"]:
    results[name, getattr(driver, name)(*NOTHING)] += 1  # other launches
for name in WAITS * 9:
    results[name, getattr(driver, name)(*NOTHING)] += 1  # waits
for name in ["cuMemcpyAsync", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoDAsync_v2_ptsz"]:
    results[name, getattr(driver, name)(*NOTHING)] += 1

for (name, status), count in sorted(results.items()):
    say("result", name, status, count)
