"""Trains a Transformer with PyPI's CUDA build of PyTorch, on batches of the size that is given."""

from __future__ import annotations

import sys
import time

import torch  # type: ignore[import-not-found]
from serving import serve
from torch import nn

STEPS = 4

layer = nn.TransformerEncoderLayer(512, nhead=8, dim_feedforward=2048, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=4).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
inputs = torch.rand(int(sys.argv[1]), 32, 512, device="cuda")


def hot_spot() -> None:
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), inputs).backward()
    optimizer.step()


def tensors_made() -> int:
    return int(torch.cuda.memory_stats_as_nested_dict()["allocation"]["all"]["allocated"])


def block() -> dict[str, float]:
    made, start = tensors_made(), time.monotonic()
    for _ in range(STEPS):
        hot_spot()
    torch.cuda.synchronize()
    seconds = time.monotonic() - start
    return {"seconds": seconds, "units": STEPS, "tensors": tensors_made() - made}


for _ in range(2):
    block()
serve(block)
