"""Trains a transformer and a ResNet, each with a line of its own for the backward pass.

Once every kernel has been looked up, it waits for the test in the middle of such a pass. The
arguments are the number of steps after that, and `thread` to leave the main thread idle.
"""

import os
import sys
import threading
import time

import torch
from torch import Tensor, nn

sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
from harness import wait_for_test

CLASSES = 10


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(width), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return images + super().forward(images)


transformer = nn.Sequential(
    nn.Embedding(500, 128),
    *(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(3)),
    nn.Flatten(),
    nn.Linear(128 * 128, CLASSES),
).cuda()
resnet = nn.Sequential(
    nn.Conv2d(3, 16, 3),
    nn.MaxPool2d(2),
    *(Residual(16) for _ in range(6)),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(16, CLASSES),
).cuda()
optimizer = torch.optim.AdamW([*transformer.parameters(), *resnet.parameters()])
tokens = torch.zeros(32, 128, dtype=torch.long, device="cuda")
images = torch.zeros(32, 3, 32, 32, device="cuda")
labels = torch.zeros(32, dtype=torch.long, device="cuda")


def nap(times: int) -> None:
    """Switches as often as a loop with loaders does, so that the budget may skip some."""
    for _ in range(times):
        time.sleep(1e-6)


def loss_of(model: nn.Module, batch: Tensor) -> Tensor:
    nap(20)
    with torch.autocast("cuda"):
        loss = nn.functional.cross_entropy(model(batch), labels)
    nap(3)
    return loss


def step(pauses: bool) -> None:
    text_loss = loss_of(transformer, tokens)
    if pauses:
        text_loss.register_hook(lambda _: wait_for_test())
    text_loss.backward()  # transformer
    loss_of(resnet, images).backward()  # resnet
    optimizer.step()
    optimizer.zero_grad()
    text_loss.item()


def train() -> None:
    for index in range(-2, int(sys.argv[1])):
        step(pauses=index == 0)


if sys.argv[2:] == ["thread"]:
    threading.Thread(target=train).start()
else:
    train()
