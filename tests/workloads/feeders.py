"""One thread launches once and then sleeps, while the main one keeps starving the GPU."""

import threading
import time

from harness import burn, wait_for_test
from tiny_cuda import Gpu


def warm_up():
    gpu.make_current()
    gpu.launch(10)
    time.sleep(100)


gpu = Gpu()
wait_for_test()
threading.Thread(target=warm_up, daemon=True).start()
for _ in range(30):
    for _ in range(20):
        gpu.launch(500)
    burn(0.05)  # starves
