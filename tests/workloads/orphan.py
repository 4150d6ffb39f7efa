"""Leaves behind a detached child, and one that is not Python."""

import os
import subprocess
import time

from harness import burn, wait_for_test


def detached():
    time.sleep(0.2)
    burn(0.4)


wait_for_test()
subprocess.Popen(["sleep", "0.5"])
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        detached()
    os._exit(0)
