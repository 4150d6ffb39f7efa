"""One stretch of a job's work with a profiler attached, between two without."""

from __future__ import annotations

from dataclasses import dataclass

from .agent import Agent
from .job import Tally, cost, total
from .setting import Setting


@dataclass(frozen=True)
class Window:
    alone: Tally
    profiled: Tally
    # All that the job did while the profiler was attached, settling included.
    truth: Tally
    # The share of one CPU that the profiler's process took.
    agent_cpu: float

    @property
    def added_seconds(self) -> float:
        return cost(self.profiled) - cost(self.alone)

    @property
    def slowdown(self) -> float:
        return cost(self.profiled) / cost(self.alone) - 1


def watch(setting: Setting, agent: Agent, seconds: float) -> Window:
    """The job is timed alone on both sides, so that a steady drift in its speed cancels."""
    job, seconds = agent.job, setting.seconds(seconds)
    before = job.run(seconds / 5)
    with agent:
        settling = job.run(min(agent.settling_seconds, 4 * seconds))
        cpu_before = agent.cpu_seconds()
        profiled = job.run(seconds)
        agent_cpu = (agent.cpu_seconds() - cpu_before) / profiled["wall"]
        truth = total(settling, profiled)
        if truth["wall"] < agent.least_seconds:
            truth = total(truth, job.run(agent.least_seconds - truth["wall"]))
    after = job.run(seconds / 5)
    return Window(total(before, after), profiled, truth, agent_cpu)
