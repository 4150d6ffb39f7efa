"""Collects garbage in three ways, beside threads that do not, and reports the CPU time of each."""

import gc
import hashlib
import threading
import time

from harness import burn, cpu_time, say, wait_for_test

SECONDS = 0.4


def hashes(done):
    """Native code, which runs without the GIL."""
    data = bytes(64 << 20)
    while not done.is_set():
        hashlib.sha256(data)


def computes(done):
    while not done.is_set():
        burn(0.001)


def beside(other, work):
    done = threading.Event()
    thread = threading.Thread(target=other, args=(done,), name=other.__name__)
    thread.start()
    work()
    done.set()
    thread.join()


def explicit():
    start = cpu_time()
    while cpu_time() < start + SECONDS:
        gc.collect()
    say("collected", "explicit", cpu_time() - start)


def automatic():
    times = []
    gc.callbacks.append(lambda phase, info: times.append(cpu_time()))
    gc.set_threshold(20000, 1, 1)
    gc.enable()
    end = cpu_time() + 2 * SECONDS
    while cpu_time() < end:
        [[] for _ in range(200000)]
    gc.disable()
    gc.callbacks.clear()
    say("collected", "automatic", sum(times[1::2]) - sum(times[::2]))


class Slow:
    """Its finalizer lets other threads have the GIL in the middle of a collection."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(SECONDS)


def interrupted():
    Slow()
    gc.collect(0)


gc.disable()
heap = [[] for _ in range(1000000)]
gc.collect()
wait_for_test()
beside(hashes, explicit)
beside(computes, interrupted)
automatic()
burn(SECONDS / 4)
