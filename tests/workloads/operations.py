"""Every kind of operation, from two threads at once and from a child on the other GPU."""

import ctypes
import subprocess
import sys
import threading
from ctypes import byref, c_void_p

import harness  # noqa: F401
from simple_cuda import cu, kernel, made_by, size, start
from timed_cuda import lasting, launch, launch_through_runtime


def alternate():
    cu.CtxSetCurrent(context)
    for index in range(300):
        launch(short, 3.5)
        launch(long, 400 + index)
        launch_through_runtime(short, 17)


def move():
    host, memory = ctypes.create_string_buffer(4096), made_by(cu.MemAlloc_v2, 4096)
    lasting(700), cu.MemcpyHtoDAsync_v2(memory, host, size(4096), None)
    lasting(900), cu.MemcpyDtoH_v2(host, memory, size(1024))
    lasting(300), cu.MemsetD8Async(memory, 0, size(512), None)
    lasting(500), cu.MemcpyPeerAsync(memory, context, memory, context, size(64), None)


def replay():
    stream, graph = made_by(cu.StreamCreate, 1), c_void_p()
    cu.StreamBeginCapture_v2(stream, 0)
    launch(short, 10, stream), launch(long, 250, stream), launch(short, 30, stream)
    cu.StreamEndCapture(stream, byref(graph))
    replayable = made_by(cu.GraphInstantiateWithFlags, graph, 0)
    for _ in range(200):
        cu.GraphLaunch(replayable, stream)


is_child = sys.argv[1:] == ["child"]
child = is_child or subprocess.Popen([sys.executable, __file__, "child"])
context, short, long = start(int(is_child)), kernel(b"short"), kernel(b"_Z4longPf")
worker = threading.Thread(target=alternate)
worker.start()
alternate()
worker.join()
move()
replay()
cu.CtxSynchronize()
is_child or child.wait()
