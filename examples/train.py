"""A pretend training job with two common faults, for gpuprof to find.

Its one data worker cannot keep up, and it reads the loss back at every step.
"""

from __future__ import annotations

import multiprocessing
from ctypes import c_void_p
from multiprocessing.connection import Connection

from tiny_cuda import Gpu

STEPS = 50
BATCH_BYTES = 1 << 20


def decode(index: int) -> list[int]:
    return [(index * pixel) % 251 for pixel in range(200_000)]


def augment(image: list[int]) -> bytes:
    return bytes(255 - pixel for pixel in image)


def serve_batches(pipe: Connection) -> None:
    while (index := pipe.recv()) is not None:
        pipe.send_bytes(augment(decode(index)))


def load_batch(pipe: Connection, index: int) -> bytes:
    pipe.send(index)
    return pipe.recv_bytes()


def forward(gpu: Gpu) -> None:
    for _ in range(40):
        gpu.launch(microseconds=500)


def backward(gpu: Gpu) -> None:
    for _ in range(80):
        gpu.launch(microseconds=500)


def step(gpu: Gpu, memory: c_void_p, batch: bytes) -> bytes:
    gpu.upload(memory, batch)
    forward(gpu)
    backward(gpu)
    return gpu.download(memory, 4)


def main() -> None:
    pipe, worker_pipe = multiprocessing.Pipe()
    worker = multiprocessing.Process(target=serve_batches, args=(worker_pipe,), daemon=True)
    worker.start()

    gpu = Gpu()
    memory = gpu.allocate(BATCH_BYTES)
    for index in range(STEPS):
        step(gpu, memory, load_batch(pipe, index))

    pipe.send(None)
    worker.join()


if __name__ == "__main__":
    main()
