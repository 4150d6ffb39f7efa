"""Forks workers that each burn 30 ms and call `os._exit`. With `reuse`, they all get one PID."""

import os
import sys

from harness import burn, say, wait_for_test

wait_for_test()
for number in range(int(sys.argv[1])):
    if "reuse" in sys.argv:
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write("499")
    pid = os.fork()
    if pid == 0:
        # Only the worker itself ever has this code.
        exec(f"def worker_{number}(): burn(0.03)\nworker_{number}()", {"burn": burn})
        os._exit(0)
    say("worker", number, pid)
    os.wait()
