"""Runs torch.profiler twice, with kernels queued or as its first use of CUDA."""

import ctypes
import json
import sys
import threading

import torch
from torch.profiler import ProfilerActivity, profile


def work(nanoseconds: int) -> None:
    for _ in range(50):
        torch.cuda._sleep(nanoseconds)


if sys.argv[1] == "queued":
    work(2_000_000)
    torch.cuda.synchronize()
    work(3_000_000)
for _ in range(2):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        work(1_000_000)
        torch.cuda.synchronize()
    profiler.export_chrome_trace("trace.json")
    with open("trace.json") as file:
        events = json.load(file)["traceEvents"]
    kernels = [
        event for event in events if event.get("cat") == "kernel" and 900 < event["dur"] < 1100
    ]
    threads = {abs(event["tid"]) for event in events if event.get("cat") == "cuda_runtime"}
    # That is how CUPTI names a thread unless it is told otherwise.
    print(len(kernels), threads == {abs(ctypes.c_int32(threading.get_ident()).value)})
print("done")
