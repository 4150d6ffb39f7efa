"""The PyTorch workloads. Each launches the same kernels in every process, for comparison."""

from __future__ import annotations

import functools
import gc
import math
import statistics
import threading
import time
from typing import Any, Callable

from guard import exit_if_no_device
from harness import SIDE, Facts, Run, Server, keeping_busy, need, seconds_in

# Before PyTorch is imported, which may itself start NVML.
exit_if_no_device()

import torch  # type: ignore[import-not-found]  # noqa: E402
from torch import nn  # noqa: E402

GPU = "cuda"
STEPS, WARM_STEPS = 40, 3
BATCH = 128
CLASSES = 16
THREAD_LAUNCHES, MAIN_LAUNCHES = 500, 300
HELD_BYTES = 1 << 30
UPLOADS, UPLOAD_BYTES = 10, 48 << 20
FED_REPLAYS, FED_KERNELS = 150, 1000
# CUPTI keeps gpuprof's buffer until the kernels in it have run, so it has one at the hand-over.
BACKLOG_SECONDS = 1


def phase(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives torch.profiler a range by the function's name, which gpuprof has as a frame."""

    @functools.wraps(function)
    def in_range(*arguments: Any) -> Any:
        with torch.profiler.record_function(f"phase {function.__name__}"):
            return function(*arguments)

    return in_range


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


def warmed_up(training: Training) -> Run:
    training.train(WARM_STEPS)
    return lambda: training.train(STEPS)


def eager() -> Run:
    return warmed_up(Training(*convolutional()))


def compiled() -> Run:
    need("triton")
    # Tuning times rival kernels as often as the clock allows, and may pick another in each run.
    options = {"triton.autotune_pointwise": False, "shape_padding": False}
    training = Training(*dense())
    training.network = torch.compile(training.network, fullgraph=True, options=options)
    return warmed_up(training)


def warm_up_for_capture(work: Callable[[], object]) -> None:
    """On a side stream, as PyTorch's recipe has it."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_STEPS):
            work()
    torch.cuda.current_stream().wait_stream(side)


@phase
def replay_graph(captured: Any) -> None:
    captured.replay()


def graph() -> Run:
    training = Training(*convolutional())
    warm_up_for_capture(training.step)

    def capture_and_replay() -> None:
        # These launches count, unlike those of the capture.
        warm_up_for_capture(training.step)
        # The capture must allocate the gradients.
        training.optimizer.zero_grad(set_to_none=True)
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            loss = training.step()
        for _ in range(STEPS):
            replay_graph(captured)
            loss.item()

    return capture_and_replay


def add_in_worker(tensor: Any) -> None:
    for _ in range(THREAD_LAUNCHES):
        tensor.add_(1.0)


def scale_in_main(tensor: Any) -> None:
    for _ in range(MAIN_LAUNCHES):
        tensor.mul_(0.5)


def thread() -> Run:
    # On one stream, since kernels that overlap take different times in each run.
    theirs = torch.ones(1 << 25, device=GPU).add_(1.0)
    ours = torch.ones(1 << 25, device=GPU).mul_(0.5)

    def launch_from_both() -> Facts:
        worker = threading.Thread(target=add_in_worker, args=(theirs,))
        worker.start()
        scale_in_main(ours)
        worker.join()
        # Ranges could not tell the two apart, as they run at once.
        return {"kernels_under": {"add_in_worker": THREAD_LAUNCHES, "scale_in_main": MAIN_LAUNCHES}}

    return launch_from_both


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    def to_its_end() -> None:
        work()
        torch.cuda.synchronize()

    to_its_end()
    return statistics.median(seconds_in(to_its_end) for _ in range(repeats))


class Products:
    """Work that takes the GPU far longer to do than the host to queue."""

    def __init__(self) -> None:
        self.matrix = torch.ones(SIDE, SIDE, device=GPU)
        self.seconds_each = median_seconds(self.queue_one, 3)

    def queue_one(self) -> Any:
        return torch.mm(self.matrix, self.matrix).tanh_()

    def queue_for(self, seconds: float) -> None:
        for _ in range(math.ceil(seconds / self.seconds_each)):
            self.queue_one()


def matmul() -> Run:
    return keeping_busy(Products().queue_one, lambda _: torch.cuda.synchronize())


def pageable() -> Run:
    products = Products()
    on_host = torch.ones(UPLOAD_BYTES // 4)
    on_gpu = on_host.to(GPU)

    def upload_to_idle_gpu() -> None:
        on_gpu.copy_(on_host)

    def upload_behind_kernels() -> None:
        on_gpu.copy_(on_host)

    def upload_both_ways() -> Facts:
        seconds = {"upload_to_idle_gpu": 0.0, "upload_behind_kernels": 0.0}
        for _ in range(UPLOADS):
            products.queue_for(0.05)
            seconds["upload_behind_kernels"] += seconds_in(upload_behind_kernels)
            seconds["upload_to_idle_gpu"] += seconds_in(upload_to_idle_gpu)
        return {"seconds_under": seconds}

    return upload_both_ways


def feeding(work: Callable[[], object], batches: int) -> Run:
    """Uploads a batch before each call of `work`."""
    batch = torch.ones(SIDE, SIDE // 4).pin_memory()
    inputs = batch.to(GPU)

    def feed() -> None:
        for _ in range(batches):
            inputs.copy_(batch, non_blocking=True)
            work()

    return feed


def fed_graph() -> Run:
    products = Products()
    warm_up_for_capture(products.queue_one)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        products.queue_for(0.01)
    return feeding(captured.replay, FED_REPLAYS)


def fed_kernel() -> Run:
    tiny = torch.ones(8, device=GPU).add_(1.0)
    return feeding(lambda: tiny.add_(1.0), FED_KERNELS)


def memory() -> Run:
    # The same kernel runs first, since loading it takes memory too.
    held = [torch.ones(1 << 20, device=GPU)]

    def allocate_more() -> None:
        held.append(torch.ones(HELD_BYTES // 4, device=GPU))

    return allocate_more


def too_large() -> Run:
    products = Products()
    _, card_bytes = torch.cuda.mem_get_info()

    def allocate_too_much() -> None:
        # It is refused at once, so no other process on the card goes short.
        torch.empty(2 * card_bytes, dtype=torch.uint8, device=GPU)

    def work_and_fail() -> None:
        products.queue_for(1)
        torch.cuda.synchronize()
        allocate_too_much()

    return work_and_fail


def timed() -> Run:
    training = Training(*convolutional())
    tiny = torch.ones(8, device=GPU)
    steps, launches = 5, 1000

    def launch_tiny_kernels() -> None:
        for _ in range(launches):
            tiny.add_(1.0)

    return lambda: {
        "step_seconds": median_seconds(lambda: training.train(steps)) / steps,
        "launch_seconds": median_seconds(launch_tiny_kernels) / launches,
    }


class TorchServer(Server):
    def versions(self) -> Facts:
        return {
            "torch": torch.__version__,
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
            "gpu": torch.cuda.get_device_name(0),
        }

    def prepare(self, workload: str) -> None:
        # Whatever ran before, it starts with the same memory.
        self.prepared = None
        gc.collect()
        torch.cuda.empty_cache()
        torch.manual_seed(0)
        super().prepare(workload)
        torch.cuda.synchronize()

    def run(self) -> Facts:
        facts = super().run()
        torch.cuda.synchronize()
        return facts

    def profile(self, trace: str) -> Facts:
        # It drops kernels that the GPU's clock puts outside its window.
        return self.run_under_profiler(trace, pause=0.1)

    def profile_in_full_flow(self, trace: str) -> Facts:
        """Starts the profiler while kernels are queued, and launches more at once."""
        Products().queue_for(BACKLOG_SECONDS)
        return self.run_under_profiler(trace, pause=0)

    def run_under_profiler(self, trace: str, pause: float) -> Facts:
        kinds = torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profiler:
            time.sleep(pause)
            facts = self.run()
            time.sleep(0.1)
        profiler.export_chrome_trace(trace)
        return facts


if __name__ == "__main__":
    TRAINING = (eager, compiled, graph, thread, timed)
    TorchServer(*TRAINING, matmul, pageable, fed_graph, fed_kernel, memory, too_large).serve()
