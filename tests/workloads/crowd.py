"""Two threads at 3:1 load, which alone call CUDA, beside 200 that sleep."""

import threading

from harness import burn, wait_for_test
from tiny_cuda import Gpu


def work(turns):
    gpu.make_current()
    for _ in range(turns):
        burn(0.005)
        gpu.launch(1)


gpu, never = Gpu(), threading.Event()
for number in range(200):
    threading.Thread(target=never.wait, name=f"sleeper-{number}", daemon=True).start()
wait_for_test()
workers = [
    threading.Thread(target=work, args=(turns,), name=name)
    for name, turns in [("heavy; rank 3", 300), ("лёгкий", 100)]
]
for thread in workers:
    thread.start()
for thread in workers:
    thread.join()
