"""`computing.py FRAMES SLEEPERS`: computes at that depth, beside that many sleeping threads."""

from __future__ import annotations

import sys
import threading
import time

import native
from serving import serve_at_depth


def hot_spot() -> None:
    # In pieces, since a profiler inside the process can only run between them.
    for _ in range(100):
        native.library.work(50_000)


def block() -> dict[str, float]:
    start = time.monotonic()
    hot_spot()
    return {"seconds": time.monotonic() - start, "units": 1}


for _ in range(int(sys.argv[2])):
    threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
serve_at_depth(int(sys.argv[1]), block)
