"""Under torchrun, trains a few steps with DDP and with each kind of FSDP."""

import os

import torch
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("nccl")
for wrap in nn.parallel.DistributedDataParallel, fully_shard, FullyShardedDataParallel:
    model = wrap(nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)).cuda())
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        model(torch.ones(64, 256, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
torch.cuda.synchronize()
distributed.destroy_process_group()
