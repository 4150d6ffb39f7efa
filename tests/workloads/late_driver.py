"""Each child loads its own libcuda, from a path that the loader would not search."""

import multiprocessing
import sys

from harness import wait_for_test
from tiny_cuda import Gpu


def use(library, launches):
    gpu = Gpu(library=library)
    for _ in range(launches):
        gpu.launch(10)
    gpu.synchronize()


if __name__ == "__main__":
    wait_for_test()
    children = [
        multiprocessing.get_context("fork").Process(target=use, args=(library, 100 + index))
        for index, library in enumerate(sys.argv[1:])
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
