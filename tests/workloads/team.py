"""One node of a job on two, whose ranks meet in a collective after each step.

Takes the launcher to act as, the node, the ranks on each node, the odd rank, and its fault.
"""

import asyncio
import ctypes
import os
import subprocess
import sys
import threading
import time

from harness import say, wait_for_test
from tiny_cuda import BLOCKING_SYNC, ONE_THREAD, Gpu

STEPS = 40
launcher, fault = sys.argv[1], sys.argv[5]
node, per_node, odd_rank = map(int, sys.argv[2:5])
world = 2 * per_node
VARIABLES = {
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "slurm": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    "script": ("RANK", "WORLD_SIZE"),
    "none": ("OWN_NUMBER", "OWN_COUNT"),
}[launcher]


def fetch_batch(step, fault):
    time.sleep(0.005)
    if fault == "late" and step % 10 == 5:
        time.sleep(0.25)  # late
    if fault == "stuck" and step == 5:
        # As a storage client has, which makes the process look like a server.
        threading.Thread(target=asyncio.new_event_loop().run_forever, daemon=True).start()
        say("stuck")
        os.read(os.pipe()[0], 1)  # stuck
    if fault == "dies" and step == 5:
        say("stuck")
        os._exit(1)


def start_together(rank):
    """Or the first collective would have the differences in their start-ups to wait out."""
    open(f"prof/started-{rank}", "w").close()
    while not all(os.path.exists(f"prof/started-{other}") for other in range(world)):
        time.sleep(0.002)


def train(rank, fault):
    # Four ranks that spin would leave no CPU for the one that is late.
    gpu = Gpu(node, 0 if sys.argv[5] == "stuck" else BLOCKING_SYNC)
    all_reduce = ctypes.c_void_p()
    gpu.driver.cuModuleGetFunction(ctypes.byref(all_reduce), gpu.module, b"all_reduce")
    numbers = ctypes.c_uint(1000), ctypes.c_uint(world)
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, numbers))
    say("rank", rank, os.getpid())
    start_together(rank)
    for step in range(STEPS):
        fetch_batch(step, fault)
        gpu.launch((100_000 if fault == "slow-gpu" else 60_000) // per_node)
        gpu.driver.cuLaunchKernel(all_reduce, *ONE_THREAD, None, parameters, None)
        if fault == "logs":
            time.sleep(0.03)
        gpu.synchronize()  # meets


def start(rank):
    variables = dict(zip(VARIABLES, (str(rank), str(world))))
    if launcher != "script":
        return subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, **variables}).pid
    pid = os.fork()
    if pid == 0:
        os.environ.update(variables)
        train(rank, fault if rank == odd_rank else "none")
        sys.exit()
    return pid


if VARIABLES[0] in os.environ:
    own = int(os.environ[VARIABLES[0]])
    train(own, fault if own == odd_rank else "none")
else:
    wait_for_test()
    for child in [start(node * per_node + local) for local in range(per_node)]:
        os.waitpid(child, 0)
