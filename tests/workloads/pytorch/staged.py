"""Runs cases that do a fixed amount of work, and leave what they know of it in truth.json.

A case that is named runs at once. Those from stdin are forked from one process, as in cases.py.
They stop in `attach_here` until a line comes, so they know what a late recorder has seen.
"""

import functools
import json
import os
import select
import statistics
import sys
import time
from pathlib import Path

import torch

IS_LATE = not sys.argv[1:]
MIB = 1 << 20
# Not a function of ours, whose line would be the one that made every tensor.
empty = functools.partial(torch.empty, dtype=torch.uint8, device="cuda")
truth = {"has_died": False}
step_starts = []


def read_line():
    # Unbuffered, since the server and its children share stdin.
    return sys.stdin.buffer.raw.readline().decode()


def attach_here(meanwhile=None):
    if IS_LATE:
        torch.cuda.synchronize()
        step_starts.clear()
        Path("case.pid").write_text(str(os.getpid()))
        print("attach now", flush=True)
        while meanwhile and not select.select([sys.stdin], [], [], 0)[0]:
            meanwhile()
        read_line()


def count_step():
    step_starts.append(time.monotonic())


def finish(status=0):
    """Frees nothing, so that the allocator's last figures are those that the case has told."""
    lengths = [end - start for start, end in zip(step_starts, step_starts[1:])]
    truth.update(pid=os.getpid(), step_count=len(step_starts), step_seconds=lengths)
    truth["median_seconds"] = statistics.median(lengths or [0])
    Path("truth.json").write_text(json.dumps(truth))
    os._exit(status)


def run(cases, name):
    try:
        cases[name]()
    except torch.OutOfMemoryError:
        truth["has_died"] = True
        finish(1)
    finish()


def main(cases):
    if not IS_LATE:
        run(cases, sys.argv[1])
    # The first optimizer imports as much again.
    torch.optim.SGD([torch.zeros(1)])
    print("ready", flush=True)
    while name := read_line().strip():
        Path("truth.json").unlink(missing_ok=True)
        child = os.fork()
        if child == 0:
            run(cases, name)
        os.waitpid(child, 0)
        assert Path("truth.json").exists()
        print("ended", flush=True)
