"""What the workloads share. They talk to their test through stdin and stdout."""

import os
import sys
import time

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path += [os.path.join(HERE, "..", "..", "examples"), os.path.join(HERE, "site-packages")]


def say(*fields):
    # One write, so that the lines of several threads or processes never mix.
    os.write(1, ("\t".join(map(str, fields)) + "\n").encode("utf-8", "backslashreplace"))


def wait_for_test():
    say("ready")
    sys.stdin.readline()


def cpu_time():
    return time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)


def thread_id():
    return int(os.readlink("/proc/thread-self").rsplit("/")[-1])


def burn(seconds):
    end = cpu_time() + seconds
    while cpu_time() < end:
        sum(range(500))
