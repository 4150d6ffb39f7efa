"""Each step takes its workspace from the driver, and gives it back."""

from lesson import minigpu, run


def faulty() -> None:
    gpu = minigpu.Gpu()
    for _ in range(200):
        workspace = gpu.empty(64 * minigpu.MIB)  # fault: a new one each time
        gpu.compute(microseconds=2000, kernels=4)
        workspace.free()
    gpu.synchronize()


def repaired() -> None:
    gpu = minigpu.Gpu()
    workspace = gpu.empty(64 * minigpu.MIB)
    for _ in range(200):
        gpu.compute(microseconds=2000, kernels=4)
    gpu.synchronize()
    workspace.free()


run(faulty, repaired)
