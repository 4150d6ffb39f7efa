"""Faults that look like something innocent: disguised.py asyncio|import|heartbeat."""

import asyncio
import importlib
import sys
import threading
import time

import harness  # noqa: F401 (it puts tiny_cuda on the path)
from tiny_cuda import Gpu


def step():
    for _ in range(10):
        gpu.launch(1000)
    gpu.synchronize()


async def fetch_and_infer():
    for _ in range(40):
        await asyncio.sleep(0.04)
        step()


def beat():
    while True:
        time.sleep(0.3)


gpu = Gpu()
if __name__ != "__main__":
    for _ in range(40):
        time.sleep(0.04)
        step()
elif sys.argv[1] == "asyncio":
    asyncio.run(fetch_and_infer())
elif sys.argv[1] == "import":
    importlib.import_module("disguised")
else:
    threading.Thread(target=beat, daemon=True).start()
    step()
    threading.Event().wait(3.2)
