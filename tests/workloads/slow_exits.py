"""Waits for long, and is then slow to end: slow_exits.py handler|interrupt|memory|finishes."""

import mmap
import os
import signal
import sys
import threading

from harness import burn
from tiny_cuda import Gpu

WAY = sys.argv[1]
SIGNALS = {"handler": signal.SIGTERM, "interrupt": signal.SIGINT, "memory": signal.SIGKILL}


def save_and_exit(*_: object) -> None:
    burn(0.3)
    sys.exit()


gpu = Gpu()
signal.signal(signal.SIGTERM, save_and_exit)
signal.signal(signal.SIGINT, signal.default_int_handler)
if WAY == "memory":
    held = mmap.mmap(-1, 256 << 20, mmap.MAP_SHARED | mmap.MAP_POPULATE)
gpu.launch(1000)
gpu.synchronize()
if WAY == "finishes":
    gpu.launch(2_000_000)
    gpu.synchronize()
    save_and_exit()
threading.Timer(2, os.kill, (os.getpid(), SIGNALS[WAY])).start()
try:
    threading.Event().wait()  # stuck
except KeyboardInterrupt:
    save_and_exit()
