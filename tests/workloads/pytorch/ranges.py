"""Jobs with modules, operators and ranges."""

import time

import staged
import torch
from staged import attach_here, truth
from torch import nn
from torch.cuda import nvtx
from torch.profiler import record_function

ROUNDS = 20


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(128, 16))

    def forward(self, inputs):
        return torch.mm(inputs.mean(1), self.weight)  # head


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(100, 128)
        self.encoder = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
        self.head = Head()

    def forward(self, tokens):
        hidden = self.encoder(self.embedding(tokens))  # encoder
        return self.head(hidden)


def training():
    model = Classifier().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.zeros(8, 32, dtype=torch.long, device="cuda")
    for step in range(3 + ROUNDS):
        if step == 3:
            attach_here()
        with record_function("forward"):
            loss = nn.functional.cross_entropy(model(tokens), tokens[:, 0])
        loss.backward()  # backward
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()  # optimizer
        optimizer.zero_grad()
        staged.count_step()
        time.sleep(0.05)


def nested():
    values = torch.ones(1024, device="cuda")
    with record_function("early"), nvtx.range("early nvtx"):
        attach_here()
        for _ in range(ROUNDS):
            with record_function("within"):
                values.add_(1)  # within the early ones
    for _ in range(ROUNDS):
        with record_function("outer"):
            values.add_(1)  # outer
            with nvtx.range("middle"):
                values.add_(1)  # middle
                with record_function("inner"):
                    values.add_(1)  # inner
            values.add_(1)  # outer again
        values.add_(1)  # outside
        time.sleep(0.01)


def crossed():
    """The two kinds need not nest with each other, and a job may pop more than it pushed."""
    values = torch.ones(1024, device="cuda")
    attach_here()
    for _ in range(ROUNDS):
        with record_function("first"):
            nvtx.range_push("second")
        values.add_(1)  # second alone
        nvtx.range_pop()
        with record_function("third"):
            nvtx.range_pop()
            values.add_(1)  # third alone
        time.sleep(0.01)


ODD_NAMES = [
    b"long" + b"g" * 100_000,
    b"semi;colon",
    b"new\nline 7",
    b"not\xff\xfeutf",
    b"esc\x1b[2Jape",
]


def odd_names():
    values = torch.ones(1024, device="cuda")
    attach_here()
    for name in ODD_NAMES:
        with record_function(name):
            values.add_(1)  # odd record_function
        nvtx.range_push(name)
        values.add_(1)  # odd nvtx
        nvtx.range_pop()


def endless_names():
    values = torch.ones(1024, device="cuda")
    attach_here()
    truth["names"] = 6000
    for step in range(truth["names"]):
        # Not a number, which could be told from the rest of the name.
        name = "".join(chr(ord("g") + int(digit)) for digit in str(step))
        with record_function(f"request {name}"):
            values.add_(1)  # endless
        time.sleep(0.0005)


staged.main(globals())
