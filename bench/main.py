"""Measures what gpuprof costs, beside its peers. `cargo xtask bench overhead` starts this."""

from __future__ import annotations

import argparse
import functools
import os
import sys
import tempfile
import time
from pathlib import Path

from overhead.host import MOST_STOLEN, Ticks
from overhead.measures import MEASURES
from overhead.setting import Failure, Setting
from overhead.table import HEADING


def measure_names(text: str) -> list[str]:
    for name in text.split(","):
        if name not in MEASURES:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(MEASURES)}")
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuprof", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--tools", type=Path, required=True, help="the folder of fetched tools")
    parser.add_argument(
        "--only", type=measure_names, default=list(MEASURES), help=", ".join(MEASURES)
    )
    parser.add_argument("--brief", action="store_true", help="one short round of each measure")
    parser.add_argument("--rounds", type=int, help="this many rounds of each measure")
    parser.add_argument("--few-peers", action="store_true", help="only peers that a target names")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not os.access(arguments.gpuprof, os.X_OK):
        parser.error(f"{arguments.gpuprof} is not a program")
    if os.geteuid() != 0:
        parser.error("this needs root, for eBPF")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    table, failed, disturbed = [HEADING], [], []
    scratch = functools.partial(tempfile.TemporaryDirectory, prefix="gpuprof-bench-")
    with scratch() as folder, scratch(dir="/dev/shm") as folder_in_memory:
        setting = Setting(
            gpuprof=arguments.gpuprof.resolve(),
            tools=arguments.tools.resolve(),
            folder=Path(folder).resolve(),
            folder_in_memory=Path(folder_in_memory),
            is_brief=arguments.brief,
            chosen_rounds=arguments.rounds,
            wants_all_peers=not arguments.few_peers,
        )
        setting.prepare()
        for name in arguments.only:
            start, ticks = time.monotonic(), Ticks.now()
            try:
                table.extend(map(str, MEASURES[name](setting)))
                seconds, stolen = time.monotonic() - start, ticks.stolen_since()
                print(f"{name} took {seconds:.0f} s; the host stole {stolen:.1%}", file=sys.stderr)
                if stolen > MOST_STOLEN:
                    disturbed.append(name)
            except Failure as failure:
                failed.append(name)
                print(f"error: {name}: {failure}", file=sys.stderr)

    print("\n".join(table))
    if arguments.brief:
        print(
            "A brief run only shows that the benchmark works. Ignore its figures.", file=sys.stderr
        )
    elif disturbed:
        again = f"--only {','.join(disturbed)}"
        print(f"warning: the host was busy, so run these again later: {again}", file=sys.stderr)
    if failed:
        print(f"error: no figures for {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
