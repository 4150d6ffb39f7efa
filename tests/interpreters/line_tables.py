"""Prints the line tables of some of the standard library, and what the interpreter makes of them.

Each line has a first line, a table in hex, and pairs of a bytecode offset and its line.
"""

import dis
import importlib.util
import types


def lines_of(code):
    if hasattr(code, "co_lines"):
        spans = [span for span in code.co_lines() if span[2] is not None and span[1] > span[0]]
    else:
        starts = list(dis.findlinestarts(code))
        ends = [start for start, _ in starts[1:]] + [len(code.co_code)]
        spans = [(start, end, line) for (start, line), end in zip(starts, ends) if end > start]
    return [f"{offset}:{line}" for start, end, line in spans for offset in (start, end - 2)]


def show(code):
    table = code.co_linetable if hasattr(code, "co_linetable") else code.co_lnotab
    print(code.co_firstlineno, table.hex(), *lines_of(code))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            show(constant)


for name in ["argparse", "asyncio.base_events", "_pydecimal", "tarfile", "typing", "unittest.mock"]:
    with open(importlib.util.find_spec(name).origin, "rb") as source:
        show(compile(source.read(), name, "exec"))
