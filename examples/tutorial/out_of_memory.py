"""An evaluation keeps each batch's activations until the GPU is full.

With --retry it frees them then and tries again, as a caching allocator does.
"""

import sys

from lesson import minigpu, run


def evaluate(keeps_activations: bool) -> None:
    gpu = minigpu.Gpu()
    kept: list[minigpu.Tensor] = []
    for _ in range(10):
        while kept and not keeps_activations:
            kept.pop().free()
        try:
            kept.append(gpu.empty(gpu.capacity // 8))  # fault: the eighth does not fit
        except minigpu.OutOfMemory:
            if "--retry" not in sys.argv:
                raise
            while kept:
                kept.pop().free()
            kept.append(gpu.empty(gpu.capacity // 8))
        gpu.compute(microseconds=10_000, kernels=16)
        gpu.synchronize()


def faulty() -> None:
    evaluate(keeps_activations=True)


def repaired() -> None:
    evaluate(keeps_activations=False)


run(faulty, repaired)
