"""Packs what the steps left into a few small files, which are easy to bring home."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path

from .outcomes import Outcome, finding

CONTENTS = {
    "logs.zip": ("*.stdout", "*.stderr"),
    "recordings.zip": ("*.gpuprof",),
    "traces.zip": ("*.json",),
}
MOST_BYTES = 15_000_000
LEVEL = 3


def write(work: Path, out: Path) -> Outcome:
    parts, left_out = [], []
    for name, patterns in CONTENTS.items():
        files = [file for pattern in patterns for file in work.glob(pattern)]
        room = MOST_BYTES
        with zipfile.ZipFile(out / name, "w", zipfile.ZIP_DEFLATED, compresslevel=LEVEL) as archive:
            # Smallest first, so that one huge file costs no other its place.
            for file in sorted(files, key=lambda file: file.stat().st_size):
                size = len(zlib.compress(file.read_bytes(), LEVEL))
                if size > room:
                    left_out.append(file.name)
                else:
                    archive.write(file, file.name)
                    room -= size
        parts.append(f"{name} {(out / name).stat().st_size / 1e6:.1f} MB")
    return finding(", ".join(parts) + (f"; no room for {', '.join(left_out)}" if left_out else ""))
