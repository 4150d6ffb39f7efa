"""Large batches are copied from ordinary memory, which the driver has to stage."""

from lesson import minigpu, run


def train(pinned: bool) -> None:
    gpu = minigpu.Gpu()
    batch = minigpu.HostBuffer(32 * minigpu.MIB, pinned)
    inputs = gpu.empty(batch.size)
    for _ in range(80):
        inputs.copy_from(batch)  # fault: unless the batch is pinned
        gpu.compute(microseconds=2000, kernels=10)
    gpu.synchronize()


def faulty() -> None:
    train(pinned=False)


def repaired() -> None:
    train(pinned=True)


run(faulty, repaired)
