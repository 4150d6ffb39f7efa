"""Launches as fast as it can from ever-new functions, or with `threads` starts 5,000 threads."""

import select
import sys
import threading

from harness import say, wait_for_test
from tiny_cuda import Gpu

gpu = Gpu()


def launch():
    gpu.make_current()
    gpu.launch(0)


wait_for_test()
if sys.argv[1:] == ["threads"]:
    for _ in range(5000):
        thread = threading.Thread(target=launch)
        thread.start()
        thread.join()
else:
    count = 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        exec(f"def new_{count}():\n    for _ in range(20): gpu.launch(0)")
        globals().pop(f"new_{count}")()
        count += 1
    say("launches", 20 * count)
