"""Works on the GPU, and then waits for more to be asked: servers.py asyncio|accept|input."""

import asyncio
import socket
import sys

from harness import say
from tiny_cuda import Gpu


def infer():
    gpu.launch(20000)
    gpu.synchronize()


async def serve():
    server = await asyncio.start_server(lambda reader, writer: infer(), "127.0.0.1", 0)
    await server.serve_forever()


gpu = Gpu()
infer()
say("ready")
if sys.argv[1] == "asyncio":
    asyncio.run(serve())
elif sys.argv[1] == "accept":
    socket.create_server(("127.0.0.1", 0)).accept()
else:
    input()
infer()
