"""Calls each function of NVIDIA's own libcuda that has a probe on it, with arguments made up from
its declaration in cuda.h, and reports what a right reading of them is.

It must never call cuInit, which would try to make device files. So every call fails at once.
"""

import ctypes
import math
import re
import subprocess
import sys

from harness import say
from simple_cuda import DEVICE, HOST, config, copy_2d, copy_3d

header, library = sys.argv[1:]
driver = ctypes.CDLL(library)
ROOM = ctypes.create_string_buffer(4096)
# Real callers leave junk above a 32-bit argument.
JUNK = 0xABCD << 32
GRID, BLOCK = (11, 12, 13), (14, 15, 16)


def output_of(*command):
    return subprocess.check_output(command, text=True)


def declarations():
    found = {}
    for mode in ["PLAIN", "CUDA_API_PER_THREAD_DEFAULT_STREAM", "__CUDA_API_VERSION_INTERNAL"]:
        text = output_of("cc", "-E", "-P", f"-D{mode}", header)
        found.update(re.findall(r"CUresult (\w+) ?\(([^)]*)\);", text))
    return found


def probed_symbols():
    """Those whose code is not what the file has."""
    with open(library, "rb") as file:
        image = file.read()
    for line in output_of("nm", "-D", "--defined-only", library).splitlines():
        offset, kind, symbol = line.split()
        if kind == "T":
            code = ctypes.string_at(ctypes.cast(driver[symbol], ctypes.c_void_p), 16)
            if code != image[int(offset, 16) : int(offset, 16) + 16]:
                yield symbol


def words(*numbers):
    return (ctypes.c_uint64 * len(numbers))(*numbers)


def make_up(symbol, parameters, serial):
    """Arguments for a call, and the factors of its size."""
    arguments, factors, address = [], [], ctypes.addressof(ROOM)
    for position, parameter in enumerate(parameters.split(",")):
        name, value = re.findall(r"\w+", parameter)[-1], address
        if match := re.fullmatch(r"(grid|block)Dim([XYZ])", name):
            value = JUNK + (GRID if match[1] == "grid" else BLOCK)["XYZ".index(match[2])]
        elif re.fullmatch("ByteCount|bytesize|size|N|Width|WidthInBytes|Height", name):
            value = (serial << 25 if not factors else 0) + position + 2
            factors.append(value)
        elif re.match(r" ?CU\w+ \w+$", parameter) and "deviceptr" not in parameter:
            value = 0
        elif name in ["count", "numOps"]:
            value = 2
        elif name == "sizes":
            value, factors = words(serial, 5), [serial + 5]
        elif "CUlaunchConfig" in parameter:
            value = config(GRID, BLOCK)
        elif "BATCH_OP" in parameter:
            value = words(*(1, address, 0, 0, 0, 1, address, 0, 0, 0, serial, 3, 5, 0) * 2)
            factors = [serial, 3, 5, 2 if name == "opList" else 1]
        elif "CUDA_MEMCPY2D" in parameter:
            value, factors = copy_2d(ROOM, DEVICE, ROOM, HOST, serial, 3), [serial, 3]
        elif "CUDA_MEMCPY3D" in parameter:
            value, factors = copy_3d(ROOM, HOST, ROOM, DEVICE, serial, 3, 5), [serial, 3, 5]
        arguments.append(ctypes.c_uint64(value) if isinstance(value, int) else value)
    if bits := re.match(r"cuMemsetD(?:2D)?(\d+)", symbol):
        factors.append(int(bits[1]) // 8)
    return arguments, factors


def direction(symbol):
    if ends := re.search("([HDA])to([HDA])", symbol):
        return " to ".join("host" if end == "H" else "device" for end in ends.groups())
    if re.match("cuMemcpy[23]D(?!Batch|With)", symbol):
        return "host to device" if "2D" in symbol else "device to host"
    return "device to device" if "Peer" in symbol else ""


declared = declarations()
for serial, symbol in enumerate(probed_symbols(), 1):
    if symbol == "cuInit":
        say("probed", symbol, "", "", "", "")
        continue
    parameters = declared.get(symbol) or declared[re.sub("_pt(sz|ds)$", "", symbol)]
    arguments, factors = make_up(symbol, parameters, serial)
    status = driver[symbol](*arguments)
    shape = "11x12x13 14x15x16" if re.match("cuLaunch.*Kernel", symbol) else " "
    say("probed", symbol, status, math.prod(factors) if factors else "", direction(symbol), shape)
