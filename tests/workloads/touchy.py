"""Has timers and a seccomp filter of its own, and says what a profiler could have upset."""

import ctypes
import os
import signal
import struct
import time

from harness import burn, say
from tiny_cuda import Gpu

KILL, ALLOW = 0x80000000, 0x7FFF0000
# The calls through which the kernel runs probes on x86-64, which no older filter knows.
URETPROBE, UPROBE = 335, 336
libc = ctypes.CDLL(None, use_errno=True)


def forbid(numbers):
    steps = [(0x20, 0, 0, 0)]
    for number in numbers:
        steps += [(0x15, 0, 1, number), (0x06, 0, 0, KILL)]
    steps.append((0x06, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


heard = []
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda number, _: heard.append(signal.Signals(number).name))
gpu = Gpu()
forbid([URETPROBE, UPROBE])
say("ready")
# The attach comes during this call, which libc does not restart.
waiting = ctypes.create_string_buffer(struct.pack("ihh", 0, 1, 0))
say("long poll", libc.poll(waiting, 1, 300_000), ctypes.get_errno())

for _ in range(100):
    gpu.launch(100)
gpu.synchronize()
start = time.monotonic()
say("timed poll", libc.poll(None, 0, 300), time.monotonic() - start >= 0.3)
signal.setitimer(signal.ITIMER_PROF, 0.05)
# That timer counts clock ticks, which a thread that shares its CPU may miss for a while.
for _ in range(50):
    if "SIGPROF" not in heard:
        burn(0.1)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
say("interrupted poll", libc.poll(None, 0, 300_000), os.strerror(ctypes.get_errno()))
signal.setitimer(signal.ITIMER_REAL, 0)
say("heard", *dict.fromkeys(heard))
