"""Has torch.profiler write a trace of a small model on the CPU."""

import sys
import time

import torch
from torch.profiler import ProfilerActivity, profile, record_function


def step(model):  # step
    with record_function("load"):
        time.sleep(0.2)
    model(torch.ones(8, 8)).sum().backward()


model = torch.nn.Linear(8, 8)
with profile(activities=[ProfilerActivity.CPU], with_stack=True) as profiler:
    step(model)
profiler.export_chrome_trace(sys.argv[1])
