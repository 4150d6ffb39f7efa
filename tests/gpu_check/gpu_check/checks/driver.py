"""How the driver and NVML behave, where gpuprof has had to assume it.

These rows are findings, which hold for one driver and card:
- After cuInit, does cuGetProcAddress still give the exported symbols that gpuprof probes?
- Does one exported function call another?
- What do a context, an allocation and a launch ask of the kernel driver?
- How many launches queue before one blocks, and does a wait spin?
- How often do NVML's figures change, how long do its calls take, and whose PIDs does it give?
"""

from __future__ import annotations

from typing import Any

from ..comparisons import some
from ..machine import Machine
from ..outcomes import Checks, Failed, Outcome, finding, once, verdict
from ..sessions import Sessions


def checks(machine: Machine, sessions: Sessions) -> Checks:
    def ask(script: str) -> dict[str, Any]:
        return machine.steps.run(script, machine.job(script)).reports()

    waiting, nvml = once(lambda: ask("waiting")), once(lambda: ask("nvml_periods"))

    def look_ups() -> Outcome:
        facts = ask("look_ups")
        answers = "{answers} answers for {names} functions, after cuInit".format(**facts)
        if not facts["answers"]:
            raise Failed(answers)
        if not facts["internal"]:
            return finding(f"all are exported symbols: {answers}")
        return finding(f"NOT exported, so out of a probe's sight: {some(facts['internal'])}")

    def nesting() -> Outcome:
        machine.need_ebpf()
        facts = ask("nesting")
        entered: dict[str, list[str]] = facts["entered"]
        uncounted = [name for name, inner in entered.items() if name not in inner]
        if uncounted:
            raise Failed(f"the counters missed direct calls of {some(uncounted)}")
        pairs = [
            f"{name} calls {callee}"
            for name in entered
            for callee in entered[name]
            if callee != name
        ]
        scope = f"{len(entered)} functions called, {facts['counted']} watched"
        return finding(f"{', '.join(pairs) or 'none calls another'} ({scope})")

    def queue() -> Outcome:
        if waiting()["queued"] is None:
            return finding(f"none of {waiting()['tried']} launches blocked")
        return finding(f"a launch blocks when {waiting()['queued']} are queued")

    def figures(key: str, unit: str) -> Outcome:
        shown = {
            name: f"{value:.0f} {unit}" if value else "not seen"
            for name, value in nvml()[key].items()
        }
        return finding(", ".join(f"{name} {text}" for name, text in shown.items()))

    def missing_injection() -> Outcome:
        # As for a child that outlives gpuprof, and its library with it.
        missing = {"CUDA_INJECTION64_PATH": str(machine.steps.folder / "missing.so")}
        step = machine.steps.run("no-injection", machine.job("waiting"), variables=missing)
        said = step.read("stderr").strip()[:200]
        return verdict(bool(step.reports()), f"the job ran, and said: {said or 'nothing'}")

    yield "cuGetProcAddress", look_ups
    yield "exports that call exports", nesting
    yield "launch queue", queue
    yield "waiting", lambda: finding(f"a wait uses {waiting()['cpu_share']:.0%} of a CPU")
    yield "NVML's sample periods", lambda: figures("period_milliseconds", "ms")
    yield "NVML's costs", lambda: figures("cost_microseconds", "us")
    yield "missing injection library", missing_injection
