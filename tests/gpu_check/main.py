"""Checks gpuprof against this machine's GPU, with torch.profiler and nvidia-smi as references."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from gpu_check import archives
from gpu_check.checks import GROUPS
from gpu_check.machine import Machine
from gpu_check.outcomes import Failed
from gpu_check.sessions import Sessions
from gpu_check.steps import Steps
from gpu_check.table import Table

HERE = Path(__file__).resolve().parent
# What is left of 8 minutes is for reading the last step's output, and for the archives.
DEADLINE_SECONDS = 450
REFUSED = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("--gpuprof", type=Path, default=HERE / "gpuprof", help="the binary [the one beside run]")
    add("--python", default="python3", help="an interpreter that has PyTorch [%(default)s]")
    add(
        "--out",
        type=Path,
        default=os.environ.get("OUT") or "gpu-check-results",
        help="the folder for the results [$OUT, or else gpu-check-results]",
    )
    add(
        "--only",
        nargs="+",
        choices=GROUPS,
        default=GROUPS,
        metavar="GROUP",
        help=f"run only these, of: {', '.join(GROUPS)}",
    )
    add(
        "--deadline",
        type=float,
        default=DEADLINE_SECONDS,
        metavar="SECONDS",
        help="end all steps by then [%(default)s]",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as work:
        steps = Steps(Path(work), arguments.deadline)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: steps.interrupt())
        machine = Machine(steps, arguments.gpuprof, arguments.python, HERE / "jobs")
        try:
            machine.refuse_if_no_device()
            arguments.out.mkdir(parents=True, exist_ok=True)
        except (Failed, OSError) as refusal:
            print(refusal, file=sys.stderr)
            return REFUSED

        table = Table(arguments.out, steps)
        sessions = Sessions(machine)
        # All are listed before any runs, so that each process can do the work of every group.
        rows = [
            (group, name, check)
            for group, checks in GROUPS.items()
            if group in arguments.only
            for name, check in checks(machine, sessions)
        ]
        for row in rows:
            table.add(*row)
        table.add("results", "exit statuses", sessions.exit_statuses)
        table.add("results", "archives", lambda: archives.write(Path(work), arguments.out))
    print(f"\n{table.totals()}\nThe results are in {arguments.out}.")
    return int(table.has_failure())


if __name__ == "__main__":
    sys.exit(main())
