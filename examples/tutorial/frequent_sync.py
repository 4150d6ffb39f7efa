"""The loss is read back at every step, so the CPU and the GPU take turns."""

from lesson import minigpu, run


def step(gpu: minigpu.Gpu) -> None:
    minigpu.use_cpu(microseconds=400)
    gpu.compute(microseconds=600)


def faulty() -> None:
    gpu = minigpu.Gpu()
    loss = gpu.empty(4)
    for _ in range(2000):
        step(gpu)
        loss.item()  # fault: waits for the step to end


def repaired() -> None:
    gpu = minigpu.Gpu()
    loss = gpu.empty(4)
    for number in range(1, 2001):
        step(gpu)
        if number % 500 == 0:
            loss.item()


run(faulty, repaired)
