"""A thread for each way to spend time. Each reports its lifetime and its own CPU clock."""

import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time

from harness import burn, cpu_time, say, thread_id, wait_for_test

SECONDS = 2


def sleeps():
    time.sleep(SECONDS)


def locks():
    try:
        queue.Queue().get(timeout=SECONDS)
    except queue.Empty:
        pass


def reads_pipe():
    ours, theirs = os.pipe()
    threading.Timer(SECONDS, os.write, (theirs, b"x")).start()
    os.read(ours, 1)


def polls_socket():
    ours, _theirs = socket.socketpair()
    select.select([ours], [], [], SECONDS)


def awaits_child():
    subprocess.call(["sleep", str(SECONDS)])


def syncs_file():
    end = time.monotonic() + SECONDS
    with open(sys.argv[1], "wb", buffering=0) as file:
        while time.monotonic() < end:
            file.write(b"x" * 4096)
            os.fsync(file.fileno())
            time.sleep(0.02)
    os.unlink(sys.argv[1])


def computes():
    burn(SECONDS / 2)


def bursts():
    """Runs for far less than a sampling period at a time."""
    for _ in range(300):
        burn(0.001)
        time.sleep(0.002)


def serves():
    while server.recv(1):
        server.send(b"x")


def asks():
    """Trades the CPU with `serves` every few microseconds."""
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        client.send(b"x")
        client.recv(1)
    client.close()


def live(work):
    born = time.monotonic()
    work()
    say("thread", work.__name__, thread_id(), time.monotonic() - born, cpu_time())


def start(*works):
    threads = [threading.Thread(target=live, args=(work,), name=work.__name__) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


wait_for_test()
start(sleeps, locks, reads_pipe, polls_socket, awaits_child, syncs_file)
start(computes, bursts)
client, server = socket.socketpair()
start(asks, serves)
