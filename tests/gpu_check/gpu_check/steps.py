"""Runs commands, each with its own time limit and log files, under one deadline."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Container, Mapping, Sequence

from .outcomes import Failed, OutOfTime

USUAL_SECONDS = 45
# A process that is stuck in the driver outlives even SIGKILL.
DYING_SECONDS = 2
ERROR_LINE = re.compile(r"error:|[\w.]*(Error|Exception)\b")


class Step:
    """A command with all its descendants, which end when a `with` on it does."""

    def __init__(
        self, steps: Steps, name: str, command: Sequence[str], seconds: float, env: dict[str, str]
    ) -> None:
        self.steps, self.name, self.command = steps, name, command
        self.start = time.monotonic()
        self.allow(seconds)
        self.seconds: float | None = None
        with self.log("stdout").open("wb") as stdout, self.log("stderr").open("wb") as stderr:
            self.process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=steps.folder,
                env=env,
                start_new_session=True,
            )

    def __enter__(self) -> Step:
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.monotonic() - self.start
        # It has not been reaped, so this number cannot have passed to someone else's group.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(DYING_SECONDS)

    def allow(self, seconds: float) -> None:
        """Sets its time limit afresh."""
        self.allowed_seconds = seconds
        self.limit = time.monotonic() + seconds

    def log(self, stream: str) -> Path:
        return self.steps.folder / f"{self.name}.{stream}"

    def read(self, stream: str) -> str:
        return self.log(stream).read_text("utf-8", "replace")

    def each_report(self) -> list[dict[str, Any]]:
        """What a job has said through `harness.report`."""
        return [json.loads(text) for text in re.findall(r"report (\{.*\})\n", self.read("stdout"))]

    def reports(self) -> dict[str, Any]:
        return {key: value for report in self.each_report() for key, value in report.items()}

    def wait_for(self, stream: str, text: str) -> None:
        self.wait_until(lambda: text in self.read(stream) or self.status() is not None)
        if text not in self.read(stream):
            raise self.failure()

    def send(self, line: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{line}\n".encode())

    def finish(self, allowed: Container[int | None] = (0,)) -> Step:
        assert self.process.stdin
        self.process.stdin.close()
        self.wait_until(lambda: self.status() is not None)
        if self.status() not in allowed:
            raise self.failure()
        return self

    def status(self) -> int | None:
        """As a shell gives it. This leaves the process unreaped."""
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        was_killed = ended.si_code != os.CLD_EXITED
        return ended.si_status + 128 * was_killed

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self.steps.fail_if_over(f"{self.name} was stopped")
            if time.monotonic() > self.limit:
                raise Failed(f"{self.name} was stopped after {self.allowed_seconds:.0f} s")
            time.sleep(0.01)

    def failure(self) -> Failed:
        # gpuprof's summary follows a job's traceback.
        lines = self.read("stderr").strip().splitlines()
        telling = [line for line in lines if ERROR_LINE.match(line)] or lines or ["no message"]
        return Failed(f"{self.name} ended with status {self.status()}: {telling[-1][:300]}")


class Steps:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        self.start_time = time.monotonic()
        self.seconds = seconds
        self.why_over = f"the deadline is {seconds:.0f} s"
        self.started: list[Step] = []

    def interrupt(self) -> None:
        self.seconds = 0
        self.why_over = "the check was interrupted"

    def fail_if_over(self, what: str, share: float = 1) -> None:
        """`share` is the part of the whole time in which that may go on."""
        if time.monotonic() - self.start_time > share * self.seconds:
            raise OutOfTime(f"{what}, as {self.why_over}")

    def start(
        self,
        name: str,
        command: Sequence[object],
        seconds: float = USUAL_SECONDS,
        variables: Mapping[str, str] | None = None,
    ) -> Step:
        self.fail_if_over(f"{name} was not started")
        # With sudo's variables, gpuprof would write as a user who cannot enter this folder.
        env = {key: value for key, value in os.environ.items() if not key.startswith("SUDO_")}
        try:
            step = Step(self, name, list(map(str, command)), seconds, {**env, **(variables or {})})
        except OSError as error:
            raise Failed(f"cannot run {command[0]}: {error.strerror}") from error
        self.started.append(step)
        return step

    def run(
        self,
        name: str,
        command: Sequence[object],
        seconds: float = USUAL_SECONDS,
        variables: Mapping[str, str] | None = None,
    ) -> Step:
        with self.start(name, command, seconds, variables) as step:
            return step.finish()
