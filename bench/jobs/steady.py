"""Steady training on the simulated GPU: 20,000 launches a second, and a wait after each step.

A step has 1,000 launches, of 500 distinct pairs of stack and kernel, with 100 kernels in all.
"""

from __future__ import annotations

import functools
import random
import time
from typing import Callable

import native
from serving import renamed, serve_at_depth

LAYERS, OPERATORS, KERNELS, RATE = 25, 20, 100, 20_000
gpu = native.SimulatedGpu()
# Even gaps would make the recording's times compress better than real ones do.
jitter = random.Random(0)
due = 0.0


def operator(kernel: int | None) -> None:
    global due
    native.kernel.value = kernel
    native.check(native.library.launch())
    due += jitter.uniform(0.5, 1.5) / RATE
    while time.monotonic() < due:
        pass


def layer(operators: list[Callable[[], None]]) -> None:
    for call in operators * 2:
        call()


@functools.lru_cache(maxsize=None)
def model() -> list[Callable[[], None]]:
    """Made at the first step, so that a profiler that is attached by then sees the names."""
    name = "_ZN2at6native29vectorized_elementwise_kernelILi{}ENS0_10MulFunctorIfEEEEviT0_"
    kernels = [gpu.find_kernel(name.format(number)) for number in range(KERNELS)]
    operators = [renamed(operator, f"operator_{number}") for number in range(OPERATORS)]
    return [
        functools.partial(
            renamed(layer, f"layer_{number}"),
            [functools.partial(call, jitter.choice(kernels)) for call in operators],
        )
        for number in range(LAYERS)
    ]


def hot_spot() -> None:
    for call in model():
        call()
    native.check(gpu.driver.cuCtxSynchronize())


def block() -> dict[str, float]:
    global due
    due = time.monotonic()
    hot_spot()
    return {"events": LAYERS * OPERATORS * 2}


serve_at_depth(38, block)
