"""Loops that wait for the GPU, or only seem to. The arguments name the functions to run."""

import os
import sys
from collections.abc import Callable

import torch
from torch import nn

sys.path.append(os.path.join(os.path.dirname(__file__), ".."))
from harness import say, wait_for_test

WIDTH = 1024
model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(4))).cuda()
inputs = torch.zeros(1024, WIDTH, device="cuda")


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def replays() -> None:
    """A replay takes the GPU under a millisecond."""
    for _ in range(2500):
        forward.replay()


def replays_for_ever() -> None:
    for _ in range(1500):
        forward.replay()
    say("full")
    while True:
        forward.replay()


def trains() -> None:
    # Large enough to keep the queue full on a slow host too.
    batch = torch.zeros(6144, WIDTH, device="cuda")
    for _ in range(250):
        model(batch).sum().backward()


def launches_slowly() -> None:
    os.environ["SIMULATED_LAUNCH_MICROSECONDS"] = "300"
    for _ in range(20):
        inputs.sum().item()
        for _ in range(50):
            inputs.add_(1)
    del os.environ["SIMULATED_LAUNCH_MICROSECONDS"]


def uploads() -> None:
    batch = torch.ones(8 * 1024, WIDTH)
    for _ in range(200):
        on_gpu = batch.cuda()  # uploads
        for _ in range(10):
            on_gpu[:8].relu_()
        torch.cuda.synchronize()


def feeds_graph(copies: int = 1, steps: int = 1500) -> None:
    batch = torch.zeros(1024, WIDTH).pin_memory()
    for _ in range(steps):
        for _ in range(copies):
            inputs.copy_(batch, non_blocking=True)  # feeds
        forward.replay()


def overfeeds_graph() -> None:
    feeds_graph(copies=20, steps=250)


with torch.no_grad():
    model(inputs)
    forward = captured(lambda: model(inputs))
model(inputs).sum().backward()
wait_for_test()
for name in sys.argv[1:]:
    torch.cuda.synchronize()
    globals()[name]()
torch.cuda.synchronize()
