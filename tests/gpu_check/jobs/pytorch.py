"""The PyTorch jobs. Each launches the same kernels in every run, so that runs can be compared."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import statistics
import threading
import time
from typing import Any, Callable, Iterator

import torch  # type: ignore[import-not-found]
from guard import exit_if_no_device
from harness import pause, report
from torch import nn

GPU = "cuda"
STEPS = 40
BATCH = 128
CLASSES = 16
THREAD_LAUNCHES, MAIN_LAUNCHES = 500, 300
HELD_BYTES = 1 << 30


def phase(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives torch.profiler a range by the function's name, which gpuprof has as a frame."""

    @functools.wraps(function)
    def in_range(*arguments: Any) -> Any:
        with torch.profiler.record_function(f"phase {function.__name__}"):
            return function(*arguments)

    return in_range


@contextlib.contextmanager
def profiled(trace: str | None) -> Iterator[None]:
    if trace is None:
        yield
        torch.cuda.synchronize()
        return
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profiler:
        # It drops kernels that the GPU's clock puts outside its window.
        time.sleep(0.1)
        yield
        torch.cuda.synchronize()
        time.sleep(0.1)
    profiler.export_chrome_trace(trace)


def convolutional() -> tuple[Any, tuple[int, ...]]:
    """A network that uses cuDNN and cuBLAS, and the shape of its input."""
    network = nn.Sequential(
        nn.Conv2d(3, 64, 3, padding=1),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Conv2d(64, 128, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(4),
        nn.Flatten(),
        nn.Linear(128 * 8 * 8, 2048),
        nn.GELU(),
        nn.Linear(2048, CLASSES),
    )
    return network, (BATCH, 3, 64, 64)


def dense() -> tuple[Any, tuple[int, ...]]:
    """One to compile. It has no bias or norm, since the compiler always tunes reductions."""
    network = nn.Sequential(
        nn.Linear(1024, 2048, bias=False),
        nn.GELU(),
        nn.Linear(2048, 1024, bias=False),
        nn.ReLU(),
        nn.Linear(1024, CLASSES, bias=False),
    )
    return network, (64 * BATCH, 1024)


class Training:
    def __init__(self, network: Any, shape: tuple[int, ...]) -> None:
        self.network = network.to(GPU)
        self.optimizer = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9)
        self.pinned_inputs = torch.randn(shape).pin_memory()
        self.pageable_labels = torch.randint(CLASSES, shape[:1])
        self.load_batch()

    @phase
    def load_batch(self) -> None:
        self.inputs = self.pinned_inputs.to(GPU, non_blocking=True)
        self.labels = self.pageable_labels.to(GPU)

    def loss(self) -> Any:
        return nn.functional.cross_entropy(self.network(self.inputs), self.labels)

    @phase
    def forward_pass(self) -> Any:
        return self.loss()

    @phase
    def backward_pass(self, loss: Any) -> None:
        loss.backward()

    @phase
    def update_weights(self) -> None:
        self.optimizer.step()

    def step(self) -> Any:
        self.optimizer.zero_grad(set_to_none=True)
        loss = self.forward_pass()
        self.backward_pass(loss)
        self.update_weights()
        return loss.detach()

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.load_batch()
            self.step().item()


def versions(trace: str | None) -> None:
    report(torch=torch.__version__, cuda=torch.version.cuda, cudnn=torch.backends.cudnn.version())
    report(gpu=torch.cuda.get_device_name(0))


def eager(trace: str | None) -> None:
    with profiled(trace):
        Training(*convolutional()).train(STEPS)


def compiled(trace: str | None) -> None:
    # Tuning times rival kernels as often as the clock allows, and may pick another in each run.
    options = {"triton.autotune_pointwise": False, "shape_padding": False}
    with profiled(trace):
        training = Training(*dense())
        training.network = torch.compile(training.network, fullgraph=True, options=options)
        training.loss().backward()
        training.train(STEPS)


@phase
def replay_graph(captured: Any) -> None:
    captured.replay()


def graph(trace: str | None) -> None:
    with profiled(trace):
        training = Training(*convolutional())
        # PyTorch's recipe: warm up on a side stream, and let the capture allocate the gradients.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                training.step()
        torch.cuda.current_stream().wait_stream(side)
        training.optimizer.zero_grad(set_to_none=True)
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            loss = training.step()
        for _ in range(STEPS):
            replay_graph(captured)
            loss.item()


def add_in_worker(tensor: Any) -> None:
    for _ in range(THREAD_LAUNCHES):
        tensor.add_(1.0)


def scale_in_main(tensor: Any) -> None:
    for _ in range(MAIN_LAUNCHES):
        tensor.mul_(0.5)


def thread(trace: str | None) -> None:
    with profiled(trace):
        # On one stream, since kernels that overlap take different times in each run.
        theirs, ours = torch.ones(1 << 26, device=GPU), torch.ones(1 << 26, device=GPU)
        worker = threading.Thread(target=add_in_worker, args=(theirs,))
        worker.start()
        scale_in_main(ours)
        worker.join()
    # Ranges could not tell the two apart, as they run at once.
    report(kernels_under={"add_in_worker": THREAD_LAUNCHES, "scale_in_main": MAIN_LAUNCHES})


def late(trace: str | None) -> None:
    """Has loaded and run all its kernels before any profiler comes."""
    training = Training(*convolutional())
    training.train(3)
    pause("warm")
    with profiled(trace):
        training.train(STEPS)
    # These steps take a fast card a tenth of a second, and frames are named from a live process.
    pause("done")


def allocate_more() -> Any:
    return torch.ones(HELD_BYTES // 4, device=GPU)


def memory(trace: str | None) -> None:
    # The same kernel runs first, since loading it takes memory too.
    held = [torch.ones(1 << 20, device=GPU)]
    torch.cuda.synchronize()
    report(pid=os.getpid())
    pause("before")
    held.append(allocate_more())
    torch.cuda.synchronize()
    pause("holding")


def median_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(5))


def timed(trace: str | None) -> None:
    training, tiny, launches = Training(*convolutional()), torch.ones(8, device=GPU), 2000

    def launch_tiny_kernels() -> None:
        for _ in range(launches):
            tiny.add_(1.0)

    report(step_seconds=median_seconds(lambda: training.train(10)) / 10)
    report(launch_seconds=median_seconds(launch_tiny_kernels) / launches)


JOBS = (versions, eager, compiled, graph, thread, late, memory, timed)


def main() -> None:
    by_name = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=by_name)
    parser.add_argument("--trace", help="run under torch.profiler, and write its trace here")
    arguments = parser.parse_args()
    exit_if_no_device()
    torch.manual_seed(0)
    by_name[arguments.job](arguments.trace)


if __name__ == "__main__":
    main()
