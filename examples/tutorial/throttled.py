"""A sound job, for a GPU that is too hot or short of power. The repair is to the machine.

For the simulated GPU, run gpuprof with SIMULATED_NVML_THROTTLE=4, and for the repair without.
"""

from lesson import minigpu, run


def train() -> None:
    gpu = minigpu.Gpu()
    gpu.compute(microseconds=4000, kernels=400)
    gpu.synchronize()  # fault: a lower clock makes this longer


run(faulty=train, repaired=train)
