"""PyTorch jobs whose time looks like that of another kind of job."""

import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing import get_context

import cases
import torch
from cases import steps, until_over, use_cpu
from faults import Batches, Trainer, loader


class SlowStore(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(0.04)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Decoded(Batches):
    def __getitem__(self, index: int) -> torch.Tensor:
        use_cpu(self.seconds_each)
        return self.batch


def launch_many(batches: object) -> None:
    """Launches so fast that the default budget probes only in windows."""
    total = torch.zeros(8, device="cuda")
    for _ in until_over(batches):  # many launches
        for _ in range(4000):
            total.add_(1)


def awaited_batches() -> None:
    launch_many(loader(Batches(0.1), pin_memory=False, num_workers=1))


def decoded_batches() -> None:
    launch_many(loader(Decoded(0.06), pin_memory=False))


def metrics_server() -> None:
    store = HTTPServer(("127.0.0.1", 0), SlowStore)
    get_context("fork").Process(target=store.serve_forever, daemon=True).start()
    metrics = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Thread(target=metrics.serve_forever, daemon=True).start()
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    trainer = Trainer()
    for _ in steps():
        client.open(f"http://127.0.0.1:{store.server_port}").read()  # fetches
        trainer.step()


def long_steps() -> None:
    trainer = Trainer()
    for step in steps():
        for _ in range(60 if step >= cases.WARM_UP else 0):
            torch.cuda._sleep(100_000_000)
        trainer.step().item()  # long step


if __name__ == "__main__":
    cases.main(globals())
