"""Splits its CPU time 60/30/10 among three lines, and reports what each really took."""

import random
from time import thread_time

from harness import say, wait_for_test


def work():
    spent = [0.0, 0.0, 0.0]
    while sum(spent) < 4:
        # Random lengths, so that the pattern cannot keep step with the sampler.
        unit = random.randrange(50_000, 150_000)
        start = thread_time()
        sum(range(6 * unit))  # sixty
        first = thread_time()
        sum(range(3 * unit))  # thirty
        second = thread_time()
        sum(range(unit))  # ten
        for index, time in enumerate([first - start, second - first, thread_time() - second]):
            spent[index] += time
    return spent


random.seed(1)
wait_for_test()
say("spent", *work())
