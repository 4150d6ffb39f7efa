"""DDP training under torchrun. Rank 1 is `late` at each step, gets `stuck`, or is `even`."""

import os
import sys
import threading
import time

import torch
from torch import distributed, nn

rank = int(os.environ["LOCAL_RANK"])
fault = sys.argv[1] if rank == 1 else "even"
torch.cuda.set_device(rank)
distributed.init_process_group("nccl")
model = nn.parallel.DistributedDataParallel(nn.Linear(2048, 2048).cuda())
# So large that even a slow host leaves the GPU idle for little of each step.
inputs = torch.randn(49152, 2048, device="cuda")
for step in range(40):
    if fault == "late":
        time.sleep(0.06)  # late
    if fault == "stuck" and step == 3:
        print("ready", flush=True)
        threading.Event().wait(60)  # stuck
    loss = model(inputs).sum()
    loss.backward()
    loss.item()
distributed.destroy_process_group()
