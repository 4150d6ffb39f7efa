"""Waits for ever on a lock."""

import threading

from harness import say


def wait_for_lock():
    lock = threading.Lock()
    lock.acquire()
    say("ready")
    lock.acquire()  # waits here


wait_for_lock()
