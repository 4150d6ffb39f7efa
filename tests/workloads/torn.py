"""Breaks the frame chains of two threads on Python 3.12, while a third stays whole."""

import ctypes
import os
import sys
import threading
import time

from harness import burn, wait_for_test


def link_to_caller(frame):
    """`_PyInterpreterFrame.previous`, by way of `PyFrameObject.f_frame`."""
    data = ctypes.c_uint64.from_address(id(frame) + 24).value
    return data, ctypes.c_uint64.from_address(data + 8)


def damaged(loops):
    own, link = link_to_caller(sys._getframe())
    link.value = own if loops else 0xDEAD0000
    burn(0.2)
    done.release()
    time.sleep(100)


def whole():
    burn(0.2)


done = threading.Semaphore(0)
wait_for_test()
for name in ["looped", "dangling"]:
    threading.Thread(target=damaged, args=(name == "looped",), name=name).start()
    done.acquire()
whole()
os._exit(0)
