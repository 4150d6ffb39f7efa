"""Runs one of `jobs/`. It works only when told to, so it knows all that a profiler should see."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Dict, Mapping, Sequence

from .setting import JOB_CPU, JOBS, Failure, Setting

# The sums of what a job's blocks returned.
Tally = Dict[str, float]

PATIENCE_SECONDS = 120
TURN_SECONDS = 0.015


def cost(tally: Tally) -> float:
    return tally["seconds"] / tally["units"]


def total(*tallies: Tally) -> Tally:
    return {name: sum(tally[name] for tally in tallies) for name in tallies[0]}


def take_the_job_cpu() -> None:
    os.sched_setaffinity(0, [JOB_CPU])
    # So that the machine's other processes take little of it. A container may forbid this.
    with contextlib.suppress(PermissionError):
        os.nice(-20)


class Job:
    def __init__(
        self,
        setting: Setting,
        script: Sequence[str],
        python: str = "python3.12",
        variables: Mapping[str, str] | None = None,
        runner: Sequence[str | Path] = (),
        twin: Job | None = None,
    ) -> None:
        """`runner` comes between the interpreter and the script.

        A `twin` is the same job, never profiled. The two take turns, and the twin's time becomes
        the unit of cost, which cancels changes in the machine's speed.
        """
        self.twin = twin
        self.script, self.python, self.variables = script, python, dict(variables or {})
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [setting.python(python), *runner, JOBS / script[0], *script[1:]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            env={**os.environ, **self.variables},
            preexec_fn=take_the_job_cpu,
        )
        self.pid = self._process.pid

    def __enter__(self) -> Job:
        try:
            self._answer()
        except BaseException:
            self._process.kill()
            raise
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                self._process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()
            self._log.close()

    def start(self) -> None:
        assert self._process.stdin
        self._process.stdin.write(b"\n")

    def stop(self) -> Tally:
        self.start()
        return self._answer()

    def run(self, seconds: float) -> Tally:
        if self.twin is None:
            return self._run_alone(seconds)
        turns: list[tuple[Tally, Tally]] = []
        start = time.monotonic()
        while not turns or time.monotonic() < start + seconds:
            turns.append((self._run_alone(TURN_SECONDS), self.twin.run(TURN_SECONDS)))
        units = sum(own["units"] * cost(twins) for own, twins in turns)
        return {
            **total(*(own for own, _ in turns)),
            "units": units,
            "wall": time.monotonic() - start,
        }

    def _run_alone(self, seconds: float) -> Tally:
        self.start()
        time.sleep(seconds)
        return self.stop()

    def _answer(self) -> Tally:
        output = self._process.stdout
        assert output
        if not select.select([output], [], [], PATIENCE_SECONDS)[0]:
            raise Failure(f"{self.script[0]} does not answer")
        line = output.readline()
        if not line:
            status = self._process.wait()
            self._log.seek(0)
            said = self._log.read().decode(errors="replace")
            raise Failure(f"{self.script[0]} ended with status {status}. It said:\n{said}")
        return dict(json.loads(line))
