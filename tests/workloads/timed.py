"""Small jobs for --kernel-times. The first argument names one."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p

from harness import burn, say, wait_for_test
from simple_cuda import cu, kernel, made_by, start
from timed_cuda import launch, launch_past_probes


def work(count=100, microseconds=5000):
    for _ in range(count):
        launch(add, microseconds)
    cu.CtxSynchronize()


def plain():
    work()
    time.sleep(0.4)


def load():
    time.sleep(0.06)


def decode():
    burn(0.03)


def starved():
    for _ in range(15):
        load()
        decode()
        work(20, 2000)


def overlapping():
    streams = [made_by(cu.StreamCreate, 1) for _ in range(3)]
    for stream in streams:
        launch(add, 600_000, stream)
    cu.CtxSynchronize()


def hidden():
    for _ in range(2000):
        launch_past_probes(add, 50)
        burn(0.0002)
    cu.CtxSynchronize()


def forks():
    work()
    launch(add, 100_000)
    for leave in (sys.exit, os._exit):
        child = os.fork()
        child or leave(0)
        assert os.waitpid(child, 0)[1] == 0
    work()


def forked_child_calls():
    work()
    if os.fork() == 0:
        cu.raw.cuCtxSynchronize()
        os._exit(0)
    assert os.wait()[1] == 0


def spawns():
    """Each child shares our memory until it has called exec, or failing that `_exit`."""
    for program in ("true", "/no/such/program"):
        work(10)
        try:
            subprocess.run([program])
        except FileNotFoundError:
            pass
    try:
        os.execv("/no/such/program", ["it"])
    except FileNotFoundError:
        work(10)


def ends(how):
    """Leaves no time for a flush between its last kernel and its end."""
    libc = ctypes.CDLL(None)
    work(20)
    if how == "exec":
        os.execvp("echo", ["echo", "done"])
    say("done")
    if how == "handler":
        libc.signal(signal.SIGUSR1, libc._Exit)
        os.kill(os.getpid(), signal.SIGUSR1)
    os._exit(7)


def ends_while_cupti_hangs():
    work(20)
    os.environ["SIMULATED_CUPTI_HANGING"] = "1"
    work(1)
    os._exit(7)


def dies(how):
    work()
    time.sleep(0.5)
    (launch_past_probes if how == "unseen" else launch)(add, 300_000)
    os._exit(0) if how == "exit" else os.kill(os.getpid(), signal.SIGKILL)


def queues_graphs():
    """CUPTI holds all their records until the first kernel has ended."""
    stream, graph = made_by(cu.StreamCreate, 1), c_void_p()
    cu.StreamBeginCapture_v2(stream, 0)
    for _ in range(30):
        launch(add, 1, stream)
    cu.StreamEndCapture(stream, byref(graph))
    replayable = made_by(cu.GraphInstantiateWithFlags, graph, 0)
    launch(add, 1_000_000, stream)
    for _ in range(100):
        cu.GraphLaunch(replayable, stream)
    cu.CtxSynchronize()
    plain()


def lacks_memory():
    work(10)
    ctypes.c_bool.in_dll(ctypes.CDLL(None), "refuses_buffers").value = True
    for _ in range(3):
        plain()


def imports_late(library):
    work(10)
    ctypes.CDLL(library).use_cupti()
    plain()


def closes_files():
    os.closerange(3, 1024)
    files = [os.open("precious", os.O_WRONLY | os.O_CREAT) for _ in range(20)]
    plain()
    say("written", sum(os.fstat(file).st_size for file in files))


def awaits_signal():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    plain()
    signal.sigwait([signal.SIGUSR1])


def has_flusher():
    def name_of(tid):
        try:
            with open(f"/proc/self/task/{tid}/comm") as file:
                return file.read()
        except OSError:
            return ""

    return "gpuprof-cupti\n" in map(name_of, os.listdir("/proc/self/task"))


def outlasts():
    """Works until the library's thread has gone, and then some more."""
    work(10)
    say("flusher", has_flusher())
    wait_for_test()
    while has_flusher():
        work(10)
    work(10)
    subprocess.run([sys.executable, __file__, "plain"], check=True)


def floods():
    work(10)
    wait_for_test()
    work(200_000, 1)
    say("flooded")
    sys.stdin.readline()
    time.sleep(0.5)
    work(10, 7777)


def hangs():
    work(10)
    time.sleep(0.2)
    say("hanging")
    work(1, 3_000_000)


def scrubs_environment():
    kept = {name: value for name, value in os.environ.items() if "INJECTION" not in name}
    subprocess.run([sys.executable, __file__, "plain"], env=kept, check=True)
    work()


def profiles_itself(style=""):
    """Takes CUPTI over as torch.profiler does, with its own clock and only its own buffers."""
    epoch = 1 << 62
    cupti, libc, kernels = ctypes.CDLL(os.environ["GPUPROF_LIBCUPTI"]), ctypes.CDLL(None), []
    subscriber, lent, threads = c_void_p(), [], set()
    libc.malloc.restype = c_void_p
    to_size = ctypes.POINTER(c_size_t)

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(c_void_p), to_size, to_size)
    def lend(buffer, size, most):
        buffer[0], size[0], most[0] = libc.malloc(1 << 16), 1 << 16, 0
        lent.append(buffer[0])

    @ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_uint, c_void_p, c_size_t, c_size_t)
    def take_back(context, stream, buffer, size, filled):
        if buffer not in lent:
            return
        lent.remove(buffer)
        record, buffer = ctypes.POINTER(ctypes.c_uint64)(), c_void_p(buffer)
        while cupti.cuptiActivityGetNextRecord(buffer, c_size_t(filled), byref(record)) == 0:
            kind = record[0] & 0xFFFFFFFF
            if kind == 10 and record[2] > epoch:
                kernels.append(record[3] - record[2])
            elif kind == 4:
                threads.add(record[3] >> 32)
        libc.free(buffer)

    @ctypes.CFUNCTYPE(ctypes.c_uint64)
    def clock():
        return epoch + time.monotonic_ns()

    work(20, 5000)
    if style == "subscribes":
        assert cupti.cuptiSubscribe(byref(subscriber), lend, None) == 0
    cupti.cuptiActivityRegisterTimestampCallback(clock)
    cupti.cuptiActivityRegisterCallbacks(lend, take_back)
    for kind in (4, 10):
        cupti.cuptiActivityEnable(kind)
    work(300, 6000)
    for kind in (4, 10):
        cupti.cuptiActivityDisable(kind)
    cupti.cuptiActivityFlushAll(1)
    say("own", kernels.count(6_000_000))
    say("threads", threads == {threading.get_ident() & 0xFFFFFFFF})
    work(5000, 1)
    say("lent", len(lent))


def provokes_cupti(how):
    cupti = ctypes.CDLL(os.environ["GPUPROF_LIBCUPTI"])
    nothing = ctypes.CFUNCTYPE(None)(lambda: None)
    cupti.cuptiActivityRegisterCallbacks(nothing, nothing)
    cupti.cuptiActivityEnable(10)
    if how == "refuse":
        work(1)
    elif how == "flush":
        cupti.cuptiActivityFlushAll(0)
    else:
        signal.alarm(1)
        cupti.cuptiActivityDisable(10)
        signal.alarm(0)


def begin(job, *arguments):
    global add
    start()
    add = kernel(b"add")
    globals()[job](*arguments)


if sys.argv[1] == "on_small_stack":
    threading.stack_size(32 << 10)
    thread = threading.Thread(target=begin, args=["work"])
    thread.start()
    thread.join()
elif sys.argv[1] == "after_worker":
    # It is killed before CUPTI has told of its only kernel.
    if os.fork() == 0:
        os.environ["SIMULATED_CUPTI_HANGING"] = "1"
        begin("work", 1, 1_000_000)
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()
    begin("work", 20)
elif sys.argv[1] == "workers":
    for _ in range(3):
        worker = multiprocessing.get_context("fork").Process(target=begin, args=["work", 20])
        worker.start()
        worker.join()
else:
    begin(*sys.argv[1:])
say("done")
