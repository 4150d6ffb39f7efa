"""Other probes on the real cuLaunchKernel: bpftrace's, and empty ones."""

from __future__ import annotations

import functools
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple, Sequence

from .agent import Agent
from .job import Job
from .setting import Failure, Setting

BREAKPOINT = b"\xcc"


class Site(NamedTuple):
    address: int
    file_offset: int


@functools.lru_cache(maxsize=None)
def probe_sites(library: Path) -> tuple[Site, Site]:
    """cuLaunchKernel's first instruction, and its first that Linux emulates."""
    command = ["objdump", "--disassemble=cuLaunchKernel", "-F", "--no-show-raw-insn", str(library)]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    head = re.search(r"^(\w+) <cuLaunchKernel.*\(File Offset: (\w+)\):$", listing, re.MULTILINE)
    emulated = re.search(r"^ *(\w+):\t(j|push|call)", listing, re.MULTILINE)
    if not head or not emulated:
        raise Failure(f"objdump shows no emulated instruction of cuLaunchKernel in {library}")
    entry = Site(int(head[1], 16), int(head[2], 16))
    distance = int(emulated[1], 16) - entry.address
    return entry, Site(entry.address + distance, entry.file_offset + distance)


class Probe(Agent):
    settling_seconds = 0.1

    def __init__(self, setting: Setting, job: Job, site: Site, command: Sequence[str]) -> None:
        super().__init__(job, command)
        mappings = Path(f"/proc/{job.pid}/maps").read_text().splitlines()
        first = next(line for line in mappings if line.endswith(str(setting.real_driver)))
        self._address = int(first.split("-")[0], 16) + site.address

    def is_attached(self) -> bool:
        """An empty probe has no output, so the breakpoint is the proof that it is there."""
        with open(f"/proc/{self.job.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(self._address)
            return "Attach" in self.said() and memory.read(1) == BREAKPOINT

    def check(self) -> None:
        if self.status != 0:
            raise self.failure(f"ended with status {self.status}")


class Bpftrace(Probe):
    def __init__(self, setting: Setting, job: Job) -> None:
        entry, _ = probe_sites(setting.real_driver)
        program = f"uprobe:{setting.real_driver}:cuLaunchKernel {{ @[ustack] = count(); }}"
        super().__init__(setting, job, entry, ["bpftrace", "-p", str(job.pid), "-e", program])

    def interrupt(self) -> None:
        super().interrupt()
        # Now and then it misses the signal.
        deadline = time.monotonic() + 10
        while not self._has_ended() and time.monotonic() < deadline:
            time.sleep(0.005)
        if not self._has_ended():
            super().interrupt()

    def count(self) -> int:
        return sum(map(int, re.findall(r"\]: (\d+)$", self.said(), re.MULTILINE)))


class EmptyProbe(Probe):
    def __init__(self, setting: Setting, job: Job, *flags: str) -> None:
        _, site = probe_sites(setting.real_driver)
        command = [setting.empty_probe, job.pid, setting.real_driver, site.file_offset, *flags]
        super().__init__(setting, job, site, list(map(str, command)))
