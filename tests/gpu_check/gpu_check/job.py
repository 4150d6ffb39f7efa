"""A process that takes commands, as `harness.Server` does."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Any

from .outcomes import Failed, Skipped
from .steps import USUAL_SECONDS, Step

# The first import may read gigabytes from a cold disk, and a workload may have to be compiled.
START_SECONDS = 90
# Jobs stop a little before the deadline, so that what they did can still be read.
SHARE_OF_TIME = 0.9
# gpuprof sums like calls over 100 ms. With this around a run, no sum is partly outside it.
GAP_SECONDS = 0.12
ANY_STATUS = range(256)


class Job:
    """`step` is the process, or the gpuprof that launched it."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.answers = 0
        self.is_ready = False
        self.workload: str | None = None
        self.pid = 0
        # None until it has ended, and if it would not.
        self.exit_status: int | None = None

    def wait_for_start(self) -> None:
        self.pid = self.answer(START_SECONDS)["pid"]

    def tell(self, *command: str) -> None:
        self.is_ready = False
        self.step.send(" ".join(command))

    def answer(self, seconds: float) -> dict[str, Any]:
        def has_answered() -> bool:
            return len(self.step.each_report()) > self.answers

        def is_over() -> bool:
            self.step.steps.fail_if_over(f"{self.step.name} was stopped", SHARE_OF_TIME)
            return has_answered() or self.step.status() is not None

        self.step.allow(seconds)
        self.step.wait_until(is_over)
        if not has_answered():
            raise self.step.failure()
        facts = self.step.each_report()[self.answers]
        self.answers += 1
        self.is_ready = True
        if "unavailable" in facts:
            raise Skipped(facts["unavailable"])
        return facts

    def ask(self, *command: str, seconds: float = USUAL_SECONDS) -> dict[str, Any]:
        self.tell(*command)
        return self.answer(seconds)

    def prepare(self, workload: str) -> None:
        if self.workload != workload:
            self.workload = None
            self.ask("prepare", workload, seconds=START_SECONDS)
            self.workload = workload

    def run(self) -> dict[str, Any]:
        time.sleep(GAP_SECONDS)
        facts = self.ask("run")
        time.sleep(GAP_SECONDS)
        return facts

    def end(self) -> None:
        """Lets a gpuprof that launched it finish its recording, even if the job is stuck."""
        with self.step, contextlib.suppress(Failed):
            if not self.is_ready and not self.pid:
                return
            if not self.is_ready and self.step.status() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
            self.step.allow(USUAL_SECONDS)
            self.step.finish(ANY_STATUS)
            self.exit_status = self.step.status()
