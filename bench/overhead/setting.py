"""What all measures share: the programs, a scratch folder, and how long to measure."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "bench/jobs"

# A job has the last CPU to itself. The profiler and this program have the rest.
*_OTHERS, JOB_CPU = sorted(os.sched_getaffinity(0))
OTHER_CPUS = _OTHERS or [JOB_CPU]


class Failure(Exception):
    """A tool or a job did not do its part, so its figure would mean nothing."""


@dataclass(frozen=True)
class Setting:
    gpuprof: Path
    tools: Path
    folder: Path
    # For the simulated GPU's timeline, whose pages would fault again each time a disk saved them.
    folder_in_memory: Path
    is_brief: bool
    chosen_rounds: int | None
    wants_all_peers: bool

    def rounds(self, usual: int) -> range:
        return range(self.chosen_rounds or (1 if self.is_brief else usual))

    def seconds(self, usual: float) -> float:
        return min(usual, 4) / 8 if self.is_brief else usual

    def python(self, name: str) -> Path:
        return self.tools / name / "bin/python3"

    @property
    def real_driver(self) -> Path:
        return self.folder / "real/libcuda.so.595"

    @property
    def empty_probe(self) -> Path:
        return self.folder / "empty_probe"

    @property
    def simulated_gpu(self) -> dict[str, str]:
        """The variables that give the simulated GPU to a job, and its NVML to gpuprof."""
        return {
            "LD_LIBRARY_PATH": str(self.folder / "simulated"),
            "SIMULATED_GPU_DIR": str(self.folder_in_memory),
            "SIMULATED_KERNEL_MICROSECONDS": "1",
        }

    def prepare_cuda_torch(self) -> dict[str, str]:
        """Builds what PyPI's PyTorch needs beside the simulated GPU, and gives its variables."""
        folder = self.folder / "toolkit"
        if not folder.exists():
            build = ["sh", str(ROOT / "tests/simulated_gpu/build.sh"), "--torch", str(folder)]
            subprocess.run(build, check=True, env={**os.environ, "GPUPROF_TOOLS": str(self.tools)})
        return {
            **self.simulated_gpu,
            "LD_LIBRARY_PATH": f"{self.simulated_gpu['LD_LIBRARY_PATH']}:{folder}",
            "SIMULATED_DRIVER_VERSION": "595.45.04",
        }

    def prepare(self) -> None:
        native = self.folder / "native.so"
        compiler = [os.environ.get("CC", "cc"), "-O2", "-Wall", "-pthread"]
        subprocess.run([*compiler, "-shared", "-fPIC", "-o", native, JOBS / "native.c"], check=True)
        source = Path(__file__).with_name("empty_probe.c")
        subprocess.run([*compiler, "-o", self.empty_probe, source], check=True)
        simulator = self.simulated_gpu["LD_LIBRARY_PATH"]
        subprocess.run(["sh", ROOT / "tests/simulated_gpu/build.sh", simulator], check=True)
        # A copy, since a probe on a file can hit every process that has mapped it.
        self.real_driver.parent.mkdir()
        shutil.copy(self.tools / "cuda-595/cuda-compat/libcuda.so.1", self.real_driver)

        os.environ.update(BENCH_NATIVE=str(native), BENCH_REAL_DRIVER=str(self.real_driver))
        # Under sudo gpuprof writes as the invoking user, who may not enter the folder.
        for name in list(os.environ):
            if name.startswith(("SUDO_", "SIMULATED_")):
                del os.environ[name]
        os.chdir(self.folder)
        os.sched_setaffinity(0, OTHER_CPUS)
