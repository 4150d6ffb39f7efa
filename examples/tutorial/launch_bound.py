"""Each kernel takes less time to run than to launch."""

from lesson import minigpu, run


def faulty() -> None:
    gpu = minigpu.Gpu()
    for _ in range(100):
        gpu.compute(microseconds=10, kernels=500)  # fault: 500 launches a step
    gpu.synchronize()


def repaired() -> None:
    gpu = minigpu.Gpu()
    step = gpu.capture(lambda: gpu.compute(microseconds=10, kernels=500))
    for _ in range(100):
        step()
    gpu.synchronize()


run(faulty, repaired)
