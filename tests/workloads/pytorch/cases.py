"""Runs a script's cases: one that is named, for a while, or each that is asked for on stdin.

Importing PyTorch takes longer than a case, so those from stdin are forked from one process. Each
writes case.pid and says `ready` once it is in its loop, and goes on until the next line comes.
"""

import itertools
import math
import operator
import os
import signal
import sys
import time
from pathlib import Path

import torch

WARM_UP = 3
state = {"name": "", "seconds": 30.0, "end": math.inf, "is_stopped": False}


def is_over(step):
    """Call once a step, with its number."""
    if step == WARM_UP:
        Path("case.pid").write_text(str(os.getpid()))
        print(f"ready: {state['name']}.", flush=True)
        state["end"] = time.monotonic() + state["seconds"]
    if state["is_stopped"] or time.monotonic() > state["end"]:
        torch.cuda.synchronize()
        return True
    return False


def is_recorded():
    """Whether the test has said that gpuprof is attached."""
    return os.path.exists(f"recording-{os.getpid()}")


def steps():
    return itertools.takewhile(lambda step: not is_over(step), itertools.count())


def until_over(batches):
    # Not a generator, whose own line would be the one that waits for a batch.
    return map(operator.itemgetter(1), zip(steps(), batches))


def use_cpu(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def run(cases, words):
    state["name"] = " ".join(words)
    cases[words[0]](*(word == "repaired" for word in words[1:]))


def main(cases):
    if sys.argv[1:]:
        state["seconds"] = float(sys.argv[1])
        return run(cases, sys.argv[2:])
    # The first optimizer imports as much again.
    torch.optim.SGD([torch.zeros(1)])
    print("ready", flush=True)
    line = sys.stdin.readline()
    while line.strip():
        child = os.fork()
        if child == 0:
            signal.signal(signal.SIGUSR1, lambda *_: state.update(is_stopped=True))
            run(cases, line.split())
            sys.exit()
        line = sys.stdin.readline()
        os.kill(child, signal.SIGUSR1)
        assert os.waitpid(child, 0)[1] == 0
