"""Makes one kind of event thick and fast, with a few rare ones among them: thick.py KIND [PACE].

A machine that makes fewer than PACE rounds in a second takes the time that it needs for them.
"""

import collections
import ctypes
import os
import sys
import threading
import time

from harness import cpu_time, say, wait_for_test
from simple_cuda import MIB, cu, kernel, made_by, shape, size, start
from tiny_cuda import Gpu

KIND = sys.argv[1]
PACE = int(sys.argv[2]) if sys.argv[2:] else 0
truth = collections.Counter()


def rounds(seconds=2.0):
    end, owed = time.monotonic() + seconds, PACE * seconds
    while time.monotonic() < end or owed > 0:
        owed -= 1
        yield


def often(event):
    event()


def seldom(event):
    event()


def take_turns(event, work, seconds=2.0):
    for _ in rounds(seconds):
        for line in often, often, seldom, often:
            line(event)
            truth[line.__name__] += 1
            sum(range(work))


def launch():
    cu.LaunchKernel(step, *shape())


def capture(pause=0.0):
    stream = made_by(cu.StreamCreate, 1)
    launch()
    truth["other"] += 1
    cu.StreamBeginCapture_v2(stream, 0)
    if pause:
        time.sleep(pause)
    for _ in range(333):
        cu.LaunchKernel(step, *shape(stream=stream))
        if pause:
            time.sleep(pause / 333)
    made_by(lambda graph: cu.StreamEndCapture(stream, graph))


def launch_at_a_steady_pace():
    """Takes as long on a slow host as on a fast one, so that two runs cost alike."""
    end = time.monotonic() + 75e-6
    launch()
    while time.monotonic() < end:
        pass


def launches():
    # Long enough to use up what a thread may save of its budget.
    take_turns(launch_at_a_steady_pace, 0, 3.0)
    capture()
    take_turns(launch_at_a_steady_pace, 0, 1.0)


def flood():
    for _ in range(30):
        take_turns(launch, 1000, 0.1)
        made_by(cu.MemAlloc_v2, size(2 * MIB))  # allocates


def slow_capture():
    take_turns(launch, 1000, 2.0)
    capture(pause=0.5)


def copies():
    data, device = ctypes.create_string_buffer(MIB), made_by(cu.MemAlloc_v2, size(MIB))
    for _ in range(10):
        take_turns(lambda: cu.MemcpyHtoD_v2(device, data, size(8)), 2000, 0.2)
        cu.MemcpyHtoD_v2(device, data, size(MIB))  # large


def ioctls():
    file = os.open("nvidiactl", os.O_CREAT | os.O_RDWR)
    ioctl = ctypes.CDLL(None).ioctl
    take_turns(lambda: ioctl(file, 0x4620, 0), 100)


def syncs():
    for _ in rounds():
        gpu.launch(60)
        began = time.monotonic()
        gpu.synchronize()
        truth["waited"] += round(1e6 * (time.monotonic() - began))
    gpu.launch(4_000_000)
    gpu.synchronize()  # long


def switches():
    there, back = os.pipe(), os.pipe()

    def echo():
        while True:
            os.write(back[1], os.read(there[0], 1))

    def ask():
        os.write(there[1], b".")
        os.read(back[0], 1)

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    threading.Thread(target=echo, daemon=True).start()
    before = cpu_time()
    for _ in range(20):
        take_turns(ask, 10, 0.1)
        began = time.monotonic()
        time.sleep(0.005)  # naps
        truth["napped"] += round(1e6 * (time.monotonic() - began))
    take_turns(ask, 10, 0.1)
    say("cpu", round(1e6 * (cpu_time() - before)))
    say("napped", truth["napped"])
    time.sleep(60)  # for good


def replaced():
    for number in range(4):
        scope = {"launch": launch}
        exec(f"def function_{number}(): launch()", scope)
        function = scope.pop(f"function_{number}")
        for _ in rounds(0.3):
            function()
            truth[f"function_{number}"] += 1
            sum(range(2000))
        del function


if KIND == "syncs":
    gpu = Gpu()
elif KIND not in ("ioctls", "switches"):
    start()
    step = kernel(b"step")
wait_for_test()
globals()[KIND]()
for name, count in truth.items():
    say(name, count)
