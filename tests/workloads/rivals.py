"""Two CPU-bound threads. With `pinned` they are two processes on one CPU."""

import os
import sys
import threading
import time

from harness import say, thread_id, wait_for_test


def compete():
    say("rival", thread_id())
    end = time.monotonic() + 1
    while time.monotonic() < end:
        pass


wait_for_test()
if sys.argv[1:] == ["pinned"]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.fork()
    compete()
else:
    for _ in range(2):
        threading.Thread(target=compete).start()
