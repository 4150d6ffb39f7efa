"""Jobs with a thread that listens, or that read stdin. The argument names a function here."""

import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import say
from tiny_cuda import Gpu

ROUNDS = 30
work: queue.Queue[None] = queue.Queue()


def step() -> None:
    gpu.launch(2000)
    gpu.synchronize()


def in_background(function: Callable[[], None]) -> None:
    threading.Thread(target=function, daemon=True).start()


def serve_metrics() -> None:
    in_background(HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler).serve_forever)


def repeat(action: Callable[[], object]) -> None:
    for _ in range(ROUNDS):
        time.sleep(0.06)
        action()


def repeat_in_child(action: Callable[[], object]) -> None:
    if os.fork() == 0:
        repeat(action)
        os._exit(0)


def consume() -> None:
    for _ in range(ROUNDS):
        work.get()
        step()


def prefetches() -> None:
    serve_metrics()
    in_background(lambda: repeat(lambda: work.put(None)))
    consume()


def serves() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    repeat_in_child(lambda: socket.create_connection(listener.getsockname()).close())

    def accept() -> None:
        while True:
            listener.accept()
            work.put(None)

    in_background(accept)
    consume()


def reads_stdin() -> None:
    reading, writing = os.pipe()
    os.dup2(reading, 0)
    repeat_in_child(lambda: os.write(writing, b"batch\n"))
    for _ in range(ROUNDS):
        sys.stdin.readline()
        step()


def deadlocks() -> None:
    serve_metrics()
    lock = threading.Lock()
    step()
    signal.alarm(2)
    with lock:
        lock.acquire()


def idles() -> None:
    serve_metrics()
    step()
    say("ready")
    work.get()


gpu = Gpu()
globals()[sys.argv[1]]()
