"""Keeps the GPU busy through JAX or CuPy, which reach the driver in ways of their own."""

from __future__ import annotations

import importlib
import os

from guard import exit_if_no_device
from harness import SIDE, Run, Server, Unavailable, keeping_busy, need


def jax() -> Run:
    need("jax")
    # It would otherwise take three quarters of the card.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    library = importlib.import_module("jax")
    if library.default_backend() != "gpu":
        raise Unavailable(f"JAX {library.__version__} runs on the {library.default_backend()} here")
    arrays = library.numpy
    matrix = arrays.ones((SIDE, SIDE), arrays.float32)
    # With less precision, a product would take little longer than its launch.
    square = library.jit(lambda side: arrays.tanh(arrays.matmul(side, side, precision="highest")))
    return keeping_busy(lambda: square(matrix), library.block_until_ready)


def cupy() -> Run:
    need("cupy")
    library = importlib.import_module("cupy")
    matrix = library.ones((SIDE, SIDE), library.float32)
    stream = library.cuda.get_current_stream()
    return keeping_busy(lambda: library.tanh(matrix @ matrix), lambda _: stream.synchronize())


if __name__ == "__main__":
    exit_if_no_device()
    Server(jax, cupy).serve()
