"""Jobs that tell which lines held their tensors at the peak, by PyTorch's own memory history."""

import collections
import threading
import time

import staged
import torch
from staged import MIB, empty, truth
from torch import nn

ALIGNMENT = 512
# In place of a line's number.
BEFORE, NO_PYTHON = "before", "no python"
events_before = collections.defaultdict(int)


def keep_history():
    torch.cuda.memory._record_memory_history(context="alloc", stacks="python")


def history():
    return torch.cuda.memory._snapshot()["device_traces"]


def attach_here(meanwhile=None):
    staged.attach_here(meanwhile)
    if staged.IS_LATE:
        for device, events in enumerate(history()):
            events_before[device] = len(events)
            torch.cuda.reset_peak_memory_stats(device)


def line_of(event):
    lines = (frame["line"] for frame in event["frames"] if frame["filename"] == __file__)
    return next(lines, NO_PYTHON)


def held_at_peak(events, unseen):
    live, total, peak, at_peak = {}, 0, 0, []
    for index, event in enumerate(events):
        if event["action"] == "alloc":
            size = -(-event["size"] // ALIGNMENT) * ALIGNMENT
            live[event["addr"]] = (BEFORE if index < unseen else line_of(event), size)
            total += size
            if index >= unseen and total > peak:
                peak, at_peak = total, list(live.values())
        elif event["action"] == "free_requested":
            total -= live.pop(event["addr"])[1]
    return at_peak


def tell_totals():
    truth["tensors"] = [
        {
            "cuda_index": device,
            "peak_allocated_bytes": torch.cuda.max_memory_allocated(device),
            "peak_reserved_bytes": torch.cuda.max_memory_reserved(device),
            "allocated_bytes": torch.cuda.memory_allocated(device),
            "reserved_bytes": torch.cuda.memory_reserved(device),
        }
        for device in range(torch.cuda.device_count())
        if torch.cuda.max_memory_reserved(device)
    ]


def tell():
    tell_totals()
    truth["lines"] = collections.Counter()
    for device, events in enumerate(history()):
        for line, size in held_at_peak(events, events_before[device]):
            truth["lines"][line] += size
    staged.finish()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(1024, 2048, device="cuda")
        self.down = nn.Linear(2048, 1024, device="cuda")

    def forward(self, inputs):
        hidden = self.up(inputs)
        hidden = nn.functional.gelu(hidden)
        return inputs + self.down(hidden)


def training():
    keep_history()
    model = nn.Sequential(Block(), Block())
    optimizer = torch.optim.AdamW(model.parameters())

    def step(rows=2048):
        inputs = torch.randn(rows, 1024, device="cuda")
        loss = model(inputs).square().mean()
        loss.backward()  # backward
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.04)

    step()
    attach_here(meanwhile=step)
    # One batch is larger, so that there is one peak.
    for rows in [2048] * 6 + [10240] + [2048] * 6:
        step(rows)
    tell()


def churn(count):
    for index in range(count):
        empty(ALIGNMENT * (1 + index % 64))  # short-lived
        time.sleep(0.0004)


def lifetimes():
    keep_history()
    held = [empty(32 * MIB), empty(64 * MIB)]
    attach_here()
    churn(300)
    held.append(empty(ALIGNMENT))  # small
    freed = empty(128 * MIB)  # freed
    churn(300)
    # The next two take their addresses.
    del freed, held[1]
    held.append(empty(128 * MIB))
    held.append(empty(64 * MIB))
    # Neither is on a GPU.
    held.append(torch.empty(4 * MIB, pin_memory=True))
    held.append(torch.empty(4 * MIB))
    churn(300)
    empty(512 * MIB)  # large
    churn(300)
    held.append(empty(2 * MIB))  # after the peak
    tell()


def threads_and_devices():
    keep_history()
    held = [empty(16 * MIB), empty(48 * MIB, device="cuda:1")]
    attach_here()

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            held.append(empty(20 * MIB))
        # Another thread made it.
        del held[2]

    held.append(empty(24 * MIB))
    worker = threading.Thread(target=work)
    worker.start()
    worker.join()
    held.append(empty(96 * MIB))
    held.append(empty(80 * MIB, device="cuda:1"))
    tell()


def expandable_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    training()


def spin(seconds, operand):
    """Makes tensors as often as a launch-bound job does."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        operand.new_empty(ALIGNMENT)  # hot
        sum(range(2000))


def hot_loop():
    """The pool has room for all that follows the attach, so the driver sees none of it."""
    held = [empty(16 * MIB)]
    empty(ALIGNMENT)
    empty(1024 * MIB)
    staged.attach_here()
    torch.cuda.reset_peak_memory_stats()
    freed = empty(64 * MIB)  # freed in the loop
    spin(2.5, held[0])
    held.append(empty(ALIGNMENT))  # kept, small
    held.append(empty(32 * MIB))  # kept, large
    spin(0.3, held[0])
    del freed
    spin(0.3, held[0])
    empty(512 * MIB)  # in the cached pool
    spin(0.3, held[0])
    tell_totals()
    staged.finish()


def flood(like):
    """The test stops the recorder for this, and no ring buffer holds it."""
    print("flood?", flush=True)
    staged.read_line()
    for _ in range(150_000):
        like.new_empty(ALIGNMENT)


def overflow():
    held = [empty(16 * MIB)]
    staged.attach_here()
    held.append(empty(64 * MIB))  # kept through the flood
    freed = [empty(32 * MIB), empty(2 * MIB)]  # freed in the flood
    flood(held[0])
    # This takes the smaller one's place, so the totals do not show that it is gone.
    del freed
    held.append(empty(2 * MIB))
    empty(1024 * MIB)
    print("flooded", flush=True)
    staged.read_line()
    time.sleep(1)
    held.append(empty(ALIGNMENT))
    tell_totals()
    staged.finish()


def overflow_then_rest():
    """No event comes after the last one that was dropped."""
    staged.attach_here()
    held = empty(64 * MIB)  # kept while at rest
    freed = empty(2 * MIB)  # freed before the rest
    flood(held)
    del freed
    print("flooded", flush=True)
    staged.read_line()
    time.sleep(3)
    staged.finish()


def equal_steps():
    """It is attached to in the middle of one."""
    for step in range(4):
        batch = empty(512 * MIB)  # in every step
        if step == 0:
            staged.attach_here()
        empty(64 * MIB)
        time.sleep(0.3)
        del batch
    staged.finish()


def leak_into_the_cache():
    """Neither the pool nor the peak grows."""
    held = [empty(16 * MIB)]
    staged.attach_here()
    empty(2048 * MIB)
    for _ in range(50):
        spin(0.1, held[0])
        held.append(empty(16 * MIB).fill_(1))  # leak_into_the_cache


def plain():
    """For where there is no history."""
    held = [empty(16 * MIB)]
    staged.attach_here()
    for _ in range(50):
        held.append(empty(2 * MIB).fill_(1))
        time.sleep(0.01)


def with_steps():
    weights = torch.ones(1024, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weights])
    staged.attach_here()
    for _ in range(20):
        weights.sum().backward()
        optimizer.step()
        time.sleep(0.01)
    torch.cuda.set_per_process_memory_fraction(0.1)
    empty(4096 * MIB)  # refused


staged.main(globals())
