"""Another job uses GPU 0. Start `healthy.py --forever` first. The repair needs two GPUs."""

from lesson import minigpu, run


def train(device: int) -> None:
    gpu = minigpu.Gpu(device)
    for _ in range(4):
        gpu.compute(microseconds=5000, kernels=40)
        gpu.synchronize()  # fault: waits for the other job's kernels too


def faulty() -> None:
    train(device=0)


def repaired() -> None:
    train(device=1)


run(faulty, repaired)
