"""Tells how much a virtual machine's host disturbs the benchmark."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

# Past this share of stolen time, slowdowns of a few percent cannot be measured.
MOST_STOLEN = 0.02


class Ticks(NamedTuple):
    """Of all CPUs since boot."""

    wanted: int
    stolen: int

    @staticmethod
    def now() -> Ticks:
        fields = map(int, Path("/proc/stat").read_text().split()[1:9])
        user, nice, system, _idle, _disk, interrupts, soft_interrupts, stolen = fields
        return Ticks(user + nice + system + interrupts + soft_interrupts + stolen, stolen)

    def stolen_since(self) -> float:
        """The share of the CPU time that was wanted."""
        now = Ticks.now()
        return (now.stolen - self.stolen) / max(now.wanted - self.wanted, 1)
