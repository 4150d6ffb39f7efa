"""Threads that wait with known values in their frames.

Usage: variables.py plain|secrets|running|cyclic|torch
"""

import os
import sys
import threading
import time

from harness import say, thread_id, wait_for_test

never = threading.Event()
arrived = threading.Semaphore(0)


def park():
    arrived.release()
    never.wait()


class Worker:
    def __init__(self, rank):
        if rank is not None:
            self.load(rank, "it's /data/é", [rank, rank + 10])

    def load(self, rank, path, shards):
        batch = {"size": 32, "rate": 0.5, "shape": (2, 3), "done": False, "labels": None}
        hostile = "\x1b[2J\x9b\u202e\n"
        say("worker", rank, thread_id())
        descend(2)
        return batch, hostile


def build(rank):
    Worker(rank)


def descend(depth):
    if depth:
        descend(depth - 1)
    park()


def log_in(user, api_key):
    config = {"lr": 0.25, "db": {"password": "QQQQ", "port": 5432}, "token": ["QQQQ", "QQQQ"]}
    argv = ["train", "--hf-token", "QQQQ", "hf_" + "Q" * 30]
    body = '{"user": "me", "secret": "QQQQ"}'
    cut_url = "a" * 105 + " redis://me:" + "Q" * 40 + "@host"
    cut_text = "a" * 110 + " hf_" + "Q" * 40
    too_long = "--token " + "Q" * 5000
    park()
    return config, argv, body, cut_url, cut_text, too_long


def even(number):
    return number


def odd(number):
    return number


def alternate(label):
    """Two frames take turns at one address. The loop is one line, so that its own frame stays."""
    arrived.release()
    count = 0
    while True: count += 1; even(2); odd(1)  # noqa: E701, E702  # fmt: skip


def hold_cycle():
    """py-spy would take years to format this."""
    cycle = []
    cycle += [cycle] * 20
    park()


def start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
    arrived.acquire()


def train():
    import torch

    class Stuck(torch.utils.data.Dataset):
        def __len__(self):
            return 100

        def __getitem__(self, index):
            sample = torch.zeros(3)
            with open("address", "w") as file:
                file.write(hex(id(sample)))
            say("ready")
            time.sleep(100)

    batches = iter(torch.utils.data.DataLoader(Stuck(), num_workers=1, sampler=[41]))
    sys.stdin.readline()
    return batches


mode = sys.argv[1]
if mode == "torch":
    train()
elif mode == "plain":
    # After enough calls, Python 3.13 puts a hidden frame under `__init__`.
    for _ in range(100):
        build(None)
    start(build, 0)
    start(build, 1)
elif mode == "secrets":
    start(log_in, "me", "QQQQ")
elif mode == "running":
    start(alternate, "busy")
elif mode == "cyclic":
    start(hold_cycle)
time.sleep(0.05)
wait_for_test()
os._exit(0)
