"""Keeps both GPUs busy, each from a line of its own. With `uneven`, the second has one kernel."""

import sys

from harness import wait_for_test
from tiny_cuda import Gpu

wait_for_test()
first, second = Gpu(0), Gpu(1)
for _ in range(500):
    first.make_current()
    first.launch(2_000)  # on the first
    second.make_current()
    if not sys.argv[1:]:
        second.launch(2_000)  # on the second
if sys.argv[1:]:
    second.launch(1_000_000)
second.synchronize()
