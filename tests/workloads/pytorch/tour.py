"""Uses each part of PyTorch that the stand-in libraries serve, and prints what PyTorch says."""

import json

import torch
from torch import nn

MIB = 1 << 20


def train(model: nn.Module, samples: torch.Tensor, fused: bool) -> None:
    data = torch.utils.data.TensorDataset(samples, torch.zeros(len(samples), dtype=torch.long))
    loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2, pin_memory=True)
    optimizer = torch.optim.AdamW(model.cuda().parameters(), fused=fused)
    scaler = torch.amp.GradScaler()
    for inputs, labels in loader:
        with torch.autocast("cuda"):
            outputs = model(inputs.cuda(non_blocking=True))
            loss = nn.functional.cross_entropy(outputs, labels.cuda(non_blocking=True))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def train_transformer() -> None:
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = nn.Sequential(nn.Embedding(100, 64), layer, nn.Flatten(), nn.Linear(16 * 64, 10))
    train(model, torch.zeros(24, 16, dtype=torch.long), fused=False)


def train_convolutions() -> None:
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 10, 3)]
    model = nn.Sequential(*layers, nn.MaxPool2d(12), nn.Flatten())
    train(model, torch.zeros(24, 3, 16, 16), fused=True)


def replay_graph() -> None:
    model = nn.Linear(64, 64).cuda()
    inputs = torch.ones(8, 64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(inputs).sum().backward()
    for _ in range(5):
        graph.replay()


def time_product() -> float:
    matrix = torch.ones(4096, 4096, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        matrix @ matrix
        end.record()
    end.synchronize()
    return start.elapsed_time(end)


def measure_tensor() -> dict[str, int]:
    torch.cuda.empty_cache()
    free, allocated = torch.cuda.mem_get_info()[0], torch.cuda.memory_allocated()
    tensor = torch.empty(1000 * MIB, dtype=torch.uint8, device="cuda")
    return {
        "tensor": tensor.nbytes // MIB,
        "allocated": (torch.cuda.memory_allocated() - allocated) // MIB,
        "taken": (free - torch.cuda.mem_get_info()[0]) // MIB,
    }


def run_out_of_memory() -> str:
    try:
        torch.empty(32 << 30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError as error:
        return str(error)
    return "it fitted"


train_transformer()
train_convolutions()
replay_graph()
results = {
    "milliseconds": time_product(),
    "memory": measure_tensor(),
    "error": run_out_of_memory(),
    "filled": [
        torch.full((2,), 3, dtype=t, device="cuda").tolist() for t in (torch.half, torch.long)
    ],
}
print(json.dumps(results))
