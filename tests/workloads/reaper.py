"""Runs orphan.py, and adopts its orphans from within its session, as a container's init does."""

import ctypes
import os
import subprocess
import sys

from harness import HERE

PR_SET_CHILD_SUBREAPER = 36


def prepare():
    if sys.argv[1] == "apart":
        os.setpgrp()
    with open("job.pid", "w") as file:
        file.write(str(os.getpid()))


assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
subprocess.check_call([sys.executable, os.path.join(HERE, "orphan.py")], preexec_fn=prepare)
# The next step of a script, which is no part of the job.
subprocess.call(["timeout", "--foreground", "0.3", "tail", "-f", "/dev/null"])
