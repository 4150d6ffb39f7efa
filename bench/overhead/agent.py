"""A profiler's process, from its start to Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Sequence, TypeVar

from .job import PATIENCE_SECONDS, Job
from .setting import Failure

Self = TypeVar("Self", bound="Agent")


class Agent:
    """Is attached inside a `with`. After that, its output has been checked."""

    # How long the job should run before anything is measured.
    settling_seconds = 0.5
    # How long it needs to watch the job, to have something in its output.
    least_seconds = 0.0
    # How long after its exit the job may still be slowed.
    lingering_seconds = 0.0

    def __init__(self, job: Job, command: Sequence[str | Path]) -> None:
        self.job, self.command = job, command
        self.name = Path(command[0]).name
        self.peak_bytes = 0
        self._log = Path("agent.log")

    def is_attached(self) -> bool:
        raise NotImplementedError

    def check(self) -> None:
        """Fails unless the tool really profiled."""
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        self.started = time.monotonic()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.job.variables, "PYTHONUNBUFFERED": "1"},
                # A shell starts its background commands with Ctrl-C ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self._wait_until("attach", lambda: self._has_ended() or self.is_attached())
        self._expect_running()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None:
            self._kill()
            return
        self._expect_running()
        interrupted = time.monotonic()
        self.interrupt()
        self._wait_until("stop", self._has_ended)
        self.seconds_to_stop = time.monotonic() - interrupted
        time.sleep(self.lingering_seconds)
        self.check()

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid() gives. /proc/PID/stat counts only in ticks of 10 ms.
        return time.clock_gettime(~self.pid << 3 | 2)

    def said(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.name} {what}, on {self.job.script[0]}. It said:\n{self.said()}")

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def _has_ended(self) -> bool:
        """Notes the peak on the way, since the one that wait4() gives starts at the parent's."""
        if self._process.poll() is not None:
            return True
        status = Path(f"/proc/{self.pid}/status").read_text()
        if peak := re.search(r"VmHWM:\s+(\d+) kB", status):
            self.peak_bytes = max(self.peak_bytes, int(peak[1]) * 1024 - self._simulator_bytes())
        return False

    def _simulator_bytes(self) -> int:
        """The simulated NVML maps the simulated GPU's log of kernels, which no real one has."""
        with contextlib.suppress(OSError):
            mappings = Path(f"/proc/{self.pid}/smaps").read_text()
            if resident := re.search(r"/timeline\n(?:.*\n)*?Rss:\s+(\d+) kB", mappings):
                return int(resident[1]) * 1024
            if "[heap]" in mappings:
                return 0
        # It is ending, and its memory can no longer be told apart.
        return sys.maxsize

    def _expect_running(self) -> None:
        if self._has_ended():
            raise self.failure(f"ended early, with status {self.status}")

    def _wait_until(self, step: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            while not is_done():
                if time.monotonic() > deadline:
                    raise self.failure(f"did not {step}")
                time.sleep(0.005)
        except BaseException:
            self._kill()
            raise

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
