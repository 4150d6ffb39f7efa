"""Calls C, which calls Python, which calls C. It deletes the library, and ends abruptly."""

import ctypes
import os

from harness import wait_for_test


def innermost():
    library.spin()
    library.nap()
    library.call_back(library.handwritten)


def callback():
    innermost()


def outer():
    library.call_back(ctypes.CFUNCTYPE(None)(callback))


wait_for_test()
library = ctypes.CDLL("./liblayers.so")
os.unlink("liblayers.so")
outer()
library.run_thread()
os._exit(0)
