"""Waits for the GPU by asking it again and again, and asks it in ways that are no wait."""

import threading
import time

from harness import burn, wait_for_test
from simple_cuda import made_by
from tiny_cuda import Gpu

gpu = Gpu()
cuda = gpu.driver
event = made_by(cuda.cuEventCreate, 0)


def queue_half_a_second():
    gpu.launch(500_000)
    cuda.cuEventRecord(event, None)


def watch():
    gpu.make_current()
    while True:
        cuda.cuEventQuery(event)
        time.sleep(0.1)


threading.Thread(target=watch, name="watchdog", daemon=True).start()
wait_for_test()
queue_half_a_second()
while cuda.cuEventQuery(event):  # spins
    pass
queue_half_a_second()
while cuda.cuStreamQuery(None):  # naps
    time.sleep(0.002)
queue_half_a_second()
while cuda.cuEventQuery(event):  # works
    burn(0.00015)
queue_half_a_second()
while True:
    cuda.cuStreamQuery(None)  # twice
    if not cuda.cuEventQuery(event):  # again
        break
time.sleep(0.2)  # rests
