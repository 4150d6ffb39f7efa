"""Keeps NVIDIA's libraries from starting with no device, where they try to create its files."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

DEVICES = ("/dev/nvidiactl", "/dev/dxg")
DRIVER, NVML = "libcuda.so.1", "libnvidia-ml.so.1"


def find_library(soname: str) -> Path | None:
    """The file that the loader picks. Loading it starts nothing."""
    try:
        library = ctypes.CDLL(soname)
    except OSError:
        return None
    link_map = ctypes.POINTER(ctypes.c_char_p)()
    ask_for_link_map = 2
    handle = ctypes.c_void_p(library._handle)
    ctypes.CDLL("libdl.so.2").dlinfo(handle, ask_for_link_map, ctypes.byref(link_map))
    return Path(os.fsdecode(link_map[1]))


def exit_if_no_device() -> None:
    if any(map(os.path.exists, DEVICES)):
        return
    driver, nvml = find_library(DRIVER), find_library(NVML)
    real = [path for path in (driver, nvml) if path and b"NVIDIA" in path.read_bytes()]
    if driver and not real:
        return
    harm = f"starting {real[0]} would try to create one" if real else f"nor does {DRIVER}"
    sys.exit(
        "error: there is no NVIDIA GPU to check, so nothing was run\n"
        f"  cause: {DEVICES[0]} does not exist, and {harm}\n"
        "  try:   a machine where nvidia-smi lists a GPU, or give the container its GPUs"
    )


if __name__ == "__main__":
    exit_if_no_device()
