"""A server that is up for three seconds. Its GPU idles, but only for want of requests."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from lesson import minigpu


def infer() -> None:
    gpu.compute(microseconds=2000, kernels=10)
    gpu.synchronize()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        infer()
        self.send_response(204)
        self.end_headers()


gpu = minigpu.Gpu()
infer()
with HTTPServer(("127.0.0.1", 0), Handler) as server:
    print(f"Listening on port {server.server_port}", flush=True)
    threading.Timer(3, server.shutdown).start()
    server.serve_forever()
