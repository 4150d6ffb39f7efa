"""What a check can come to."""

from __future__ import annotations

import contextlib
from typing import Callable, Iterator, NamedTuple, Tuple, TypeVar

PASS, FAIL, SKIPPED, FINDING = STATUSES = ("pass", "fail", "skipped", "finding")

T = TypeVar("T")


class Outcome(NamedTuple):
    status: str
    detail: str


Check = Callable[[], Outcome]
Checks = Iterator[Tuple[str, Check]]


class Failed(Exception):
    """Something that the check needs went wrong."""


class OutOfTime(Failed):
    """The check as a whole has no time left."""


class Skipped(Exception):
    """This machine does not allow the check."""


def verdict(is_right: bool, detail: str) -> Outcome:
    return Outcome(PASS if is_right else FAIL, detail)


def finding(detail: str) -> Outcome:
    """A measurement that is neither right nor wrong."""
    return Outcome(FINDING, detail)


def is_near(found: float, truth: float, share: float) -> bool:
    return abs(found - truth) <= share * truth


def once(work: Callable[[], T]) -> Callable[[], T]:
    """Runs `work` for the first check that needs it. The others get its result, or its error."""
    results: list[T] = []
    errors: list[Exception] = []

    def remembered() -> T:
        if not results and not errors:
            try:
                results.append(work())
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return results[0]

    return remembered


def now(work: Callable[[], T]) -> Callable[[], T]:
    """Runs `work` at once, but keeps its error for the checks that need its result."""
    remembered = once(work)
    with contextlib.suppress(Exception):
        remembered()
    return remembered
