"""Trains with many short kernels, and evaluates with one long one. Each ends by reading a value."""

import time

import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.ones(2048, 1024, device="cuda")
gallery = torch.ones(4096, 4096, device="cuda")


def train() -> float:
    loss = model(batch).sum()  # forward
    loss.backward()  # backward
    optimizer.step()  # update
    optimizer.zero_grad()
    return loss.item()


def evaluate() -> float:
    scores = gallery @ gallery  # product
    for _ in range(50):
        batch[0].add_(1)  # many launches
    return scores[0, 0].item()


train()
evaluate()
print("ready", flush=True)
end = time.monotonic() + 5
while time.monotonic() < end:
    train()
    evaluate()
