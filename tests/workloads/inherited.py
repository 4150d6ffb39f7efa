"""Says all that it has inherited, launches seven kernels of a millisecond, and exits with 3."""

import os
import signal
import sys

from harness import say
from tiny_cuda import Gpu

for name, value in sorted(os.environ.items()):
    say(f"{name}={value}")
with open("/proc/self/status") as status:
    wanted = ("Uid", "Gid", "Groups", "Umask", "CapPrm", "CapAmb", "SigBlk")
    say(*(line.strip() for line in status if line.startswith(wanted)))
say(*(number for number in range(1, 32) if signal.getsignal(number) == signal.SIG_IGN))
with open("/proc/self/limits") as limits:
    say(limits.read())

gpu = Gpu()
for _ in range(7):
    gpu.launch(1000)
gpu.synchronize()
sys.exit(3)
