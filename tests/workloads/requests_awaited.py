"""A thread for each way to wait for a request, and for a few that look alike."""

import os
import pty
import readline  # noqa: F401 - input() uses it once it is imported
import select
import socket
import sys
import threading
import time

from harness import say


def accepts():
    socket.create_server(("127.0.0.1", 0)).accept()


def reads_stdin():
    os.read(0, 1)


def asks_for_input():
    input()


def reads_pipe():
    os.read(os.pipe()[0], 1)


def selects():
    select.select([0, os.pipe()[0]], [], [])


def receives():
    ours, _theirs = socket.socketpair()
    ours.recv(1)


test = os.dup(1)
_, terminal = pty.openpty()
os.dup2(terminal, 0)
os.dup2(terminal, 1)
for work in (accepts, reads_stdin, asks_for_input, reads_pipe, selects, receives):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
os.dup2(test, 1)
say("ready")
time.sleep(float(sys.argv[1]))
os._exit(0)
