"""As `bursts.py`, but each launch comes from a call of a `torch.nn.Module`, inside eleven more."""

from __future__ import annotations

import time

import lines
import native
from bursts import LAUNCHES, REST_NANOSECONDS, TRUTH
from serving import renamed, serve
from torch import nn  # type: ignore[import-not-found]

launch = native.library.launch


def forward(self: object) -> None:
    launch()


class Burst(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        leaves = {
            name: type(name, (nn.Module,), {"forward": renamed(forward, name)})() for name in TRUTH
        }
        self.schedule = [leaves[name] for name in lines.TURNS] * (LAUNCHES // len(lines.TURNS))

    def forward(self, _: None) -> float:
        start = time.thread_time()
        for leaf in self.schedule:
            leaf()
        return time.thread_time() - start


def block() -> dict[str, float]:
    seconds = model(None)
    native.library.work(REST_NANOSECONDS)
    return {"seconds": seconds, "units": LAUNCHES, **TRUTH}


model = Burst()
for _ in range(10):
    model = nn.Sequential(model)
native.use_real_driver()
serve(block)
