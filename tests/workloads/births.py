"""Starts so many threads that samples find some before their first instruction."""

import threading

from harness import wait_for_test

wait_for_test()
for _ in range(5000):
    thread = threading.Thread()
    thread.start()
    thread.join()
