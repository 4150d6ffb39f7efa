"""Jobs with helpers that mostly have nothing to do. The first argument picks one."""

import concurrent.futures
import multiprocessing
import sys
import threading
import time

from harness import burn


def work(seconds):
    burn(seconds)  # work


def pool(method):
    with multiprocessing.get_context(method).Pool(3) as workers:  # pool
        workers.apply(work, [0.8])


def executor():
    with concurrent.futures.ProcessPoolExecutor(3) as workers:
        workers.submit(work, 0.8).result()


def fetch():
    time.sleep(0.02)  # fetch


def joins():
    from tiny_cuda import Gpu

    gpu = Gpu()
    for _ in range(70):
        fetcher = threading.Thread(target=fetch)
        fetcher.start()
        fetcher.join()
        gpu.launch(1000)


def prompt():
    from tiny_cuda import Gpu

    gpu = Gpu()
    print("ready", flush=True)
    input()
    for _ in range(70):
        work(0.02)
        gpu.launch(1000)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
