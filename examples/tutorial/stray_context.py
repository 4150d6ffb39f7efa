"""The job works on GPU 1, but touches GPU 0 as it loads. It needs two GPUs."""

from lesson import minigpu, run


def load_checkpoint(device: int = 0) -> None:
    minigpu.Gpu(device).empty(minigpu.MIB).free()  # fault: unless it is told the device


def train() -> None:
    gpu = minigpu.Gpu(1)
    gpu.compute(microseconds=4000, kernels=400)
    gpu.synchronize()


def faulty() -> None:
    load_checkpoint()
    train()


def repaired() -> None:
    load_checkpoint(device=1)
    train()


run(faulty, repaired)
