"""Three children wait alike, a fourth has a thread that holds the GIL, and the parent reads."""

import os
import signal
import sys
import threading
import time

from harness import say, wait_for_test


def meet():
    time.sleep(100)  # meets


def spin():
    sum(range(1 << 40))  # spins


def fork(work):
    pid = os.fork()
    if pid == 0:
        work()
        sys.exit()
    children.append(pid)
    return pid


children = []
for _ in range(3):
    say("rank", fork(meet))
fork(lambda: threading.Thread(target=spin, name="spinner").start())
time.sleep(0.3)
wait_for_test()
for child in children:
    os.kill(child, signal.SIGKILL)
