"""Each layer uploads the same attention mask."""

from lesson import minigpu, run


def faulty() -> None:
    gpu = minigpu.Gpu()
    mask = minigpu.HostBuffer(4 * minigpu.MIB, pinned=True)
    on_gpu = gpu.empty(mask.size)
    for _layer in range(1200):
        on_gpu.copy_from(mask)  # fault: it has not changed
        gpu.compute(microseconds=1500)
    gpu.synchronize()


def repaired() -> None:
    gpu = minigpu.Gpu()
    mask = minigpu.HostBuffer(4 * minigpu.MIB, pinned=True)
    gpu.empty(mask.size).copy_from(mask)
    for _layer in range(1200):
        gpu.compute(microseconds=1500)
    gpu.synchronize()


run(faulty, repaired)
