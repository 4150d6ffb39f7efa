"""A full garbage collection walks the whole data set, and the GPU stands still."""

import gc
import time

from lesson import minigpu, run


def train(freeze: bool) -> None:
    _rows = minigpu.load_rows()
    if freeze:
        gc.freeze()
    gpu = minigpu.Gpu()
    for step in range(40):
        gpu.compute(microseconds=4000, kernels=10)
        gpu.synchronize()
        if step == 20:
            start = time.time()
            gc.collect()  # fault: unless the rows are frozen
            print(f"Collected for {time.time() - start:.3f} s from {start:.3f}")


def faulty() -> None:
    train(freeze=False)


def repaired() -> None:
    train(freeze=True)


run(faulty, repaired)
