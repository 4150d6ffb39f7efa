"""Asks a started driver for every function, and sees whether it answers with exported symbols."""

from __future__ import annotations

import ctypes
import itertools
import re
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

from guard import DRIVER, exit_if_no_device, find_library
from harness import report
from tiny_cuda import Gpu, check

VERSIONS = (11030, 11080, 12000, 12040, 12080, 13000)
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class SymbolInfo(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("start", c_void_p)]


def exported_names(driver: ctypes.CDLL) -> list[str]:
    path = find_library(DRIVER)
    assert path, "the driver is loaded"
    words = {word.decode() for word in re.findall(rb"cu[A-Z]\w+(?=\0)", path.read_bytes())}
    return sorted(word for word in words if hasattr(driver, word))


def is_exported(address: c_void_p) -> bool:
    symbol = SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(address, byref(symbol))
    return bool(symbol.start == address.value)


def main() -> None:
    exit_if_no_device()
    driver, newest = Gpu().driver, c_int()
    check(driver.cuDriverGetVersion(byref(newest)))
    versions = {min(version, newest.value) for version in VERSIONS} | {newest.value}
    names = {name.split("_")[0] for name in exported_names(driver)}
    answers, internal = 0, set()
    for name, version, mode in itertools.product(
        names, versions, (LEGACY_STREAM, PER_THREAD_STREAM)
    ):
        address = c_void_p()
        question = (name.encode(), byref(address), version, c_uint64(mode))
        if hasattr(driver, "cuGetProcAddress_v2"):
            driver.cuGetProcAddress_v2(*question, byref(c_int()))
        else:
            driver.cuGetProcAddress(*question)
        if address.value:
            answers += 1
            if not is_exported(address):
                internal.add(name)
    report(names=len(names), answers=answers, internal=sorted(internal))


if __name__ == "__main__":
    main()
