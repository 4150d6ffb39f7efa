"""Runs gpuprof, and reads back what it recorded."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path
from typing import Any

from .agent import Agent
from .job import Job
from .setting import Setting

BUDGET_OFF = ("--budget", "off")


class Stacks:
    """A view of a recording."""

    def __init__(self, folded: str) -> None:
        rows = (line.rpartition(" ") for line in folded.splitlines())
        self.weights = {stack: int(weight) for stack, _, weight in rows}

    def under(self, function: str, holding: str = "") -> int:
        """The weight of the stacks that have this Python function, and this text."""
        return sum(
            weight
            for stack, weight in self.weights.items()
            if f";{function} (" in stack and holding in stack
        )

    def total(self) -> int:
        return sum(self.weights.values())


class Gpuprof(Agent):
    # The budget takes about a second to find its level.
    settling_seconds = 1.2
    # The kernel takes the probes out after the process has gone.
    lingering_seconds = 0.2

    def __init__(self, setting: Setting, job: Job, *flags: str) -> None:
        self.recording = Path("out.gpuprof")
        self.recording.unlink(missing_ok=True)
        super().__init__(job, [setting.gpuprof, "record", "-p", str(job.pid), *flags])

    def is_attached(self) -> bool:
        return "Press Ctrl-C" in self.said()

    def check(self) -> None:
        if self.status != 0:
            raise self.failure(f"ended with status {self.status}")
        # The summary counts launches only where eBPF ran.
        if not re.search(r"^Recorded .* launch", self.said(), re.MULTILINE):
            raise self.failure("did not record with eBPF")

    def view(self, name: str, *flags: str, must_hold: str) -> Stacks:
        """Fails unless some Python function's name starts with `must_hold`."""
        folded = self._read("export", "--view", name, *flags)
        if f";{must_hold}" not in folded:
            raise self.failure(f"has no {must_hold} in its {name} view")
        return Stacks(folded)

    def report(self) -> dict[str, Any]:
        return dict(json.loads(self._read("report", "--json")))

    def lost_events(self) -> int:
        """Those that never reached the agent, or came without their stack."""
        causes = "came faster than|could not be sent|not followed"
        counts = re.findall(rf"^Lost: ([\d,]+) .*(?:{causes})", self.said(), re.MULTILINE)
        return sum(int(count.replace(",", "")) for count in counts)

    def estimated_cost(self) -> float:
        """The share of a thread's time that the summary owns up to."""
        found = re.search(r"^Cost: ~([\d.]+)%", self.said(), re.MULTILINE)
        if not found:
            raise self.failure("did not state its cost")
        return float(found[1]) / 100

    def _read(self, *arguments: str) -> str:
        command = [self.command[0], *arguments, self.recording]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            raise self.failure(f"cannot read its recording ({result.stderr.strip()})")
        return result.stdout
