"""One worker made before the test is ready and one after, by the start method given."""

import multiprocessing
import sys
import threading

from harness import burn, say, wait_for_test


def helper_thread():
    burn(0.2)


def serve(pipe):
    pipe.send("started")
    seconds = pipe.recv()
    thread = threading.Thread(target=helper_thread)
    thread.start()
    thread.join()
    burn(seconds)
    pipe.send("done")


def early_worker(pipe):
    serve(pipe)


def late_worker(pipe):
    serve(pipe)


def start(target):
    context = multiprocessing.get_context(sys.argv[1])
    ours, theirs = context.Pipe()
    worker = context.Process(target=target, args=(theirs,))
    worker.start()
    ours.recv()
    say("worker", target.__name__, worker.pid)
    return worker, ours


if __name__ == "__main__":
    early = start(early_worker)
    wait_for_test()
    for worker, pipe in [early, start(late_worker)]:
        pipe.send(0.3)
        pipe.recv()
        worker.join()
