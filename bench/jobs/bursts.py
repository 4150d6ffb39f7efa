"""Times bursts of launches on NVIDIA's libcuda by the thread's CPU time, 40 frames deep."""

from __future__ import annotations

import time

import lines
import native
from serving import serve_at_depth

LAUNCHES = 200
# Keeps the mean rate under 20,000 a second, at which a profiler has no excuse for losing any.
REST_NANOSECONDS = 10_000_000
SCHEDULE, TRUTH = lines.schedule(LAUNCHES), lines.truth(LAUNCHES)


def block() -> dict[str, float]:
    launch = native.library.launch
    start = time.thread_time()
    for line in SCHEDULE:
        line(launch)
    seconds = time.thread_time() - start
    native.library.work(REST_NANOSECONDS)
    return {"seconds": seconds, "units": LAUNCHES, **TRUTH}


if __name__ == "__main__":
    native.use_real_driver()
    serve_at_depth(40, block)
