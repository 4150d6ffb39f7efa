"""PyTorch jobs that keep the GPU busy, and have no fault."""

import threading
import time

import cases
import torch
from cases import steps, until_over
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, sample):
        self.sample = sample

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return self.sample, index % 10


def train(model, sample):
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler()
    loader = DataLoader(Samples(sample), batch_size=32, num_workers=2, pin_memory=True)
    for step, (inputs, labels) in enumerate(until_over(loader)):  # loop
        inputs = inputs.cuda(non_blocking=True)
        labels = labels.cuda(non_blocking=True)
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step % 50 == 49:
            loss.item()


def transformer():
    layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    layers = [nn.Embedding(1000, 512), nn.TransformerEncoder(layer, 4), nn.Flatten()]
    train(nn.Sequential(*layers, nn.Linear(256 * 512, 10)), torch.zeros(256, dtype=torch.long))


class Residual(nn.Sequential):
    def forward(self, inputs):
        return (super().forward(inputs) + inputs).relu()


def convolution(inputs=96):
    return [nn.Conv2d(inputs, 96, 3, padding=1, bias=False), nn.BatchNorm2d(96)]


def resnet():
    blocks = [Residual(*convolution(), nn.ReLU(), *convolution()) for _ in range(4)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10)]
    train(nn.Sequential(*convolution(3), *blocks, *head), torch.zeros(3, 64, 64))


def regression():
    model = nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(4)]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs = torch.randn(4096, 1024).cuda()

    def step():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def graph():
    step = regression()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    for count in steps():
        captured.replay()
        if count % 50 == 49:
            torch.cuda.synchronize()


def bursts():
    """Some steps are slow on the host, while the GPU works through its queue."""
    step = regression()
    for count in steps():
        step()
        if count % 20 == 19:
            time.sleep(0.08)


def thread():
    def loop():
        step = regression()
        for _ in steps():
            step()

    worker = threading.Thread(target=loop)
    worker.start()
    worker.join()


cases.main(globals())
