"""Ends its recorder, and says when each probe leaves libcuda: breakpoints.py SIGNAL.

It reads the recorder's pid from stdin.
"""

import ctypes
import os
import signal
import sys
import time

from harness import say


def function_at(address: int) -> str:
    info = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return info[2].decode()


ctypes.CDLL("libcuda.so.1")
with open("/proc/self/maps") as maps:
    span = next(line.split()[0] for line in maps if "libcuda" in line and " r-xp " in line)
start, end = (int(address, 16) for address in span.split("-"))
plain = ctypes.string_at(start, end - start)
say("ready")
recorder = int(sys.stdin.readline())

code = ctypes.string_at(start, end - start)
probes = [offset for offset, byte in enumerate(code) if byte != plain[offset]]
os.kill(recorder, getattr(signal, sys.argv[1]))
signalled = time.monotonic()
look = 0
while probes:
    time.sleep(0.05)
    look += 1
    # In a copy made while they go, one could seem to have left before its turn.
    code = ctypes.string_at(start, end - start)
    if code != ctypes.string_at(start, end - start):
        continue
    for offset in [offset for offset in probes if code[offset] == plain[offset]]:
        probes.remove(offset)
        say("gone", function_at(start + offset), look, f"{time.monotonic() - signalled:.1f}")
