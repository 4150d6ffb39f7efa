"""A CUPTI client like Kineto, so that it competes with gpuprof's library as that does."""

import contextlib
import ctypes
import json
import os
import struct
import threading
import time
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_void_p
from types import SimpleNamespace

from . import driver
from .driver import check

ProfilerActivity = SimpleNamespace(CPU="cpu", CUDA="cuda")
COPY, MEMSET, DRIVER_CALL, RUNTIME_CALL, KERNEL = KINDS = (1, 2, 4, 5, 10)
BUFFER_BYTES = 4 << 20
FORCED = 1
Request = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
Completion = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)

events = []


def add_event(category, name, start, end, tid, pid=None, **arguments):
    where = {"pid": os.getpid() if pid is None else pid, "tid": tid}
    # From a recent moment, so that a float can hold the nanoseconds.
    times = {"ts": (start - EPOCH) / 1000, "dur": (end - start) / 1000}
    events.append({"ph": "X", "cat": category, "name": name, **where, **times, "args": arguments})


EPOCH = time.time_ns() - 10**9


@contextlib.contextmanager
def record_function(name):
    start = time.time_ns()
    yield
    if driver.is_profiled:
        add_event("user_annotation", name, start, time.time_ns(), threading.get_native_id())


def demangled(symbol):
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = c_char_p
    return (demangle(symbol, None, None, None) or symbol).decode()


class profile:
    def __init__(self, activities):
        self.cupti, self.buffers = ctypes.CDLL("libcupti.so.12"), []
        self.callbacks = Request(self.give_buffer), Completion(self.take_buffer)

    def __enter__(self):
        driver.start()
        # Kineto goes on without GPU events if another client has subscribed.
        if self.cupti.cuptiSubscribe(byref(c_void_p()), None, None) == 0:
            check(self.cupti.cuptiActivityRegisterCallbacks(*self.callbacks))
            self.cupti.cuptiSetThreadIdType(1)
            for kind in KINDS:
                check(self.cupti.cuptiActivityEnable(kind))
        driver.is_profiled, self.start = True, time.time_ns()
        return self

    def __exit__(self, *error):
        driver.is_profiled = False
        self.cupti.cuptiActivityFlushAll(FORCED)
        for kind in KINDS:
            self.cupti.cuptiActivityDisable(kind)

    def give_buffer(self, address, size, most_records):
        self.buffers.append(ctypes.create_string_buffer(BUFFER_BYTES))
        address[0], size[0], most_records[0] = ctypes.addressof(self.buffers[-1]), BUFFER_BYTES, 0

    def take_buffer(self, context, stream, address, size, used):
        record, step = c_void_p(), self.cupti.cuptiActivityGetNextRecord
        while step(c_void_p(address), c_size_t(used), byref(record)) == 0:
            self.add_record(record.value)

    def add_record(self, address):
        def fields(layout):
            return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))

        [kind] = fields("I")
        if kind in (DRIVER_CALL, RUNTIME_CALL):
            call, start, end, tid, correlation = fields("4xIQQ4xII")
            name, domain = c_char_p(), 1 if kind == DRIVER_CALL else 2
            check(self.cupti.cuptiGetCallbackName(domain, call, byref(name)))
            category = "cuda_driver" if kind == DRIVER_CALL else "cuda_runtime"
            plain = name.value.decode().split("_")[0]
            add_event(category, plain, start, end, tid, correlation=correlation)
        elif kind == KERNEL:
            start, end, device, stream, correlation, symbol = fields("16xQQ8xI4xI40xI8xQ")
            where = {"device": device, "stream": stream, "correlation": correlation}
            add_event("kernel", demangled(ctypes.string_at(symbol)), start, end, stream, 0, **where)
        elif kind in (COPY, MEMSET):
            size, start, end, device, stream, correlation = fields("8xQQQI4xII")
            where = {"device": device, "stream": stream, "correlation": correlation}
            category, name = ("gpu_memcpy", "Memcpy") if kind == COPY else ("gpu_memset", "Memset")
            add_event(category, name, start, end, stream, 0, bytes=size, **where)

    def export_chrome_trace(self, path):
        # Kineto drops what CUPTI still held from before its window.
        since = (self.start - EPOCH) / 1000
        with open(path, "w") as file:
            kept = [event for event in events if event["ts"] >= since]
            json.dump({"schemaVersion": 1, "traceEvents": kept}, file)
