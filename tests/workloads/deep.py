"""Spins at several depths, by plain calls and through `__call__`."""

import sys
import threading

from harness import burn, say, wait_for_test


def plain(depth):
    return plain(depth - 1) if depth > 1 else burn(0.05)


class Layer:
    def __call__(self, depth):
        return self(depth - 1) if depth > 1 else burn(0.05)


def descend(way, depth):
    try:
        way(depth)
    except RecursionError:
        say("refused", threading.current_thread().name)


sys.setrecursionlimit(50_000)
threading.stack_size(256 << 20)
wait_for_test()
for name, way in [("plain", plain), ("layers", Layer())]:
    for depth in [100, 500, 1000, 5000]:
        thread = threading.Thread(target=descend, args=(way, depth), name=f"{name}-{depth}")
        thread.start()
        thread.join()
