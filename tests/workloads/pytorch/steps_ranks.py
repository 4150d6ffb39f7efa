"""DDP training under torchrun. At each step rank 0 waits for rank 1 in a host collective."""

import os
import statistics
import time

import torch
from torch import distributed, nn

STEPS = 40
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
distributed.init_process_group("cpu:gloo,cuda:nccl")
model = nn.parallel.DistributedDataParallel(nn.Linear(256, 256).cuda(), init_sync=False)
optimizer = torch.optim.SGD(model.parameters())
inputs = torch.randn(64, 256, device="cuda")
starts, waits = [], []
for _ in range(STEPS):
    model(inputs).sum().backward()
    time.sleep(0.01 + 0.03 * rank)
    start = time.monotonic()
    distributed.all_reduce(torch.zeros(1))
    starts.append(time.monotonic())
    waits.append(starts[-1] - start)
    optimizer.step()
median = statistics.median(end - start for start, end in zip(starts, starts[1:]))
# In one write, since the ranks share stdout.
os.write(1, f"rank\t{rank}\t{STEPS}\t{median}\t{statistics.mean(waits[1:])}\n".encode())
distributed.destroy_process_group()
