"""The programs that the check runs, and what this machine allows them."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any, Iterator, Sequence

from .outcomes import Failed, Skipped, once
from .recording import Recording
from .steps import USUAL_SECONDS, Step, Steps

EXACT = ("--budget", "off")


class Machine:
    def __init__(self, steps: Steps, gpuprof: Path, python: str, jobs: Path) -> None:
        self.steps, self.gpuprof, self.jobs = steps, gpuprof.absolute(), jobs
        # Steps run in another folder. Following a link would leave a virtual environment.
        self.python = os.path.abspath(python) if "/" in python else python
        self.doctor = once(lambda: self.ask_doctor("doctor"))
        os.environ.update(
            GPU_CHECK_PID=str(os.getpid()),
            TORCHINDUCTOR_CACHE_DIR=str(steps.folder / "inductor"),
            TRITON_CACHE_DIR=str(steps.folder / "triton"),
            CUPY_CACHE_DIR=str(steps.folder / "cupy"),
            # A pool of compilers takes longer to start, and to end, than these few kernels do.
            TORCHINDUCTOR_COMPILE_THREADS="1",
        )

    def refuse_if_no_device(self) -> None:
        with self.steps.start("guard", self.job("guard")) as step:
            try:
                step.finish()
            except Failed as error:
                raise Failed(step.read("stderr").strip() or error) from error

    def job(self, script: str) -> list[str]:
        return [self.python, str(self.jobs / f"{script}.py")]

    def recorder(self, name: str, *flags: object) -> list[object]:
        return [self.gpuprof, "record", "--no-sudo", "-o", name, *flags]

    def record(self, name: str, job: Sequence[str], *flags: str) -> Recording:
        step = self.steps.run(name, self.recorder(name, *flags, "--", *job))
        return Recording(self.gpuprof, step, step.reports())

    @contextlib.contextmanager
    def attached(self, name: str, pid: int, *flags: str) -> Iterator[Step]:
        """Records a running process until the `with` ends."""
        with self.steps.start(name, self.recorder(name, "-p", pid, *flags)) as recorder:
            recorder.wait_for("stderr", "Press Ctrl-C to stop")
            yield recorder
            recorder.allow(USUAL_SECONDS)
            os.kill(recorder.process.pid, signal.SIGINT)
            recorder.finish()

    def ask_doctor(self, name: str, *flags: object) -> dict[str, dict[str, Any]]:
        """Its lines, by subject."""
        with self.steps.start(name, [self.gpuprof, "-v", "doctor", "--json", *flags]) as step:
            answer = step.finish(allowed=(0, 1)).read("stdout")
            if not answer:
                raise step.failure()
        return {line["subject"]: line for line in json.loads(answer)["checks"]}

    def need_ebpf(self) -> None:
        lines = self.doctor()
        for subject in ("eBPF", "uprobes"):
            if lines[subject]["status"] == "fail":
                raise Skipped(f"needs {subject}: {lines[subject]['finding']}")

    def has_ebpf(self) -> bool:
        try:
            self.need_ebpf()
        except Skipped:
            return False
        return True

    def nvidia_smi(self, name: str, query: str) -> list[list[str]]:
        command = ["nvidia-smi", f"--query-{query}", "--format=csv,noheader,nounits"]
        lines = self.steps.run(name, command).read("stdout").splitlines()
        return [line.split(", ") for line in lines if ", " in line]
