"""Three workers with two threads each launch, allocate, fork and sum, until stdin ends.

It then says how many rounds they did, and each different result of a round.
"""

import hashlib
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import say
from tiny_cuda import Gpu, check


def part(gpu, seed):
    gpu.make_current()
    digest = hashlib.sha256()
    for number in range(200):
        gpu.launch(1)
        digest.update(str(eval(f"{seed} * {number} ** 3")).encode())
    check(gpu.driver.cuMemFree_v2(gpu.allocate(1 << 20)))
    gpu.synchronize()
    return digest.hexdigest()


def work(stop, answers):
    gpu, rounds, results = Gpu(), 0, set()
    answers.put(None)
    while not rounds or not stop.is_set():
        with ThreadPoolExecutor(2) as pool:
            sums = "".join(pool.map(part, [gpu, gpu], [3, 5]))
        child = os.fork() or os._exit(7)
        results.add(f"{sums} {os.waitpid(child, 0)[1]}")
        rounds += 1
        stop.wait(0.02)
    answers.put((rounds, results))


context = multiprocessing.get_context("fork")
stop, answers = context.Event(), context.SimpleQueue()
workers = [context.Process(target=work, args=(stop, answers)) for _ in range(3)]
for worker in workers:
    worker.start()
    answers.get()
say("ready")
sys.stdin.read()
stop.set()
for worker in workers:
    worker.join()
    assert worker.exitcode == 0, worker.exitcode
    rounds, results = answers.get()
    say("rounds", rounds)
    say("results", *sorted(results))
