"""What this machine is, and whether `doctor` tells it rightly."""

from __future__ import annotations

import os
import platform

from ..machine import Machine
from ..outcomes import Checks, Outcome, finding, once, verdict
from ..sessions import Sessions


def checks(machine: Machine, sessions: Sessions) -> Checks:
    cards = once(lambda: machine.nvidia_smi("cards", "gpu=index,name,driver_version"))
    versions = sessions.profiled.plan(lambda job: job.ask("versions"))

    def system() -> Outcome:
        version = machine.steps.run("version", [machine.gpuprof, "--version"]).read("stdout")
        host = f"Linux {platform.release()}, {os.cpu_count()} CPUs, uid {os.geteuid()}"
        return finding(f"{version.strip()} on {host}")

    def doctor() -> Outcome:
        lines = machine.doctor()
        expected = {f"GPU {index}": name for index, name, _ in cards()}
        expected.update(driver=cards()[0][2], libcuda="/libcuda.so")
        found = {
            subject: lines[subject]["finding"] if subject in lines else "no such line"
            for subject in expected
        }
        wrong = [
            f"{subject}: {found[subject]}"
            for subject, text in expected.items()
            if text not in found[subject]
        ]
        agreed = f"as nvidia-smi: {len(cards())} x {cards()[0][1]}, driver {cards()[0][2]}"
        return verdict(not wrong, "; ".join(wrong) or agreed)

    def ebpf() -> Outcome:
        lines = [machine.doctor().get(subject) for subject in ("eBPF", "uprobes")]
        # doctor asks for a report where the fault is gpuprof's own, not the machine's.
        is_our_fault = any(line and "report it" in (line["fix"] or "") for line in lines)
        if not is_our_fault:
            machine.need_ebpf()
        return verdict(not is_our_fault, "; ".join(line["finding"] for line in lines if line))

    def pytorch() -> Outcome:
        return finding("{torch} with CUDA {cuda} and cuDNN {cudnn}, on {gpu}".format(**versions()))

    yield "system", system
    yield "doctor", doctor
    yield "eBPF", ebpf
    yield "PyTorch", pytorch
