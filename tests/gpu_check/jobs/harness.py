"""How a job talks to the check: through stdout and stdin."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import sys
import time
from typing import Any, Callable, Dict, Optional

PR_SET_PTRACER = 0x59616D61
BUSY_SECONDS = 2
# The side of a square matrix whose product takes a large card a few milliseconds.
SIDE = 4096
PRODUCTS_A_WAIT = 8

Facts = Optional[Dict[str, Any]]
Run = Callable[[], Facts]


def report(**facts: object) -> None:
    print("report", json.dumps(facts), flush=True)


class Unavailable(Exception):
    """This interpreter cannot do what was asked, through no fault of gpuprof's."""


def need(package: str) -> None:
    if not importlib.util.find_spec(package):
        raise Unavailable(f"{package} is not installed for {sys.executable}")


class Server:
    """Does what each line of stdin asks, and answers with a report. Any error ends the process.

    A workload is a function that sets up and warms up, and returns the run that is compared.
    """

    def __init__(self, *workloads: Callable[[], Run]) -> None:
        self.workloads = {workload.__name__: workload for workload in workloads}
        self.prepared: Run | None = None

    def serve(self) -> None:
        # Under Yama, an ordinary user's gpuprof could otherwise read only its own children.
        check = int(os.environ.get("GPU_CHECK_PID", os.getppid()))
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(check), 0, 0, 0)
        report(pid=os.getpid())
        for line in sys.stdin:
            command, *arguments = line.split()
            start = time.time()
            try:
                facts = getattr(self, command)(*arguments) or {}
            except Unavailable as reason:
                facts = {"unavailable": str(reason)}
            report(start=start, end=time.time(), **facts)

    def prepare(self, workload: str) -> None:
        self.prepared = self.workloads[workload]()

    def run(self) -> Facts:
        assert self.prepared, "no workload has been prepared"
        return self.prepared()


def seconds_in(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def keeping_busy(multiply: Callable[[], Any], wait: Callable[[Any], object]) -> Run:
    """A run that only ever waits for the GPU, so that its own clock is the reference."""

    def wait_for_products(last: Any) -> None:
        wait(last)

    def run() -> Facts:
        start = time.perf_counter()
        waited = 0.0
        while time.perf_counter() - start < BUSY_SECONDS:
            products = [multiply() for _ in range(PRODUCTS_A_WAIT)]
            waited += seconds_in(wait_for_products, products[-1])
        return {"seconds": time.perf_counter() - start, "wait_seconds": waited}

    wait([multiply() for _ in range(2 * PRODUCTS_A_WAIT)][-1])
    return run
