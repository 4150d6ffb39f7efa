"""Trains a small Transformer on the CPU, with one thread."""

from __future__ import annotations

import time

import torch  # type: ignore[import-not-found]
from serving import serve
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=128, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=2)
# The weights must stay put, or the steps would not stay alike.
optimizer = torch.optim.Adam(model.parameters(), lr=0)
inputs, labels = torch.rand(4, 16, 64), torch.rand(4, 16, 64)


def hot_spot() -> None:
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), labels).backward()
    optimizer.step()


def block() -> dict[str, float]:
    start = time.monotonic()
    hot_spot()
    return {"seconds": time.monotonic() - start, "units": 1}


for _ in range(10):
    block()
serve(block)
