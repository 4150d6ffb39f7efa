"""Blocks threads in awkward places, before and after the attach, and reports their tracebacks."""

import _thread
import functools
import os
import sys
import time

from harness import say, thread_id, wait_for_test

held = _thread.allocate_lock()
held.acquire()
block = held.acquire


def in_loop():
    for outer in range(3):
        count = 0
        while count < 5:
            count += 1
            if outer == 2 and count == 4:
                block()
    raise AssertionError


def in_long_call():
    return dict(
        first=len("a"),
        second=max(
            0,
            block(
                True,
                -1,
            ),
        ),
        third=len("b"),
    )


def in_generator():
    def produce():
        yield 1
        yield block()

    return sum(produce())


def in_handler():
    try:
        raise KeyError
    except KeyError:
        with open(os.devnull):
            block()


class Layer:
    def __init__(self, blocks):
        if blocks:
            block()

    def __call__(self, depth):
        return self(depth - 1) if depth else block()


def in_constructor():
    # Often enough for the interpreter to specialise the call.
    for turn in range(200):
        Layer(turn == 199)


def through_c():
    functools.partial(Layer(False), 40)()


def generated(source, name, file):
    scope = {"block": block}
    exec(compile(source, file, "exec"), scope)
    return scope[name]


padding = "    x = 1\n"
PLACES = [
    in_loop,
    in_long_call,
    in_generator,
    in_handler,
    in_constructor,
    through_c,
    generated("def huge():\n" + padding * 4990 + "    block()\n" + padding * 9, "huge", "huge.py"),
    generated("def gaps():\n" + padding + "\n" * 700 + "    block()\n", "gaps", "gaps.py"),
    generated("def шаг():\n    block()\n", "шаг", "训练_🚀_é.py"),
    generated("def latin():\n    block()\n", "latin", "caf\udce9.py"),
]


def traceback_of(frame):
    frames = []
    while frame:
        code = frame.f_code
        frames.append(f"{code.co_name} ({os.path.basename(code.co_filename)}:{frame.f_lineno})")
        frame = frame.f_back
    return ";".join(reversed(frames))


def run(place, ids):
    ids[_thread.get_ident()] = thread_id()
    place()


def is_asleep(tid):
    with open(f"/proc/self/task/{tid}/stat") as stat:
        return stat.read().rsplit(")")[-1].split()[0] == "S"


def block_threads(when):
    ids = {}
    for place in PLACES:
        _thread.start_new_thread(run, (place, ids))
    seen = None
    while True:
        time.sleep(0.05)
        frames = sys._current_frames()
        stacks = {tid: traceback_of(frames[ident]) for ident, tid in list(ids.items())}
        if stacks == seen and len(stacks) == len(PLACES) and all(map(is_asleep, stacks)):
            break
        seen = stacks
    for tid, stack in stacks.items():
        say("thread", when, tid, stack)


block_threads("before")
wait_for_test()
block_threads("after")
time.sleep(0.3)
os._exit(0)
