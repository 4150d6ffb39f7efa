"""Sets what gpuprof saw against what a witness saw."""

from __future__ import annotations

from typing import Callable, Iterable, Mapping

from . import names
from .outcomes import Outcome, is_near, verdict
from .work import Work, count, grouped, launched_directly, microseconds, of_kind

# Between two runs of a job, clocks and caches differ.
TOTAL_TIME_ERROR, KERNEL_TIME_ERROR = 0.10, 0.20
# A kernel with less of the job's time than this is too brief to be alike in two runs.
TELLING_SHARE = 0.05
# The first launches of a backward pass can come before its caller is asleep.
LINE_ERROR = 0.02
# Libraries make a few small copies of their own as they start.
COPY_ERROR = 0.01
EXAMPLES = 3


def some(items: Iterable[str]) -> str:
    every = list(items)
    more = f", and {len(every) - EXAMPLES} more" if len(every) > EXAMPLES else ""
    return ", ".join(item[:120] for item in every[:EXAMPLES]) + more


def milliseconds(time: float) -> str:
    return f"{time / 1000:.2f} ms"


def launch_counts(probed: list[Work], witnessed: list[Work], graphs: int) -> Outcome:
    """`graphs` is the true number of replays."""
    found, truth = count(launched_directly(probed)), count(launched_directly(witnessed))
    replays = count(it for it in probed if it.is_in_graph())
    detail = f"{found} against {truth} kernels, {replays} against {graphs} graph launches"
    return verdict((found, replays) == (truth, graphs) and truth + graphs > 0, detail)


def counts_by(
    key: Callable[[str], str], found: list[Work], witnessed: list[Work]
) -> dict[str, tuple[int, int]]:
    ours, theirs = grouped(found, key), grouped(witnessed, key)
    return {name: (count(ours[name]), count(theirs[name])) for name in sorted({*ours, *theirs})}


def launch_names(probed: list[Work], witnessed: list[Work]) -> Outcome:
    """A launch may have no name, but not a wrong one. A stub gives only its function for sure."""
    named = [it for it in launched_directly(probed) if it.name]
    counts = counts_by(names.function, named, launched_directly(witnessed))
    wrong = [f"{name} {a} against {b}" for name, (a, b) in counts.items() if a > b]
    detail = f"{count(named)} of {count(launched_directly(probed))} launches have names"
    return verdict(bool(named) and not wrong, detail + (f"; wrong: {some(wrong)}" if wrong else ""))


def kernel_names(measured: list[Work], witnessed: list[Work]) -> Outcome:
    ours, theirs = of_kind("kernel", measured), of_kind("kernel", witnessed)
    vague = {names.function(it.name) for it in ours + theirs if names.is_mangled(it.name)}

    def key(name: str) -> str:
        return names.function(name) if names.function(name) in vague else names.identity(name)

    counts = counts_by(key, ours, theirs)
    wrong = [f"{a} against {b} of {name}" for name, (a, b) in counts.items() if a != b]
    detail = f"{count(ours)} against {count(theirs)} kernels, of {len(counts)} names"
    return verdict(not wrong, detail + (f"; unequal: {some(wrong)}" if wrong else ""))


def kernel_times(measured: list[Work], witnessed: list[Work]) -> Outcome:
    ours, theirs = of_kind("kernel", measured), of_kind("kernel", witnessed)
    found, truth = microseconds(ours), microseconds(theirs)
    by_function = grouped(ours, names.function)
    ratios = {
        name: microseconds(by_function[name]) / microseconds(kernels)
        for name, kernels in grouped(theirs, names.function).items()
        if microseconds(kernels) > TELLING_SHARE * truth
    }
    is_right = is_near(found, truth, TOTAL_TIME_ERROR)
    detail = f"{milliseconds(found)} against {milliseconds(truth)}"
    if ratios:
        worst = max(ratios, key=lambda name: abs(ratios[name] - 1))
        is_right &= is_near(ratios[worst], 1, KERNEL_TIME_ERROR)
        detail += f"; furthest of the {len(ratios)} longest: {worst[:60]}, {ratios[worst]:.2f}x"
    return verdict(is_right, detail)


def copies(found: list[Work], witnessed: list[Work]) -> Outcome:
    ours, theirs = (sum(it.bytes for it in of_kind("copy", work)) for work in (found, witnessed))
    counts = (count(of_kind("copy", work)) for work in (found, witnessed))
    detail = "{} bytes against {}, in {} copies against {}".format(ours, theirs, *counts)
    return verdict(theirs > 0 and is_near(ours, theirs, COPY_ERROR), detail)


def kernels_by_range(witnessed: list[Work]) -> dict[str, int]:
    kernels = of_kind("kernel", witnessed)
    ranges = sorted({name for it in kernels for name in it.frames})
    return {name: count(it for it in kernels if name in it.frames) for name in ranges}


def lines(found: list[Work], truth: Mapping[str, int]) -> Outcome:
    """`truth` has the number of kernels that each function launched."""
    kernels = of_kind("kernel", found)
    counts = {name: count(it for it in kernels if it.is_under(name)) for name in truth}
    is_right = all(is_near(counts[name], truth[name], LINE_ERROR) for name in truth)
    detail = ", ".join(f"{name} {counts[name]} against {truth[name]}" for name in truth)
    return verdict(is_right and bool(truth), detail or "the witness has no kernel in any range")
