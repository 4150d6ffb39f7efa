"""Drives the simulated GPU as a real job drove a real one: `replay.py TRACE [SECONDS]`.

TRACE is from torch.profiler. It is played whole, again and again until SECONDS have passed.

It makes the trace's launches, copies and waits on as many threads, with the real names, streams and
durations. Operations whose launch is not in the trace are left out, and all run on one device. No
stream waits for another, since a trace does not say which event is meant. It prints the number of
rounds, and its pace as a fraction of the trace's.
"""

import gc
import os
import sys
import threading
import time

from harness import say
from replaying.driver import Driver
from replaying.places import Places
from replaying.trace import read_threads


def play(steps):
    driver.make_current()
    while True:
        between_rounds.wait()
        if is_over:
            return
        places.root(steps)


def start_round():
    """Runs while all threads wait, so that they share one origin even if some fell behind."""
    global rounds, is_over
    driver.synchronize()
    is_over = rounds > 0 and time.monotonic() - began >= seconds
    rounds += not is_over
    places.start_clock()


os.environ["SIMULATED_GPU_OVERLAP"] = "1"
seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 0
# A collection would stop all threads for longer than most kernels last.
gc.disable()
threads = read_threads(sys.argv[1])
driver, places = Driver(threads), Places()
first, *others = (places.nest(driver.steps_of(moments)) for moments in threads)

between_rounds = threading.Barrier(len(threads), start_round)
rounds, is_over, began = 0, False, time.monotonic()
for steps in others:
    threading.Thread(target=play, args=[steps]).start()
play(first)
say("rounds", rounds)
say(
    "pace",
    f"{rounds * max(moments[-1].time for moments in threads) / (time.monotonic() - began):.2f}",
)
