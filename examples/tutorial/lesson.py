"""Finds the examples' framework, and runs an example or its repaired twin."""

import sys
from pathlib import Path
from typing import Callable

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE / "site-packages"), str(HERE.parent)]

import minigpu as minigpu  # noqa: E402


def run(faulty: Callable[[], None], repaired: Callable[[], None]) -> None:
    (repaired if "--repaired" in sys.argv else faulty)()
