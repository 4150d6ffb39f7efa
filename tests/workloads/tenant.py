"""Holds contexts until it is told to end.

tenant.py [NAME=VALUE | DEVICE:MIB[:busy]]... [-- ANYTHING]

The variables are set here, where /proc does not show them. A busy GPU rests for a moment after
each wait, so it reads 100% only if LAUNCHES_A_WAIT is 10 or more.
"""

import itertools
import os
import sys
import threading
import time

from harness import wait_for_test
from tiny_cuda import BLOCKING_SYNC, Gpu


def keep_busy(gpu):
    gpu.make_current()
    while True:
        for _ in range(int(os.environ.get("LAUNCHES_A_WAIT", "2"))):
            gpu.launch(20000)  # launches
        gpu.synchronize()


for argument in itertools.takewhile(lambda word: word != "--", sys.argv[1:]):
    if "=" in argument:
        name, value = argument.split("=", 1)
        os.environ[name] = value
        continue
    device, mebibytes, *busy = argument.split(":")
    gpu = Gpu(int(device), BLOCKING_SYNC)
    if int(mebibytes):
        gpu.allocate(int(mebibytes) << 20)
    if busy:
        threading.Thread(target=keep_busy, args=(gpu,), daemon=True).start()
        # NVML lags.
        time.sleep(0.4)
wait_for_test()
os._exit(0)
