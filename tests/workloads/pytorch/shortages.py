"""Jobs that leak, fragment or run out of GPU memory, and some that only look so."""

import collections
import contextlib
import itertools
import time

import staged
import torch
from staged import MIB, attach_here, empty, truth
from torch import nn

CARD = 16384 * MIB


def note_refusals():
    def note(*_):
        truth["allocated_bytes"] = torch.cuda.memory_allocated()
        truth["reserved_bytes"] = torch.cuda.memory_reserved()

    torch.cuda.init()
    torch._C._cuda_attach_out_of_memory_observer(note)


def train(steps):
    """Gives the model, its inputs and its outputs after each step."""
    note_refusals()
    model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    inputs = torch.randn(32768, 512, device="cuda")
    for step in steps:
        if step == 3:
            attach_here()
        outputs = model(inputs)
        outputs.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        staged.count_step()
        yield model, inputs, outputs
        if step % 16 == 15:
            torch.cuda.synchronize()


def leak(keep):
    kept = []
    for state in train(itertools.count()):
        kept.append(keep(*state))
        if len(kept) == 16:
            start, allocated = time.monotonic(), torch.cuda.memory_allocated()
        if len(kept) > 16 and len(kept) % 16 == 0:
            growth = torch.cuda.memory_allocated() - allocated
            truth["bytes_per_second"] = growth / (time.monotonic() - start)


def kept_clones():
    leak(lambda model, inputs, outputs: outputs.detach().clone())  # kept_clones


def kept_graphs():
    leak(lambda model, inputs, outputs: model(inputs).mean())  # kept_graphs


def kept_without_grad():
    leak(torch.no_grad()(lambda model, inputs, outputs: model(inputs)))  # kept_without_grad


def warms_up():
    cache = {}
    for step, (_, _, outputs) in enumerate(train(range(200))):
        cache[step % 24] = outputs.detach().clone()


def fills_a_buffer():
    """It is full only in the last quarter, and then stays so for over a second."""
    buffer = collections.deque(maxlen=500)
    for _, _, outputs in train(range(600)):
        buffer.append(outputs[:1024].detach().clone())
        torch.cuda.synchronize()


def leaks_late():
    kept = []
    for step, (_, _, outputs) in enumerate(train(range(240))):
        if step >= 110:
            kept.append(outputs[:4096].detach().clone())  # leaks_late


class WithFeatures(nn.Linear):
    def forward(self, inputs):
        features = inputs.relu()
        return features, super().forward(features)


def kept_features():
    """The backward pass needs the features too, but no graph keeps these."""
    model = WithFeatures(512, 512).cuda()
    inputs = torch.randn(8192, 512, device="cuda", requires_grad=True)
    kept = []
    attach_here()
    for _ in range(80):
        model(inputs)[1].mean().backward()
        with torch.no_grad():
            kept.append(model(inputs))  # kept_features
        time.sleep(0.02)


def work(seconds):
    operand = torch.ones(2048, 2048, device="cuda")
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(20):
            operand @ operand
        torch.cuda.synchronize()


def limit(size):
    """The allocator itself refuses more, so the driver sees no failure."""
    note_refusals()
    torch.cuda.set_per_process_memory_fraction(size / CARD)


def hold_six():
    return [
        empty(64 * MIB),  # holder 5
        empty(384 * MIB),  # holder 1
        empty(40 * MIB),  # holder 6
        empty(256 * MIB),  # holder 2
        empty(96 * MIB),  # holder 4
        empty(128 * MIB),  # holder 3
    ]


def capped():
    limit(1600 * MIB)
    attach_here()
    held = hold_six()
    work(0.5)
    held.append(empty(4096 * MIB))  # capped


def caught():
    limit(1600 * MIB)
    attach_here()
    held = hold_six()
    work(0.3)
    try:
        held.append(empty(4096 * MIB))  # caught
    except torch.OutOfMemoryError:
        # What holds the most later is not what did then.
        held = [empty(512 * MIB)]
    work(1)


def cleans_up():
    limit(1600 * MIB)
    attach_here()
    held = hold_six()
    work(0.3)
    try:
        held.append(empty(4096 * MIB))  # cleans_up
    finally:
        time.sleep(0.2)
        held[0].zero_()


def caught_at_the_end():
    limit(1600 * MIB)
    attach_here()
    held = hold_six()
    work(0.3)
    with contextlib.suppress(torch.OutOfMemoryError):
        held.append(empty(4096 * MIB))  # caught_at_the_end


def expand_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def growing_batches():
    """No block in the cache is large enough for the next batch."""
    work(0.1)
    attach_here()
    for size in range(64, 256, 8):
        empty(size * MIB).fill_(1)
        work(0.04)
    work(1)
    truth["reserved_bytes"] = torch.cuda.memory_reserved()
    truth["unused_bytes"] = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def growing_batches_repaired():
    expand_segments()
    growing_batches()


def pinned_segments():
    """A small tensor in each large segment keeps the allocator from giving any back."""
    limit(2560 * MIB)
    work(0.1)
    attach_here()
    held = [empty(256 * MIB) for _ in range(8)]
    held.clear()
    held = [empty(16 * MIB) for _ in range(8 * 16)][::16]
    work(0.5)
    held.append(empty(1024 * MIB))  # pinned_segments
    work(0.5)


def pinned_segments_repaired():
    expand_segments()
    pinned_segments()


def only_cached():
    """Most of the pool is free for most of the time, and serves each request."""
    work(0.1)
    attach_here()
    for _ in range(3):
        held = [empty(256 * MIB).fill_(1) for _ in range(8)]
        held.clear()
        work(0.6)


staged.main(globals())
