"""DDP training on the CPU, under torchrun. Takes the number of steps, a rank, and its fault."""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist
from harness import say
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

BATCH = 4
steps, odd_rank, fault = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
fault = fault if int(os.environ["RANK"]) == odd_rank else "none"


class Shard(Dataset):
    def __len__(self):
        return steps * BATCH

    def __getitem__(self, index):
        time.sleep(0.005)
        if fault.startswith("slow"):
            time.sleep(0.015)  # slow disk
        return torch.full((64,), float(index % 7))


def train():
    model = DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    loader = DataLoader(Shard(), BATCH, num_workers=int(sys.argv[3] == "slow-worker"))
    for step, batch in enumerate(loader):  # loads
        if step == 1:
            say("training", dist.get_rank(), socket.gethostname(), os.getpid())
        if step == 10 and fault == "stuck":
            os.read(os.pipe()[0], 1)  # stuck
        model(batch).square().mean().backward()  # backward
        optimizer.step()
        optimizer.zero_grad()


dist.init_process_group("gloo")
say("met")
train()
dist.barrier()
dist.destroy_process_group()
# Gloo's threads can abort an interpreter that is ending, and the other node then waits for minutes.
os._exit(0)
