"""The agent's memory, in a short run and one ten times as long, and the recording's size.

Peak resident memory counts the 16 MiB ring buffer twice, and leaves out the other eBPF maps.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ..gpuprof import Gpuprof
from ..job import Job, Tally
from ..setting import Setting
from ..table import Row, result

MB = 1e6
SHORT_SECONDS = 6
# What counts as flat.
MOST_GROWTH = 1.1


class Run(NamedTuple):
    tally: Tally
    peak_bytes: int
    recording_bytes: int


def record(setting: Setting, job: Job, view: str, seconds: float) -> Run:
    with job, Gpuprof(setting, job) as gpuprof:
        tally = job.run(setting.seconds(seconds))
    gpuprof.view(view, must_hold="hot_spot")
    return Run(tally, gpuprof.peak_bytes, gpuprof.recording.stat().st_size)


def memory_rows(job: str, short: Run, long: Run, most_mb: int) -> Iterator[Row]:
    peak, growth = max(short.peak_bytes, long.peak_bytes) / MB, long.peak_bytes / short.peak_bytes
    yield Row(
        f"Agent memory on {job}",
        f"{peak:.0f} MB",
        "",
        f"under {most_mb} MB",
        result(peak < most_mb),
    )
    yield Row(
        f"… in {long.tally['wall']:.0f} s, against a tenth as long",
        f"{long.peak_bytes / MB:.0f} and {short.peak_bytes / MB:.0f} MB",
        f"{growth:.2f}×",
        f"flat: at most {MOST_GROWTH}",
        result(growth <= MOST_GROWTH),
    )


def on_plain_python(setting: Setting) -> Iterator[Row]:
    short, long = (
        record(
            setting,
            Job(setting, ["steady.py"], variables=setting.simulated_gpu),
            "launches",
            seconds,
        )
        for seconds in (SHORT_SECONDS, 10 * SHORT_SECONDS)
    )
    yield from memory_rows("plain Python", short, long, most_mb=64)
    seconds = long.tally["wall"]
    size = long.recording_bytes / MB / seconds * 60
    yield Row(
        f"Recording of steady training, 500 pairs of stack and kernel, at 20,000 launches a second "
        f"({long.tally['events'] / seconds:,.0f} made)",
        f"{size:.2f} MB a minute",
        "",
        "under 2 MB",
        result(size < 2),
    )


def on_pytorch(setting: Setting) -> Iterator[Row]:
    short, long = (
        record(setting, Job(setting, ["training.py"], "pytorch"), "cpu", seconds)
        for seconds in (SHORT_SECONDS, 10 * SHORT_SECONDS)
    )
    yield from memory_rows("PyTorch", short, long, most_mb=200)
