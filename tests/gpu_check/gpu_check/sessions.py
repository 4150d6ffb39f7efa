"""PyTorch is slow to start, so the checks share one process for each way of watching it.

- profiled: under torch.profiler, as the reference.
- plain: by itself, and `record -p` attaches to it again and again.
- recorded: under `record --budget off`.
- measured: under `record --budget off --kernel-times`.
- cupti: under `record --kernel-times --no-ebpf`.

A workload that crashes or hangs fails its own rows, and the next gets a new process.
"""

from __future__ import annotations

from typing import Callable, Mapping, TypeVar

from .job import SHARE_OF_TIME, Job
from .machine import EXACT, Machine
from .outcomes import Failed, Outcome, Skipped, now, once, verdict
from .recording import Recording
from .trace import Trace

T = TypeVar("T")
Need = Callable[[], object]


class Session:
    """Does all the tasks planned for it in one process, as soon as one's result is wanted.

    A task that crashes or hangs that process fails, and the next gets a new one.
    """

    def __init__(
        self,
        machine: Machine,
        name: str,
        script: str,
        *flags: str,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """With `flags`, the process is launched by `gpuprof record`."""
        self.machine = machine
        self.name = name
        self.script = script
        self.flags = flags
        self.variables = variables
        self.tasks: list[Callable[[], object]] = []
        self.jobs: list[Job] = []
        self.recordings: dict[Job, Recording] = {}
        self.running: Job | None = None
        self.start_error: Failed | None = None

    def plan(self, task: Callable[[Job], T], *needs: Need) -> Callable[[], T]:
        """A need that raises an error spares the task."""

        @once
        def attempt() -> T:
            for need in needs:
                need()
            return task(self.ready_job())

        def result() -> T:
            self.run_tasks()
            return attempt()

        self.tasks.append(attempt)
        return result

    def record(self, workload: str, *needs: Need) -> Callable[[], Recording]:
        """The part of this session's recording in which the workload ran."""

        def task(job: Job) -> Callable[[], Recording]:
            job.prepare(workload)
            reports = job.run()
            return lambda: self.recording_of(job).part(workload, reports)

        planned = self.plan(task, *needs)
        return once(lambda: planned()())

    def attach(
        self, name: str, workload: str, *flags: str, needs: Need = lambda: None
    ) -> Callable[[], Recording]:
        """Records a workload that has loaded and run its kernels before gpuprof comes."""

        def task(job: Job) -> Recording:
            job.prepare(workload)
            with self.machine.attached(name, job.pid, *flags) as recorder:
                reports = job.run()
            return Recording(self.machine.gpuprof, recorder, {}).part(workload, reports)

        return self.plan(task, needs)

    def recording_of(self, job: Job) -> Recording:
        """All that gpuprof recorded of a job that has ended."""
        if job not in self.recordings:
            self.recordings[job] = Recording(self.machine.gpuprof, job.step, {})
        return self.recordings[job]

    def run_tasks(self) -> None:
        tasks, self.tasks = self.tasks, []
        for task in tasks:
            now(task)
        if tasks:
            self.end_job()

    def ready_job(self) -> Job:
        if self.running and self.running.is_ready:
            return self.running
        self.end_job()
        if self.start_error:
            raise self.start_error
        try:
            return self.start_job()
        except Failed as error:
            self.start_error = error
            raise

    def start_job(self) -> Job:
        name = f"{self.name}-{len(self.jobs) + 1}" if self.jobs else self.name
        self.machine.steps.fail_if_over(f"{name} was not started", SHARE_OF_TIME)
        recorder = self.machine.recorder(name, *self.flags, "--") if self.flags else []
        command = [*recorder, *self.machine.job(self.script)]
        self.running = Job(self.machine.steps.start(name, command, variables=self.variables))
        self.jobs.append(self.running)
        self.running.wait_for_start()
        return self.running

    def end_job(self) -> None:
        if self.running:
            self.running.end()
            self.running = None


class Sessions:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.all: list[Session] = []
        self.prepared: dict[str, Need] = {}
        self.traces: dict[str, Callable[[], Trace]] = {}
        # PyTorch's own advice: CUPTI can crash when it starts again after a graph has run.
        self.profiled = self.add("profiled", "pytorch", variables={"TEARDOWN_CUPTI": "0"})
        # Apart from that one, since torch.profiler leaves CUPTI at work in its process.
        self.plain = self.add("plain", "pytorch")
        self.recorded = self.add("recorded", "pytorch", *EXACT)
        self.measured = self.add("measured", "pytorch", *EXACT, "--kernel-times")
        # Stacks are read from outside, and rarely, so this process pays for little but CUPTI.
        self.cupti = self.add("cupti", "pytorch", "--kernel-times", "--no-ebpf", "-r", "1")

    def add(
        self, name: str, script: str, *flags: str, variables: Mapping[str, str] | None = None
    ) -> Session:
        self.all.append(Session(self.machine, name, script, *flags, variables=variables))
        return self.all[-1]

    def works(self, workload: str) -> Need:
        """Fails if the workload cannot even be set up with no gpuprof, so that it is tried once."""
        if workload not in self.prepared:
            self.prepared[workload] = self.profiled.plan(lambda job: job.prepare(workload))
        return self.prepared[workload]

    def trace(self, workload: str) -> Callable[[], Trace]:
        """What torch.profiler makes of the workload."""
        if workload not in self.traces:
            task = tracing(workload, "profile", workload)
            self.traces[workload] = self.profiled.plan(task, self.works(workload))
        return self.traces[workload]

    def exit_statuses(self) -> Outcome:
        """Of the processes that did all they were asked. A crash at the exit shows only here."""
        jobs = [job for session in self.all for job in session.jobs if job.is_ready]
        detail = ", ".join(f"{job.step.name} {job.exit_status}" for job in jobs)
        if not jobs:
            raise Skipped("no job took commands to its end")
        return verdict(all(job.exit_status == 0 for job in jobs), detail)


def tracing(workload: str, command: str, name: str) -> Callable[[Job], Trace]:
    def task(job: Job) -> Trace:
        job.prepare(workload)
        reports = job.ask(command, f"{name}.json")
        return Trace(job.step.steps.folder / f"{name}.json", reports)

    return task
