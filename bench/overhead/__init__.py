"""Measures what gpuprof and its peers cost.

A job has one CPU to itself, and the profiler the rest. The tools attach in turn to the same
process, which is timed alone before and after each. All sample at 99 Hz, and get time to settle. A
job works only when told to, so its own counts are the truth for the recording.

A machine's speed can wander by more than the slowdowns in question. So most jobs stand in for
computing with a spin that counts only undisturbed time: every probe, interrupt and stop lengthens
it. It does not feel what a profiler does to the caches; `training` does real work.

A figure is the median of its rounds, with their range, and a ratio is taken round by round. No
timing is asserted, but a run fails if a tool's output lacks the job's functions or calls.
"""
