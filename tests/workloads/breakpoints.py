"""Ends its recorder, and says when each probe leaves libcuda: breakpoints.py SIGNAL [PREFIX].

It reads the recorder's pid from stdin, and leaves once a function with that prefix has no probe.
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
probes = {at: function_at(start + at) for at, byte in enumerate(code) if byte != plain[at]}
say("probed", *probes.values())
os.kill(recorder, getattr(signal, sys.argv[1]))
signalled = time.monotonic()
look = 0
gone: list[str] = []
while probes and not any(name.startswith(tuple(sys.argv[2:])) for name in gone):
    time.sleep(0.05)
    look += 1
    # In a copy made while they go, one could seem to have left before its turn.
    code = ctypes.string_at(start, end - start)
    if code == ctypes.string_at(start, end - start):
        gone = [probes.pop(at) for at in list(probes) if code[at] == plain[at]]
        for name in gone:
            say("gone", name, look, f"{time.monotonic() - signalled:.1f}")
