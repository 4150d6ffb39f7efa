"""What gpuprof says of a recording or a trace, through its public commands."""

from __future__ import annotations

import copy
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from .outcomes import Failed
from .steps import Step, Steps
from .work import Work, of_kind

CALL_KINDS = {"launch": "kernel", "copy": "copy", "memset": "memset"}
# For the difference between two readings of the wall clock.
MARGIN_SECONDS = 0.02


class Exports:
    def __init__(self, gpuprof: Path, steps: Steps, path: Path) -> None:
        self.gpuprof, self.steps, self.path = gpuprof, steps, path
        self.name = path.stem
        self.part_flags: list[str] = []
        self.texts: dict[str, str] = {}

    def ask(self, topic: str, verb: str, *flags: str) -> str:
        name = f"{self.name}.{topic}"
        if name not in self.texts:
            command = [self.gpuprof, verb, self.path, *flags, *self.part_flags]
            self.texts[name] = self.steps.run(name, command).read("stdout")
        return self.texts[name]

    def export(self, flag: str, value: str) -> list[str]:
        return self.ask(value, "export", flag, value).split("\n")[:-1]

    def report(self) -> Any:
        return json.loads(self.ask("report", "report", "--json"))

    def findings(self, kind: str) -> list[Any]:
        return [finding for finding in self.report()["findings"] if finding["kind"] == kind]

    def table(self, name: str) -> list[dict[str, str]]:
        heading, *rows = (line.split("\t") for line in self.export("--format", name) or [""])
        return [dict(zip(heading, row)) for row in rows]

    def weight(self, view: str, *words: str) -> int:
        """Of the stacks that hold all the words."""
        lines = (line.rsplit(" ", 1) for line in self.export("--view", view))
        return sum(int(weight) for stack, weight in lines if all(word in stack for word in words))

    def operations(self) -> list[Work]:
        return [
            Work(
                kind=row["kind"],
                name=row["full_name"] or row["kernel"],
                call=row["call"],
                count=int(row["count"]),
                microseconds=float(row["microseconds"]),
                bytes=int(row["bytes"] or 0),
                frames=row["stack"].split(";"),
            )
            for row in self.table("operations")
        ]


class Recording(Exports):
    """`reports` is what the job said of the work that was recorded."""

    def __init__(self, gpuprof: Path, recorder: Step, reports: dict[str, Any]) -> None:
        steps = recorder.steps
        super().__init__(gpuprof, steps, steps.folder / f"{recorder.name}.gpuprof")
        if not self.path.exists():
            raise recorder.failure()
        self.reports = reports
        lines = recorder.read("stderr").splitlines()
        self.caveats = [line for line in lines if line.startswith(("Note: ", "Lost: "))]

    def part(self, name: str, reports: dict[str, Any]) -> Recording:
        """The time in which the job ran one command, which gave those `reports`."""
        started = self.report()["recordings"][0]["started"]
        zero = datetime.strptime(started, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
        start = max(0, reports["start"] - zero - MARGIN_SECONDS)
        end = reports["end"] - zero + MARGIN_SECONDS
        part = copy.copy(self)
        part.name = f"{self.name}.{name}"
        part.part_flags = ["--from", f"{start:.3f}", "--to", f"{end:.3f}"]
        part.reports = reports
        return part

    def measured(self) -> list[Work]:
        """What CUPTI saw."""
        operations = self.operations()
        if not of_kind("kernel", operations):
            raise Failed(f"{self.path.name} has no measured kernel. {' '.join(self.caveats)}")
        return operations

    def probed(self) -> list[Work]:
        """What the uprobes saw. They cannot know its time on the GPU."""
        return [
            Work(
                kind=CALL_KINDS[row["kind"]],
                name=row["kernel_in_full"],
                call=row["function"],
                count=int(row["calls"]),
                microseconds=0,
                bytes=int(row["calls"]) * int(row["bytes_each"] or 0),
                frames=row["stack"].split(";"),
                operator=operator_in(row["kernel"]),
            )
            for row in self.table("calls")
            if row["kind"] in CALL_KINDS and not row["error"]
        ]


def operator_in(label: str) -> str:
    """That which gpuprof gives for a kernel whose name it does not know."""
    match = re.search(r"aten::\w+", label)
    return match[0] if match else ""
