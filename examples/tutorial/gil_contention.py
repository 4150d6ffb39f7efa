"""A thread scores results in Python, and each step has to win the GIL back from it."""

import multiprocessing
import threading

from lesson import minigpu, run


def score() -> None:
    while True:
        minigpu.use_cpu(microseconds=10_000)  # fault: holds the GIL


def train() -> None:
    gpu = minigpu.Gpu()
    for index in range(250):
        minigpu.fetch(index, microseconds=300)
        gpu.compute(microseconds=2500)
    gpu.synchronize()


def faulty() -> None:
    threading.Thread(target=score, daemon=True).start()
    train()


def repaired() -> None:
    multiprocessing.get_context("fork").Process(target=score, daemon=True).start()
    train()


run(faulty, repaired)
