"""Trains for ever, keeps 48 MiB in each of its first steps, and says how long steps take."""

import itertools
import os
import sys
import time

import torch

sys.path.append(os.path.join(os.path.dirname(__file__), ".."))
from harness import say, wait_for_test

model = torch.nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.zeros(64, 64, device="cuda")


def step() -> None:
    model(inputs).sum().backward()
    optimizer.step()
    time.sleep(0.2)


def train() -> None:
    kept = []
    for number in itertools.count():
        start = time.monotonic()
        if number < 4:
            kept.append(torch.empty(48 << 20, dtype=torch.uint8, device="cuda"))  # keeps
        step()
        say("step", time.monotonic() - start)


step()
wait_for_test()
train()
