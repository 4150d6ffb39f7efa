"""Runs the check's jobs on real PyTorch for the CPU, to show that they use its API rightly.

What only CUDA has is replaced by mocks that keep its signatures. Pass --compile to compile in
earnest, which takes a minute; without it, only the compiler's options are checked.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import torch

sys.path.insert(0, str(Path(__file__).parent / "jobs"))
import pytorch as jobs  # noqa: E402

jobs.GPU, jobs.STEPS, jobs.BATCH = "cpu", 2, 2
jobs.THREAD_LAUNCHES, jobs.MAIN_LAUNCHES, jobs.HELD_BYTES = 2, 1, 1024
torch.Tensor.pin_memory = torch.Tensor.clone
for name in ("synchronize", "get_device_name", "Stream", "stream", "CUDAGraph", "graph"):
    mock.patch.object(torch.cuda, name, autospec=True).start()
mock.patch.object(torch.cuda, "current_stream", return_value=torch.cuda.Stream()).start()
torch.cuda.get_device_name.return_value = "CPU"
if "--compile" not in sys.argv:
    torch.compiler.set_stance("force_eager")

for job in jobs.JOBS:
    trace = Path(f"{job.__name__}.json")
    job(str(trace))
    events = json.loads(trace.read_text())["traceEvents"] if trace.exists() else []
    ranges = {it["name"] for it in events if it.get("cat") == "user_annotation"}
    print("ran", job.__name__, *sorted(ranges), sep="\t")
