"""Switches between two call chains about every microsecond."""

import sys

from harness import cpu_time, wait_for_test


def a3():
    return 1 + 1


def a2():
    return a3()


def a1():
    return a2()


def b3():
    return 2 + 2


def b2():
    return b3()


def b1():
    return b2()


wait_for_test()
end = cpu_time() + float(sys.argv[1])
while cpu_time() < end:
    for _ in range(1000):
        a1()  # a
        b1()  # b
