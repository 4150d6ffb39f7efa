"""The GPU waits while each batch is fetched."""

from concurrent.futures import ThreadPoolExecutor

from lesson import minigpu, run


def faulty() -> None:
    gpu = minigpu.Gpu()
    for index in range(60):
        minigpu.fetch(index)  # fault: nothing else goes on meanwhile
        gpu.compute(microseconds=1000, kernels=15)
    gpu.synchronize()


def repaired() -> None:
    gpu = minigpu.Gpu()
    with ThreadPoolExecutor(8) as workers:
        for _batch in workers.map(minigpu.fetch, range(60)):
            gpu.compute(microseconds=1000, kernels=15)
    gpu.synchronize()


run(faulty, repaired)
