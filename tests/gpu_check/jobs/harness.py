"""How a job talks to the check: through stdout and stdin."""

from __future__ import annotations

import ctypes
import json
import os
import sys

PR_SET_PTRACER = 0x59616D61


def report(**facts: object) -> None:
    print("report", json.dumps(facts), flush=True)


def pause(name: str) -> None:
    """Waits while the check looks at this process."""
    # Under Yama, an ordinary user's gpuprof could otherwise read only its own children.
    # This lets in all that the check starts. The parent may be just one gpuprof among them.
    check = int(os.environ.get("GPU_CHECK_PID", os.getppid()))
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(check), 0, 0, 0)
    print("paused", name, flush=True)
    sys.stdin.readline()
