"""The output of every step is kept on the GPU."""

from lesson import minigpu, run


def faulty() -> None:
    gpu = minigpu.Gpu()
    history = []
    for _ in range(50):
        history.append(gpu.empty(16 * minigpu.MIB))  # fault: never freed
        gpu.compute(microseconds=4000, kernels=10)
        history[-1].item()


def repaired() -> None:
    gpu = minigpu.Gpu()
    output, history = gpu.empty(16 * minigpu.MIB), []
    for _ in range(50):
        gpu.compute(microseconds=4000, kernels=10)
        history.append(output.item())


run(faulty, repaired)
