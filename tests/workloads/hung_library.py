"""Sleeps and launches, in libraries on a file system that the test makes hang.

Usage: hung_library.py LIBRARY. At each line on its input, it does what that line names.
"""

import ctypes
import mmap
import os
import sys
import threading

from harness import say
from tiny_cuda import Gpu

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
library = ctypes.CDLL(sys.argv[1])
gpu = Gpu()


def work() -> None:
    library.nap()  # naps
    for _ in range(100):
        gpu.launch(1)


def map_page() -> int:
    """With the GIL released, unlike `mmap.mmap`."""
    flags = mmap.PROT_READ, mmap.MAP_PRIVATE
    return int(libc.mmap(None, mmap.PAGESIZE, *flags, uncached, ctypes.c_long(0)))


def get_stuck() -> None:
    """One thread waits for a page. The next waits for that one, with the address space locked."""
    threading.Timer(0.3, map_page).start()
    libc.strlen(ctypes.c_void_p(unread_page))


uncached = os.open(sys.argv[1] + ".uncached", os.O_RDONLY)
unread_page = map_page()
# Nothing that it runs is fetched later.
for line in open("/proc/self/maps"):
    if line.rstrip().endswith((".so", "libcuda.so.1")) and line.split()[1].startswith("r"):
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        ctypes.string_at(start, end - start)

say("ready")
for order in iter(sys.stdin.readline, ""):
    {"work": work, "stick": get_stuck}[order.strip()]()
    say("done")
os._exit(0)
