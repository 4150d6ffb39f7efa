"""Measures how often NVML's figures change under an uneven load, and what its calls cost."""

from __future__ import annotations

import ctypes
import random
import statistics
import time
from ctypes import byref, c_uint, c_uint64, c_void_p
from typing import Any

from guard import NVML, exit_if_no_device
from harness import report
from tiny_cuda import Gpu, check

SECONDS = 3
UTILISATION_SAMPLES = 1
ROOM = 1024


class Card:
    """The card that CUDA works on. Each method gives nothing if NVML refuses."""

    def __init__(self, gpu: Gpu) -> None:
        self.nvml, self.handle = ctypes.CDLL(NVML), c_void_p()
        self.costs: dict[str, list[float]] = {}
        uuid, text, count = (ctypes.c_ubyte * 16)(), ctypes.create_string_buffer(96), c_uint()
        check(gpu.driver.cuDeviceGetUuid(uuid, 0))
        check(self.nvml.nvmlInit_v2())
        check(self.nvml.nvmlDeviceGetCount_v2(byref(count)))
        for index in range(count.value):
            self.nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(self.handle))
            self.nvml.nvmlDeviceGetUUID(self.handle, text, len(text))
            if text.value.decode().replace("-", "").endswith(bytes(uuid).hex()):
                return
        raise LookupError("NVML has no card with the UUID of cuda:0")

    def ask(self, name: str, *arguments: Any) -> bool:
        function = getattr(self.nvml, f"nvmlDeviceGet{name}", None)
        start = time.perf_counter()
        if function is None or function(self.handle, *arguments) != 0:
            return False
        self.costs.setdefault(name, []).append(time.perf_counter() - start)
        return True

    def utilisation(self) -> int | None:
        rates = (c_uint * 2)()
        return int(rates[0]) if self.ask("UtilizationRates", rates) else None

    def device_sample_times(self, since: int) -> list[int]:
        # Each is a time and a value.
        samples, count = (c_uint64 * (2 * ROOM))(), c_uint(ROOM)
        question = (UTILISATION_SAMPLES, c_uint64(since), byref(c_uint()), byref(count), samples)
        return samples[0 : 2 * count.value : 2] if self.ask("Samples", *question) else []

    def process_sample_times(self, since: int) -> list[int]:
        # Each is a PID, a time and four percentages.
        samples, count = (c_uint64 * (4 * ROOM))(), c_uint(ROOM)
        is_known = self.ask("ProcessUtilization", samples, byref(count), c_uint64(since))
        return samples[1 : 4 * count.value : 4] if is_known else []

    def list_processes(self) -> None:
        self.ask("ComputeRunningProcesses_v3", byref(c_uint(ROOM)), (c_uint64 * (4 * ROOM))())


def median_gap_milliseconds(microseconds: list[int]) -> float | None:
    # One sample's time can come back a little different in each answer.
    times = sorted(microseconds)
    gaps = [late - early for early, late in zip(times, times[1:]) if late - early > 2000]
    return statistics.median(gaps) / 1000 if gaps else None


def main() -> None:
    exit_if_no_device()
    gpu = Gpu()
    card, start = Card(gpu), time.time_ns() // 1000
    percent, changes, by_process = card.utilisation(), [], []
    while (now := time.time_ns() // 1000) < start + SECONDS * 1e6:
        # An even load would give equal readings, which hide where a period ends.
        gpu.launch(int(random.uniform(0, 20_000) * (now - start) / (SECONDS * 1e6)))
        time.sleep(0.02)
        earlier, percent = percent, card.utilisation()
        if percent != earlier:
            changes.append(now)
        by_process += card.process_sample_times(start)
        card.list_processes()
    gpu.synchronize()
    times = {
        "UtilizationRates": changes,
        "Samples": card.device_sample_times(start),
        "ProcessUtilization": by_process,
    }
    report(
        period_milliseconds={
            name: median_gap_milliseconds(moments) for name, moments in times.items()
        },
        cost_microseconds={
            name: statistics.median(costs) * 1e6 for name, costs in card.costs.items()
        },
    )


if __name__ == "__main__":
    main()
