"""A job's side of `overhead/job.py`: it works from one line on stdin until the next."""

from __future__ import annotations

import collections
import functools
import json
import os
import select
import time
import types
from typing import Any, Callable, Dict

# Does some milliseconds of work. Its `seconds` over its `units` is what that work costs.
Block = Callable[[], Dict[str, float]]


def serve(block: Block) -> None:
    """Answers each stretch of work with the sums of what its blocks returned."""
    print("{}", flush=True)
    while os.read(0, 1):
        sums: dict[str, float] = collections.defaultdict(float)
        start = time.monotonic()
        while not sums or not select.select([0], [], [], 0)[0]:
            for name, figure in block().items():
                sums[name] += figure
        sums["wall"] = time.monotonic() - start
        os.read(0, 1)
        print(json.dumps(sums), flush=True)


def renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A copy with a code object of its own, which profilers take for another function."""
    code = function.__code__.replace(co_name=name, co_qualname=name)
    return types.FunctionType(code, function.__globals__)


def _descend(levels: list[Callable[..., None]], innermost: Callable[[], None]) -> None:
    if levels:
        levels[0](levels[1:], innermost)
    else:
        innermost()


def serve_at_depth(frames: int, block: Block) -> None:
    """Serves so that a function called by `block` is that many frames deep."""
    others = ["<module>", "serve_at_depth", "_descend", "serve", "block", "its callee"]
    levels = [renamed(_descend, f"level_{depth}") for depth in range(frames - len(others))]
    _descend(levels, functools.partial(serve, block))
