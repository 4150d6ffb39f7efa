"""Loops of each shape, which count and time their own steps."""

import collections
import contextlib
import gc
import io
import time

import staged
import torch
from cases import use_cpu
from staged import attach_here, count_step, truth
from torch import nn
from torch.utils.data import DataLoader, Dataset

WARM_UP = 3
WIDTH = 256
PAUSE = 0.02


def network():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).cuda()


def batch(rows=64):
    return torch.randn(rows, WIDTH, device="cuda")


def loader(batches):
    return DataLoader(torch.zeros(4 * batches, WIDTH), batch_size=4)


def steps(count=40):
    for step in range(WARM_UP + count):
        if step == WARM_UP:
            attach_here()
        time.sleep(PAUSE)
        yield step


def update(optimizer):
    count_step()
    optimizer.step()
    optimizer.zero_grad()


def train(model, count=40):
    """Gives each step's number after it."""
    optimizer = torch.optim.AdamW(model.parameters())
    for step in steps(count):
        model(batch()).sum().backward()
        update(optimizer)
        yield step


def plain():
    list(train(network()))


def accumulation():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in steps(30):
        for _ in range(4):
            model(batch()).sum().backward()
            time.sleep(0.003)
        update(optimizer)


def adversaries():
    """Two optimizers of one class, each after a backward pass of its own."""
    generator, critic = network(), network()
    for_generator = torch.optim.Adam(generator.parameters())
    for_critic = torch.optim.Adam(critic.parameters())
    for _ in steps(30):
        critic(generator(batch()).detach()).sum().backward()
        update(for_critic)
        time.sleep(PAUSE / 2)
        critic(generator(batch())).sum().backward()
        for_generator.step()
        for_generator.zero_grad()


def optimizers_in_a_loop():
    """Two optimizers of one class, which step on one line."""
    model = network()
    optimizers = [torch.optim.Adam(layer.parameters()) for layer in model[::2]]
    for _ in steps():
        model(batch()).sum().backward()
        count_step()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()


def no_optimizer():
    model = network()
    for _ in steps():
        loss = model(batch()).sum()
        count_step()
        loss.backward()


@torch.no_grad()
def two_epochs_of_evaluation():
    model = network().eval()
    model(batch())
    attach_here()
    for _ in range(2):
        for inputs in loader(20):
            count_step()
            model(inputs.cuda())
            time.sleep(PAUSE)


def graph():
    model, inputs = network(), batch()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        model(inputs).sum().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP):
            step()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    for _ in steps():
        count_step()
        captured.replay()


@torch.no_grad()
def evaluate(model, batches):
    model.eval()
    for inputs in loader(batches):
        model(inputs.cuda().repeat(8192, 1)).sum().item()  # evaluates
    model.train()


def training_and_evaluation():
    """The evaluations have more batches than the training has."""
    model = network()
    for step in train(model):
        if step % 15 == 14:
            evaluate(model, 40)


def operators():
    inputs = batch()
    for _ in steps():
        (inputs @ inputs.T).relu().sum().item()


phase_seconds = collections.defaultdict(list)


@contextlib.contextmanager
def phase(name):
    start = time.monotonic()
    yield
    phase_seconds[name].append(time.monotonic() - start)


class SlowSamples(Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(0.012)
        return torch.zeros(WIDTH)


class SlowGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.03)
        return gradient


class SlowModel(nn.Linear):
    def forward(self, inputs):
        use_cpu(0.021)
        return SlowGradient.apply(super().forward(inputs.cuda())).sum()


class SlowOptimizer(torch.optim.Optimizer):
    def step(self):
        use_cpu(0.006)


def phases():
    model = SlowModel(WIDTH, WIDTH).cuda()
    optimizer = SlowOptimizer(model.parameters(), {})
    batches = iter(DataLoader(SlowSamples()))
    for _ in steps():
        with phase("data"):
            inputs = next(batches)
        with phase("forward"):
            loss = model(inputs)
        with phase("backward"):
            loss.backward()
        torch.cuda._sleep(17_000_000)
        with phase("gpu_wait"):
            torch.cuda.synchronize()
        count_step()
        with phase("optimizer"):
            optimizer.step()
    # What came before the first optimizer.step() is in no timed step.
    timed = len(staged.step_starts) - 1
    truth["phases"] = {name: sum(each[-timed:]) / timed for name, each in phase_seconds.items()}


def wait_in_backward():
    """A hook runs on autograd's thread, where a launch into a full queue would wait too."""
    waits = []

    def wait(_gradient):
        torch.cuda._sleep(40_000_000)
        start = time.monotonic()
        torch.cuda.synchronize()
        waits.append(time.monotonic() - start)

    model = network()
    model[0].weight.register_hook(wait)
    list(train(model))
    waits = waits[WARM_UP:]
    truth["gpu_wait"] = sum(waits) / len(waits)


def now_and_then(model):
    return (step for step in train(model, 70) if step % 20 == 19)


def checkpoint():
    model = network()
    losses = [0.0] * 1_000_000
    for _ in now_and_then(model):
        torch.save({"model": model.state_dict(), "losses": losses}, "model.pt")  # checkpoint


def evaluation():
    model = network()
    for _ in now_and_then(model):
        evaluate(model, 150)  # evaluation


def on_a_busy_gpu(model):
    """As `now_and_then`, but the GPU has more than PAUSE to do in each step."""
    for step in train(model, 70):
        torch.cuda.synchronize()
        torch.cuda._sleep(60_000_000)
        if step % 20 == 19:
            yield


def busy_checkpoint():
    model = network()
    losses = [0.0] * 1_000_000
    for _ in on_a_busy_gpu(model):
        torch.save({"model": model.state_dict(), "losses": losses}, "model.pt")  # busy_checkpoint


def busy_evaluation():
    model, inputs = network(), batch(1 << 19)
    for _ in on_a_busy_gpu(model):
        with torch.no_grad():
            sum(model(inputs).sum() for _ in range(30)).item()  # busy_evaluation


def ahead_of_the_gpu(model):
    """The host gains on the GPU in each step, so a wait is for many steps' work."""
    # Once before the attach, so that no step has the cost of a first call, or of a collection.
    yield
    gc.disable()
    for step in train(model):
        if step % 10 == 9:
            yield
        torch.cuda._sleep(200_000_000)


def free_checkpoint():
    model = network()
    for _ in ahead_of_the_gpu(model):
        torch.save(model.state_dict(), io.BytesIO())


def free_evaluation():
    model, inputs = network(), batch()
    for _ in ahead_of_the_gpu(model):
        with torch.no_grad():
            sum(model(inputs).sum() for _ in range(10)).item()


def garbage_collection():
    heap = [[] for _ in range(1_000_000)]
    for _ in now_and_then(network()):
        gc.collect()  # garbage_collection
    return heap


def collection_on_a_busy_gpu():
    heap = [[] for _ in range(1_000_000)]
    for _ in on_a_busy_gpu(network()):
        torch.cuda.synchronize()
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            gc.collect()
    return heap


def recompilation():
    model = nn.Sequential(*(network() for _ in range(6)))
    optimizer = torch.optim.SGD(model.parameters())
    compiled = torch.compile(model, backend="eager", dynamic=False)
    for step in steps(70):
        loss = compiled(batch(64 + step // 20)).sum()  # recompilation
        loss.backward()
        update(optimizer)


if __name__ == "__main__":
    staged.main(globals())
