"""The rows so far: printed as they come, and saved each time, in case the check is killed."""

from __future__ import annotations

import json
import time
import traceback
from pathlib import Path

from .outcomes import FAIL, SKIPPED, STATUSES, Check, Failed, Outcome, OutOfTime, Skipped
from .steps import Steps


class Table:
    def __init__(self, folder: Path, steps: Steps) -> None:
        self.folder, self.steps = folder, steps
        self.rows: list[dict[str, str]] = []
        self.unfinished_groups: list[str] = []

    def add(self, group: str, name: str, check: Check) -> None:
        status, detail = self.outcome_of(group, check)
        self.rows.append({"group": group, "check": name, "status": status, "detail": detail})
        print(line(self.rows[-1]).encode("ascii", "backslashreplace").decode(), flush=True)
        self.save()

    def outcome_of(self, group: str, check: Check) -> Outcome:
        try:
            return check()
        except Skipped as reason:
            return Outcome(SKIPPED, str(reason))
        except Failed as reason:
            if isinstance(reason, OutOfTime) and group not in self.unfinished_groups:
                self.unfinished_groups.append(group)
            return Outcome(FAIL, str(reason))
        except Exception as error:
            with (self.steps.folder / "check.stderr").open("a", encoding="utf-8") as log:
                traceback.print_exc(file=log)
            return Outcome(FAIL, f"the check itself broke, see check.stderr: {error!r}")

    def has_failure(self) -> bool:
        return any(row["status"] == FAIL for row in self.rows)

    def totals(self) -> str:
        statuses = [row["status"] for row in self.rows]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in STATUSES)
        totals = f"{counts}, in {time.monotonic() - self.steps.start_time:.0f} s."
        if self.unfinished_groups:
            totals += (
                f"\nTime ran out. For the rest, run: --only {' '.join(self.unfinished_groups)}"
            )
        return totals

    def save(self) -> None:
        text = "\n".join([*map(line, self.rows), "", self.totals(), ""])
        (self.folder / "results.txt").write_text(text, "utf-8")
        steps = [
            {
                "name": step.name,
                "command": step.command,
                "status": step.process.returncode,
                "seconds": step.seconds,
            }
            for step in self.steps.started
        ]
        results = json.dumps({"rows": self.rows, "steps": steps}, indent=1)
        (self.folder / "results.json").write_text(results + "\n")


def line(row: dict[str, str]) -> str:
    status = row["status"].upper() if row["status"] == FAIL else row["status"]
    return f"{status:7}  {row['group']:13}  {row['check']:27}  {row['detail']}"
