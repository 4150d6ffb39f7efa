"""Burns CPU time in the interpreter, a library and the kernel, on a thread with a hostile name."""

import ctypes
import os
import threading

from harness import cpu_time, say, wait_for_test

libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(1 << 22)


def in_python():
    return sum(range(100_000))  # python


def in_library():
    libc.memset(buffer, 1, len(buffer))  # native


def in_kernel():
    os.getrandom(1 << 18)  # system


def burn_each():
    for work in (in_python, in_library, in_kernel):
        start = cpu_time()
        while cpu_time() < start + 0.5:
            work()
        say(work.__name__, cpu_time() - start)
    exec(compile("sum(range(20_000_000))", "\x1b[2J\x9b.py", "exec"))


wait_for_test()
thread = threading.Thread(target=burn_each, name="rank 3")
thread.start()
thread.join()
