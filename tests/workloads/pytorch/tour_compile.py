"""Trains a compiled model, whose later steps replay graphs."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 16)).cuda()
compiled = torch.compile(model, mode="reduce-overhead")
for _ in range(4):
    model.zero_grad()
    compiled(torch.ones(64, 256, device="cuda")).sum().backward()
torch.cuda.synchronize()
