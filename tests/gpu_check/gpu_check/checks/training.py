"""One PyTorch workload, under torch.profiler, `record` and `record --kernel-times`.

CUPTI takes one client, so the two profilers cannot watch the same run.
"""

from __future__ import annotations

from collections import Counter

from .. import comparisons, names
from ..comparisons import TOTAL_TIME_ERROR, milliseconds, some
from ..machine import Machine
from ..outcomes import Checks, Outcome, finding, is_near, verdict
from ..recording import Exports, Recording
from ..sessions import Sessions
from ..trace import Trace
from ..work import Work, count, grouped, launched_directly, microseconds, of_kind

UNSEEN = ("[inferred] sampled stack", "[no launch seen]")
READING_ERROR = 0.001


def checks(name: str, machine: Machine, sessions: Sessions) -> Checks:
    trace = sessions.trace(name)
    recorded = sessions.recorded.record(name, machine.need_ebpf, sessions.works(name))
    timed = sessions.measured.record(name, sessions.works(name))

    def both() -> Recording:
        machine.need_ebpf()
        return timed()

    def profiler_totals() -> Outcome:
        kernels = of_kind("kernel", trace().work)
        return finding(f"{count(kernels)} kernels in {milliseconds(microseconds(kernels))}")

    def launches() -> Outcome:
        return comparisons.launch_counts(recorded().probed(), trace().work, trace().graph_launches)

    def lines() -> Outcome:
        measured = both().measured()
        truth = trace().reports.get("kernels_under") or comparisons.kernels_by_range(trace().work)
        return comparisons.lines(measured, truth)

    def gpu_time() -> Outcome:
        timed().measured()
        # Copies are left out, since their speed depends on what the host is doing.
        found = timed().weight("gpu", "(measured)", "[kernel] ")
        truth = trace().microseconds_in_kernels
        detail = f"{milliseconds(found)} in kernels against {milliseconds(truth)}"
        return verdict(is_near(found, truth, TOTAL_TIME_ERROR), detail)

    def caveats() -> Outcome:
        recordings = [timed(), recorded()] if machine.has_ebpf() else [timed()]
        return finding(
            " ".join(dict.fromkeys(line for made in recordings for line in made.caveats))
        )

    yield "torch.profiler", profiler_totals
    yield "reading its trace", lambda: reading(machine, trace())
    yield "launches: uprobes, profiler", launches
    yield "launches: uprobes, CUPTI", lambda: probes_against_cupti(both())
    yield "launches past the probes", lambda: unseen_launches(both())
    yield "launch names", lambda: comparisons.launch_names(recorded().probed(), trace().work)
    yield "launches with no name", lambda: unnamed_launches(recorded())
    yield "kernel names", lambda: comparisons.kernel_names(timed().measured(), trace().work)
    yield "kernel times", lambda: comparisons.kernel_times(timed().measured(), trace().work)
    yield "kernels by line", lines
    yield "GPU time", gpu_time
    if name == "eager":
        yield "copies: uprobes", lambda: comparisons.copies(recorded().probed(), trace().work)
        yield "copies: CUPTI", lambda: comparisons.copies(timed().measured(), trace().work)
    yield "notes and losses", caveats


def reading(machine: Machine, trace: Trace) -> Outcome:
    def totals(work: list[Work]) -> str:
        return f"{count(work)} operations in {milliseconds(microseconds(work))}"

    read = Exports(machine.gpuprof, machine.steps, trace.path).operations()
    pairs = [
        (of_kind(kind, read), of_kind(kind, trace.work)) for kind in ("kernel", "copy", "memset")
    ]
    is_right = all(
        count(ours) == count(theirs)
        and is_near(microseconds(ours), microseconds(theirs), READING_ERROR)
        for ours, theirs in pairs
    )
    return verdict(is_right, f"{totals(read)} against {totals(trace.work)}")


def is_unseen(work: Work) -> bool:
    return any(mark in work.frames for mark in UNSEEN)


def probes_against_cupti(recording: Recording) -> Outcome:
    kernels = of_kind("kernel", recording.measured())
    found, truth = count(launched_directly(recording.probed())), count(launched_directly(kernels))
    unjoined = count(filter(is_unseen, kernels))
    detail = (
        f"{found} against {truth}; {unjoined} of {count(kernels)} kernels have no probed launch"
    )
    return verdict(found == truth and not unjoined, detail)


def unseen_launches(recording: Recording) -> Outcome:
    """Says whether libraries launch through the driver's private tables."""
    unseen = grouped(filter(is_unseen, of_kind("kernel", recording.measured())), names.function)
    by_count = sorted(unseen.items(), key=lambda item: -count(item[1]))
    texts = (f"{count(group)} x {name} by {group[0].call or 'no call'}" for name, group in by_count)
    return finding(some(texts) or "none, so all came through exported functions")


def unnamed_launches(recording: Recording) -> Outcome:
    """Says whether libraries get handles past the public look-up calls."""
    counts: Counter[str] = Counter()
    for row in recording.table("calls"):
        if row["kernel"].startswith("(name unknown") and "GraphLaunch" not in row["function"]:
            counts[row["kernel"]] += int(row["calls"])
    texts = (f"{number} x {label}" for label, number in counts.most_common())
    return finding(", ".join(texts) or "none")
