"""A child for each libcuda named. All load theirs before the test lets them work."""

import ctypes
import multiprocessing
import sys
from multiprocessing.synchronize import Barrier

from harness import wait_for_test
from tiny_cuda import Gpu


def use(library: str, rounds: int, barrier: Barrier) -> None:
    ctypes.CDLL(library)
    barrier.wait()
    barrier.wait()
    gpu = Gpu(library=library)
    address = gpu.allocate(rounds << 10)
    for _ in range(rounds):
        gpu.upload(address, bytes(rounds))
        gpu.launch(10)
    gpu.synchronize()


context = multiprocessing.get_context("fork")
barrier = context.Barrier(len(sys.argv))
children = [
    context.Process(target=use, args=(library, 100 + index, barrier))
    for index, library in enumerate(sys.argv[1:])
]
for child in children:
    child.start()
barrier.wait()
wait_for_test()
barrier.wait()
for child in children:
    child.join()
    assert child.exitcode == 0
