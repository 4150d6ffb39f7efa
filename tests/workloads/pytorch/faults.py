"""PyTorch jobs with one fault each, on the line that is marked with the case's name.

Each repair does what the finding's advice says, and no more.
"""

import multiprocessing
import os
import sys
import threading
import time

import cases
import torch
from cases import steps, until_over, use_cpu
from torch import nn
from torch.utils.data import DataLoader, Dataset

WIDTH = 2048


class Trainer:
    """Its step takes about 14 ms of the GPU's time, and 1 ms of the host's."""

    def __init__(self, rows=4096, fused=None):
        self.model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.model.cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, fused=fused)
        self.inputs = torch.randn(rows, WIDTH, device="cuda")

    def loss(self):
        self.optimizer.zero_grad()
        return self.model(self.inputs).square().mean()

    def step(self):
        loss = self.loss()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class Batches(Dataset):
    def __init__(self, seconds_each, floats=1024, count=100_000):
        self.seconds_each = seconds_each
        self.batch = torch.zeros(floats).share_memory_()
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.seconds_each)  # no_workers
        return self.batch


def loader(batches, pin_memory=True, **options):
    return DataLoader(batches, batch_size=None, pin_memory=pin_memory, **options)


def no_workers(is_repaired):
    trainer = Trainer()
    for batch in until_over(loader(Batches(0.03), num_workers=4 if is_repaired else 0)):
        batch.cuda(non_blocking=True)
        trainer.step()


def few_workers(is_repaired):
    trainer = Trainer()
    batches = loader(Batches(0.06), num_workers=8 if is_repaired else 2)
    for batch in until_over(batches):  # few_workers
        batch.cuda(non_blocking=True)
        trainer.step()


def start_slowly(worker):
    time.sleep(0.2)


def epochs(batches):
    while True:
        yield from batches  # restarted_workers


def restarted_workers(is_repaired):
    trainer = Trainer()
    options = {"worker_init_fn": start_slowly, "persistent_workers": is_repaired}
    for batch in until_over(epochs(loader(Batches(0, count=4), num_workers=2, **options))):
        batch.cuda(non_blocking=True)
        trainer.step()


def no_pinning(is_repaired):
    trainer = Trainer(rows=8192)
    for batch in until_over(loader(Batches(0, floats=4 << 20), is_repaired, num_workers=1)):
        batch.cuda(non_blocking=is_repaired)  # no_pinning
        trainer.step()


def item(is_repaired):
    trainer = Trainer()
    total = 0
    for step in steps():
        use_cpu(0.005)
        loss = trainer.step()
        total += loss if is_repaired else loss.item()  # item
        if step % 100 == 99:
            total = float(total)


def grad_scaler(is_repaired):
    trainer = Trainer(fused=is_repaired)
    scaler = torch.amp.GradScaler()
    for _ in steps():
        use_cpu(0.005)
        with torch.autocast("cuda"):
            loss = trainer.loss()
        scaler.scale(loss).backward()
        scaler.step(trainer.optimizer)  # grad_scaler
        scaler.update()


def blocking_upload(is_repaired):
    trainer = Trainer()
    labels = torch.zeros(4096, pin_memory=is_repaired)
    for _ in steps():
        labels.to("cuda", non_blocking=is_repaired)  # blocking_upload
        use_cpu(0.005)
        trainer.step()


def synchronize(is_repaired):
    trainer = Trainer()
    for _ in steps():
        use_cpu(0.005)
        trainer.step()
        if not is_repaired:
            torch.cuda.synchronize()  # synchronize


def small_kernels(is_repaired):
    # A real launch takes microseconds. With free ones, a fast host keeps the GPU busy.
    os.environ["SIMULATED_LAUNCH_MICROSECONDS"] = "4"
    state = torch.ones(4096, device="cuda")

    def advance():
        for _ in range(200):
            state.mul_(0.5)  # small_kernels

    if is_repaired:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            advance()
        advance = graph.replay
    for _ in steps():
        advance()


def repeated_copy(is_repaired):
    inputs = torch.randn(4096, WIDTH, device="cuda")
    weights = torch.zeros(WIDTH, WIDTH, pin_memory=True)
    if is_repaired:
        weights = weights.cuda()
    for _ in steps():
        inputs @ weights.cuda(non_blocking=True)  # repeated_copy


def empty_cache(is_repaired):
    inputs = torch.randn(4096, WIDTH, device="cuda")
    weights = torch.randn(WIDTH, WIDTH, device="cuda")
    for _ in steps():
        inputs @ weights  # empty_cache
        if not is_repaired:
            torch.cuda.empty_cache()


def kept_tensors(is_repaired):
    inputs = torch.randn(8192, 2 * WIDTH, device="cuda")
    weights = torch.randn(2 * WIDTH, WIDTH, device="cuda")
    outputs = torch.empty(8192, WIDTH, device="cuda")
    history = []
    for step in steps():
        torch.mm(inputs, weights, out=outputs)
        if step % 8 == 0:
            history.append(outputs.clone())  # kept_tensors
        if is_repaired:
            del history[:-1]
        if step % 32 == 31:
            torch.cuda.synchronize()


def count_words():
    while True:
        sum(number % 7 for number in range(1000))  # gil


def gil(is_repaired):
    worker = multiprocessing.Process if is_repaired else threading.Thread
    worker(target=count_words, daemon=True).start()
    trainer = Trainer(rows=2048)
    sys.setswitchinterval(0.02)
    for _ in steps():
        # Like reading a batch. On a shared CPU the other thread misses PyTorch's brief releases.
        time.sleep(0.001)
        trainer.step()


def upload(weights):
    time.sleep(0.5)  # checkpoint


def checkpoint(is_repaired):
    trainer = Trainer()
    due = None
    for step in steps():
        trainer.step()
        if step % 25 == 24:
            torch.cuda.synchronize()
        if not due and cases.is_recorded():
            due = time.monotonic() + 0.8
        if due and time.monotonic() > due:
            due += 30
            weights = trainer.model[0].bias.cpu()
            if is_repaired:
                threading.Thread(target=upload, args=[weights]).start()
            else:
                upload(weights)


def work_in_thread(is_repaired):
    def loop():
        trainer = Trainer()
        for _ in steps():
            trainer.step()
            time.sleep(0 if is_repaired else 0.03)  # work_in_thread

    worker = threading.Thread(target=loop)
    worker.start()
    worker.join()


def stray_context(is_repaired):
    if is_repaired:
        torch.cuda.set_device(1)
    torch.cuda.mem_get_info()  # stray_context
    torch.cuda.set_device(1)
    inputs = torch.randn(4096, 4096, device="cuda")
    for _ in steps():
        inputs @ inputs
        torch.cuda.synchronize()


def large_batch(is_repaired):
    inputs = torch.randn(4096, 4096, device="cuda")
    for _ in steps():
        inputs @ inputs
        torch.cuda.synchronize()
    inputs.new_empty(64 if is_repaired else 1024, 4096, 4096)  # large_batch


if __name__ == "__main__":
    cases.main(globals())
