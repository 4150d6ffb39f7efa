"""Jobs that are past the recorder's limits. The first argument names one."""

import ctypes
import mmap
import os
import random
import shutil
import struct
import sys
import time

from harness import wait_for_test

HEADER_BYTES = 64
OFFSET, SIZE = 24, 32


class Library:
    """A copy of built.so. The loader ignores its section headers, so they can say anything."""

    def __init__(self, name):
        self.path = os.path.abspath(shutil.copy("built.so", f"{name}.so"))
        self.file = os.open(self.path, os.O_RDWR)
        self.image = os.pread(self.file, 1 << 20, 0)
        self.headers, self.count, self.names = struct.unpack_from("<Q12xHH", self.image, 40)

    def header(self, section):
        (names,) = struct.unpack_from("<Q", self.image, self.header_at(self.names) + OFFSET)
        for at in map(self.header_at, range(self.count)):
            (name,) = struct.unpack_from("<I", self.image, at)
            if self.image.startswith(section.encode() + b"\0", names + name):
                return at

    def header_at(self, index):
        return self.headers + index * HEADER_BYTES

    def move(self, section, size, contents=b""):
        end = os.fstat(self.file).st_size + 7 & ~7
        os.pwrite(self.file, struct.pack("<2Q", end, size), self.header(section) + OFFSET)
        os.pwrite(self.file, contents, end)
        os.truncate(self.file, end + size)
        return self

    def claim_sections(self, count):
        os.pwrite(self.file, bytes(2), 60)
        os.pwrite(self.file, struct.pack("<Q", count), self.headers + SIZE)
        os.truncate(self.file, self.headers + count * HEADER_BYTES)
        return self

    def load(self):
        return ctypes.CDLL(self.path)


def libraries():
    shrinking, endless = Library("shrinking"), Library("endless_names")
    loaded = [
        Library("sound").load(),
        Library("countless").claim_sections(1 << 28).load(),
        Library("huge_symbols").move(".symtab", 24 << 30).load(),
        Library("huge_tables").move(".eh_frame", 8 << 30).load(),
        shrinking.load(),
        endless.load(),
    ]
    symbols = struct.pack("<IBBH2Q", 0, 0x12, 0, 1, 0, 0) * 500_000
    endless.move(".dynsym", len(symbols), symbols).move(".dynstr", 32 << 20, b"a" * (32 << 20))
    wait_for_test()
    # What is loaded stays, and the symbols go.
    (end,) = struct.unpack_from("<Q", shrinking.image, shrinking.header(".symtab") + OFFSET)
    os.truncate(shrinking.file, end)
    for library in loaded:
        library.nap()


def many_files():
    libc = ctypes.CDLL(None)
    wait_for_test()
    for _ in range(1000):
        file = os.memfd_create("code")
        libc.mmap(None, 4096, mmap.PROT_EXEC, mmap.MAP_PRIVATE, file, ctypes.c_long(0))
        os.close(file)
    time.sleep(1)


def huge_code(_argument):
    def nap():
        time.sleep(0.01)

    # Each byte starts a new line, and all the functions share the one table.
    parts = {"co_name": "n" * 10**7, "co_filename": "f" * 10**7, "co_linetable": b"\xd8" * 15**6}
    parts["co_qualname"] = parts["co_name"]
    functions = [type(nap)(nap.__code__.replace(**parts), globals()) for _ in range(60)]
    wait_for_test()
    for function in functions:
        function()
    # Names of this length are read from the living process.
    time.sleep(1)


def huge_environment():
    from simple_cuda import start

    start()
    entries = (ctypes.c_char_p * 100_001)(*[b"FILLER=" + b"x" * 100_000] * 100_000)
    ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ").value = ctypes.addressof(entries)
    wait_for_test()
    os._exit(0)


def scribble(part):
    from simple_cuda import cu, kernel, start
    from timed_cuda import launch

    start()
    launch(kernel(b"before"), 10_000)
    cu.CtxSynchronize()
    with open("/proc/self/maps") as maps:
        ring = next(int(line.split("-")[0], 16) for line in maps if "memfd:gpuprof" in line)
    written, read = (ctypes.c_uint64.from_address(ring + offset) for offset in (48, 56))
    messages = ring + 64
    while b"before" not in ctypes.string_at(messages, 4096) or read.value != written.value:
        time.sleep(0.5)
    time.sleep(0.5)
    if part == "ends":
        written.value = 1 << 63
    else:
        noise = random.Random(1)
        for _ in range(2000):
            words = [noise.getrandbits(noise.choice([2, 40, 64])) for _ in range(9)]
            message = struct.pack("<10Q", noise.randrange(7) | 72 << 8, *words)
            ctypes.memmove(messages + 8 * written.value, message, len(message))
            written.value += 10
    time.sleep(0.2)


globals()[sys.argv[1]](*sys.argv[2:])
