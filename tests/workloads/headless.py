"""Its main thread ends, before or after the attach, while another thread spins."""

import ctypes
import os
import sys
import threading
import time

from harness import burn, say, thread_id, wait_for_test


def survivor():
    time.sleep(0.1)
    say("survivor", thread_id())
    if sys.argv[1] == "before":
        wait_for_test()
    # Code that is new, in a library that is new.
    exec("import _bisect\ndef afterwards(): burn(0.4)\nafterwards()", {"burn": burn})
    os._exit(0)


if sys.argv[1] == "after":
    wait_for_test()
threading.Thread(target=survivor).start()
SYS_EXIT = 60
ctypes.CDLL(None).syscall(SYS_EXIT, 0)
