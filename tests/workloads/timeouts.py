"""Waits in each way that the kernel restarts after a stop."""

import ctypes
import select
import threading
import time

from harness import wait_for_test

poller = select.poll()
poller.register(0, select.POLLPRI)
for name, wait, length in [
    ("locks", threading.Event().wait, 100),
    ("polls", poller.poll, 100_000),
    ("sleeps", ctypes.CDLL(None).sleep, 100),
]:
    threading.Thread(target=wait, args=(length,), name=name, daemon=True).start()
time.sleep(0.1)
wait_for_test()
