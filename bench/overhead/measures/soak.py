"""Half an hour beside a job whose workers and code objects never stop changing."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path
from typing import Iterator

from ..gpuprof import Gpuprof
from ..job import Job
from ..setting import Setting
from ..table import Row, result
from .footprint import MB, MOST_GROWTH

SECONDS = 30 * 60
READINGS_A_THIRD = 300


def resident_bytes(pid: int) -> int:
    """Without mapped files, among which is the simulated GPU's log."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s+(\d+) kB", status)[0]) * 1024


def peaks(pid: int, seconds: float) -> tuple[int, int]:
    """The most memory, and the most open files."""
    readings = []
    for _ in range(READINGS_A_THIRD):
        time.sleep(seconds / READINGS_A_THIRD)
        readings.append((resident_bytes(pid), len(os.listdir(f"/proc/{pid}/fd"))))
    return max(memory for memory, _ in readings), max(files for _, files in readings)


def measure(setting: Setting) -> Iterator[Row]:
    job = Job(setting, ["churn.py"], variables=setting.simulated_gpu)
    with job, Gpuprof(setting, job) as gpuprof:
        job.start()
        thirds = [peaks(gpuprof.pid, setting.seconds(SECONDS) / 3) for _ in range(3)]
        tally = job.stop()
    launches = gpuprof.view("launches", must_hold="generated_").under("run_new_function")
    made = tally["functions"] + tally["workers"]

    yield Row(
        f"Soak of {tally['wall'] / 60:.0f} minutes, with {tally['workers']:,.0f} workers "
        f"and {made:,.0f} code objects: launches recorded",
        f"{launches:,}",
        f"{launches / made:.3f}×",
        "all",
        result(launches == made),
    )
    memory, files = zip(*thirds)
    for what, figures, unit in ("MB on the heap", memory, MB), ("open files", files, 1):
        # The caches fill during the first third.
        growth = figures[2] / figures[1]
        yield Row(
            f"… most {what}, in each third",
            ", ".join(f"{figure / unit:.0f}" for figure in figures),
            f"{growth:.2f}×",
            f"flat: at most {MOST_GROWTH}",
            result(growth <= MOST_GROWTH),
        )
    yield Row(
        "… from Ctrl-C to the exit, which reads the recording back",
        f"{gpuprof.seconds_to_stop:.1f} s, {gpuprof.peak_bytes / MB:.0f} MB",
    )
