"""What gpuprof says of a recording or a trace, through its public commands."""

from __future__ import annotations

from pathlib import Path

from .outcomes import Failed
from .steps import Step, Steps
from .work import Work, of_kind

CALL_KINDS = {"launch": "kernel", "copy": "copy", "memset": "memset"}


class Exports:
    def __init__(self, gpuprof: Path, steps: Steps, path: Path) -> None:
        self.gpuprof, self.steps, self.path = gpuprof, steps, path
        self.texts: dict[str, str] = {}

    def export(self, flag: str, value: str) -> list[str]:
        if value not in self.texts:
            command = [self.gpuprof, "export", self.path, flag, value]
            self.texts[value] = self.steps.run(f"{self.path.stem}.{value}", command).read("stdout")
        return self.texts[value].split("\n")[:-1]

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
    def __init__(self, gpuprof: Path, recorder: Step, path: Path) -> None:
        super().__init__(gpuprof, recorder.steps, path)
        self.reports = recorder.reports()
        lines = recorder.read("stderr").splitlines()
        self.caveats = [line for line in lines if line.startswith(("Note: ", "Lost: "))]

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
            )
            for row in self.table("calls")
            if row["kind"] in CALL_KINDS and not row["error"]
        ]
