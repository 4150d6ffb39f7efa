"""Reads where each thread of a torch.profiler trace was, and which CUDA calls it made."""

import gzip
import json
import re
from collections import defaultdict, namedtuple

CALLS = {"cuda_runtime", "cuda_driver", "Runtime"}
OPERATORS = {"cpu_op", "user_annotation", "Operator"}
OPERATIONS = {
    "kernel": "kernel",
    "Kernel": "kernel",
    "gpu_memcpy": "copy",
    "Memcpy": "copy",
    "gpu_memset": "memset",
    "Memset": "memset",
}

# From `time` on, in seconds, the thread is at `place`: its frames, root first. `call` may be None.
Moment = namedtuple("Moment", "time place call")
Call = namedtuple("Call", "name operations")
Operation = namedtuple("Operation", "what name nanoseconds stream bytes grid block")
Span = namedtuple("Span", "end place is_python")


def read_threads(path):
    """The moments of each thread that calls CUDA, the main thread's first."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        events = [event for event in json.load(file)["traceEvents"] if event.get("ph") == "X"]
    # What encloses an event comes before it. A call encloses nothing.
    events.sort(key=lambda event: (event["ts"], event.get("cat") in CALLS, -event["dur"]))

    operations, threads = defaultdict(list), defaultdict(list)
    for event in events:
        if event.get("cat") in OPERATIONS:
            operations[event["args"]["correlation"]].append(operation_of(event))
        else:
            threads[str(event["pid"]), str(event["tid"])].append(event)
    callers = [
        thread for thread in threads if any(event.get("cat") in CALLS for event in threads[thread])
    ]
    if not callers:
        raise SystemExit(f"{path} has no CUDA calls")
    callers.sort(key=lambda thread: thread[0] != thread[1])
    origin = min(threads[thread][0]["ts"] for thread in callers)
    return [list(moments_of(threads[thread], operations, origin)) for thread in callers]


def operation_of(event):
    details = event["args"]
    return Operation(
        OPERATIONS[event["cat"]],
        event["name"],
        round(event["dur"] * 1000),
        details["stream"],
        details.get("bytes", 0),
        details.get("grid", (1, 1, 1)),
        details.get("block", (1, 1, 1)),
    )


def span_of(event, parent):
    """Operators make a place only where the trace gives no Python stack."""
    end, stack = event["ts"] + event["dur"], event.get("args", {}).get("Call stack")
    if stack:
        return Span(end, tuple(reversed(stack.split(";"))), True)
    if event["cat"] == "python_function":
        # Built-in methods are named with their object's address.
        frame = re.sub(r" at 0x\w+", "", event["name"])
        return Span(end, (*parent.place, frame) if parent.is_python else (frame,), True)
    if parent.is_python:
        return Span(min(end, parent.end), parent.place, True)
    return Span(end, (*parent.place, re.sub(r"#\d+$", "", event["name"])), False)


def moments_of(events, operations, origin):
    def moment(microseconds, call=None):
        return Moment((microseconds - origin) / 1e6, spans[-1].place, call)

    spans = [Span(float("inf"), (), False)]
    has_functions = any(event.get("cat") == "python_function" for event in events)
    frames = {"python_function"} if has_functions else OPERATORS
    for event in events:
        while spans[-1].end <= event["ts"] and len(spans) > 1:
            ended = spans.pop()
            # Between operators that carry stacks, the last of those is the best guess.
            if has_functions or not ended.is_python:
                yield moment(ended.end)
        if event.get("cat") in frames:
            spans.append(span_of(event, spans[-1]))
            yield moment(event["ts"])
        elif event.get("cat") in CALLS:
            call = Call(event["name"], operations.get(event["args"]["correlation"], []))
            yield moment(event["ts"], call)
