"""Stock CUDA PyTorch on the simulated GPU, under default flags, so with tensors, steps and ranges.

One model trains on batches that keep the GPU busy, and on batches so small that the host sets the
pace. The first hides most of what the probes cost, and the second none. Both do real work on the
host, so the second's rounds differ by as much as the machine's speed does.
"""

from __future__ import annotations

from typing import Iterator

from ..gpuprof import Gpuprof
from ..job import Job
from ..setting import Setting
from ..table import Row, at_most, percent, result
from ..window import watch

MB = 1e6
BUDGET = 0.03
MOST_MB_A_MINUTE = 2


def gpu_bound(setting: Setting) -> Iterator[Row]:
    return measure(setting, "GPU-bound", batch_size=256)


def launch_bound(setting: Setting) -> Iterator[Row]:
    return measure(setting, "launch-bound", batch_size=1)


def measure(setting: Setting, kind: str, batch_size: int) -> Iterator[Row]:
    script, slowdowns, without_tensors = ["cuda_training.py", str(batch_size)], [], []
    with Job(setting, script, "torch-cuda", setting.prepare_cuda_torch()) as job:
        for _ in setting.rounds(5):
            slowdowns.append(watch(setting, Gpuprof(setting, job), seconds=4).slowdown)
            gpuprof = Gpuprof(setting, job, "--no-tensors")
            without_tensors.append(watch(setting, gpuprof, seconds=4).slowdown)
        with Gpuprof(setting, job) as gpuprof:
            tally = job.run(setting.seconds(60))

    gpuprof.view("launches", must_hold="hot_spot")
    report = gpuprof.report()
    # A hook that is not there is cheap.
    counts = [steps["count"] for steps in report["steps"]]
    if counts != [tally["units"]] or not report["tensors"]:
        raise gpuprof.failure(f"has no tensors, or {counts} of {tally['units']:.0f} steps")

    seconds = tally["wall"]
    yield Row(
        f"Slowdown on {kind} PyTorch training, at {tally['units'] / seconds:,.0f} steps and "
        f"{report['recordings'][0]['launches'] / seconds:,.0f} launches a second",
        percent(slowdowns),
        "",
        f"at most {BUDGET:.0%}",
        at_most(slowdowns, BUDGET),
    )
    yield Row("… with --no-tensors", percent(without_tensors))
    size = gpuprof.recording.stat().st_size / MB / seconds * 60
    target = f"under {MOST_MB_A_MINUTE} MB"
    yield Row(
        "… its recording", f"{size:.2f} MB a minute", "", target, result(size < MOST_MB_A_MINUTE)
    )
    lost = gpuprof.lost_events()
    what = f"… events lost, at {tally['tensors'] / seconds:,.0f} tensors a second"
    yield Row(what, f"{lost:,}", "", "none", result(lost == 0))
