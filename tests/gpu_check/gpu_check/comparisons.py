"""Sets what gpuprof saw against what a reference saw."""

from __future__ import annotations

import re
from typing import Any, Callable, Collection, Iterable, Mapping

from . import names
from .outcomes import Outcome, finding, is_near, verdict
from .work import Work, count, grouped, launched_directly, microseconds, of_kind

# Between two runs of a job, clocks and caches differ.
TOTAL_TIME_ERROR, KERNEL_TIME_ERROR = 0.10, 0.20
# A kernel with less of the job's time than this is too brief to be alike in two runs.
TELLING_SHARE = 0.05
# The first launches of a backward pass can come before its caller is asleep.
LINE_ERROR = 0.02
# Libraries make a few small copies of their own as they start.
COPY_ERROR = 0.01
NAMED_SHARE = 0.99
# The operators that hand their work to cuBLAS or cuDNN.
NVIDIAS_OPERATOR = re.compile(r"mm|mv|dot|linear|conv|cudnn")
EXAMPLES = 3


def some(items: Iterable[str]) -> str:
    every = list(items)
    more = f", and {len(every) - EXAMPLES} more" if len(every) > EXAMPLES else ""
    return ", ".join(item[:120] for item in every[:EXAMPLES]) + more


def milliseconds(time: float) -> str:
    return f"{time / 1000:.2f} ms"


def launch_counts(probed: list[Work], reference: list[Work], graphs: int) -> Outcome:
    """`graphs` is the true number of replays."""
    found, truth = count(launched_directly(probed)), count(launched_directly(reference))
    replays = count(launch for launch in probed if launch.is_in_graph())
    detail = f"{found} against {truth} kernels, {replays} against {graphs} graph launches"
    return verdict((found, replays) == (truth, graphs) and truth + graphs > 0, detail)


def counts_by(
    key: Callable[[str], str], found: list[Work], reference: list[Work]
) -> dict[str, tuple[int, int]]:
    ours, theirs = grouped(found, key), grouped(reference, key)
    return {name: (count(ours[name]), count(theirs[name])) for name in sorted({*ours, *theirs})}


def is_pytorchs_own(reference: Work) -> bool:
    """Some of its kernels are in no namespace. Their operators tell them from NVIDIA's."""
    is_its_operator = bool(reference.operator) and not NVIDIAS_OPERATOR.search(reference.operator)
    return is_its_operator or "at::" in reference.name or reference.name.startswith("_ZN2at")


def launch_names(probed: list[Work], reference: list[Work]) -> Outcome:
    """Nearly all of PyTorch's own launches must have their names, and none a wrong one."""
    named = [launch for launch in launched_directly(probed) if launch.name]
    kernels = launched_directly(reference)
    counts = counts_by(names.variant, named, kernels)
    wrong = [f"{a} against {b} of {name}" for name, (a, b) in counts.items() if a > b]
    own = counts_by(names.variant, named, list(filter(is_pytorchs_own, kernels)))
    lacking = [f"{b - a} of {name}" for name, (a, b) in own.items() if a < b]
    found = sum(min(pair) for pair in own.values())
    truth = sum(wanted for _, wanted in own.values())
    detail = f"{found} of PyTorch's own {truth} launches have their names"
    for label, items in (("wrong", wrong), ("unnamed", lacking)):
        detail += f"; {label}: {some(items)}" if items else ""
    return verdict(found > NAMED_SHARE * truth and not wrong, detail)


def operators(probed: list[Work], reference: Collection[str]) -> Outcome:
    """A launch with no name must have an operator instead, and one that the job ran."""
    unnamed = [launch for launch in launched_directly(probed) if not launch.name]
    if not unnamed:
        return finding("every launch has a name")
    found = {launch.operator for launch in unnamed if launch.operator}
    wrong = sorted(found.difference(reference))
    known = count(launch for launch in unnamed if launch.operator)
    detail = f"{known} of {count(unnamed)} launches with no name have one: {some(sorted(found))}"
    detail += f"; wrong: {some(wrong)}" if wrong else ""
    return verdict(known > NAMED_SHARE * count(unnamed) and not wrong, detail)


def kernel_names(measured: list[Work], reference: list[Work]) -> Outcome:
    ours, theirs = of_kind("kernel", measured), of_kind("kernel", reference)
    vague = {
        names.function(kernel.name) for kernel in ours + theirs if names.is_mangled(kernel.name)
    }

    def key(name: str) -> str:
        return names.function(name) if names.function(name) in vague else names.identity(name)

    counts = counts_by(key, ours, theirs)
    wrong = [f"{a} against {b} of {name}" for name, (a, b) in counts.items() if a != b]
    detail = f"{count(ours)} against {count(theirs)} kernels, of {len(counts)} names"
    return verdict(not wrong, detail + (f"; unequal: {some(wrong)}" if wrong else ""))


def kernel_times(measured: list[Work], reference: list[Work]) -> Outcome:
    ours, theirs = of_kind("kernel", measured), of_kind("kernel", reference)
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


def copies(found: list[Work], reference: list[Work]) -> Outcome:
    ours, theirs = (
        sum(copy.bytes for copy in of_kind("copy", work)) for work in (found, reference)
    )
    counts = (count(of_kind("copy", work)) for work in (found, reference))
    detail = "{} bytes against {}, in {} copies against {}".format(ours, theirs, *counts)
    return verdict(theirs > 0 and is_near(ours, theirs, COPY_ERROR), detail)


def kernels_by_range(reference: list[Work]) -> dict[str, int]:
    kernels = of_kind("kernel", reference)
    ranges = sorted({name for kernel in kernels for name in kernel.frames})
    return {name: count(kernel for kernel in kernels if name in kernel.frames) for name in ranges}


def lines(found: list[Work], truth: Mapping[str, int]) -> Outcome:
    """`truth` has the number of kernels that each function launched."""
    kernels = of_kind("kernel", found)
    counts = {name: count(kernel for kernel in kernels if kernel.is_under(name)) for name in truth}
    is_right = all(is_near(counts[name], truth[name], LINE_ERROR) for name in truth)
    detail = ", ".join(f"{name} {counts[name]} against {truth[name]}" for name in truth)
    return verdict(is_right and bool(truth), detail or "the reference has no kernel in any range")


def verdict_is(kind: str, report: Any) -> Outcome:
    findings = ", ".join(finding["kind"] for finding in report["findings"]) or "none"
    found = report["verdict"]
    return verdict(found["kind"] == kind, f"{found['kind']}: {found['text']} Findings: {findings}")
