"""Each measure runs its rounds, and gives its rows of the table."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from ..setting import Setting
from ..table import Row
from . import (
    bystanders,
    crowd,
    cuda_torch,
    event_rates,
    footprint,
    launch_cost,
    sampling,
    soak,
    start_and_stop,
)

MEASURES: dict[str, Callable[[Setting], Iterator[Row]]] = {
    "launch": launch_cost.on_plain_python,
    "launch-torch": launch_cost.under_modules,
    "launches-20k": partial(event_rates.measure, "launches", 20_000),
    "launches-200k": partial(event_rates.measure, "launches", 200_000),
    "switches-200k": partial(event_rates.measure, "switches", 200_000),
    "ioctls-200k": partial(event_rates.measure, "ioctls", 200_000),
    "simple": sampling.simple,
    "deep": sampling.deep,
    "training": sampling.training,
    "gpu-bound-torch": cuda_torch.gpu_bound,
    "launch-bound-torch": cuda_torch.launch_bound,
    "footprint": footprint.on_plain_python,
    "footprint-torch": footprint.on_pytorch,
    "start-stop": start_and_stop.measure,
    "crowd": crowd.measure,
    "bystanders": bystanders.measure,
    "soak": soak.measure,
}
