"""Takes 100 MiB for good and 1 GiB for 2 s, and then leaks 20 MiB a second until stdin ends."""

import select
import sys
import time

from harness import say, wait_for_test
from tiny_cuda import Gpu

MIB = 1 << 20


def warm_up(gpu):
    scratch = gpu.allocate(1024 * MIB)
    for _ in range(20):
        gpu.launch(1000)
        time.sleep(0.1)
    gpu.driver.cuMemFree_v2(scratch)


def train(gpu):
    leaks = 0
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        gpu.launch(1000)
        gpu.allocate(2 * MIB)  # leaks
        leaks += 1
    say("leaks", leaks)


wait_for_test()
gpu = Gpu()
gpu.allocate(100 * MIB)  # weights
warm_up(gpu)
train(gpu)
