"""Runs the modules of `marked_source.py`, and then gives its own arguments to other programs.

The last of those is its title too, as `setproctitle` would make it.
"""

import ctypes
import glob
import os
import subprocess
import sys
import threading
import time
import warnings

PR_SET_NAME = 15


def pause() -> None:
    time.sleep(0.002)


# A warning about an escape would print its line.
warnings.simplefilter("ignore")
sys.path.insert(0, os.getcwd())
for name in sorted(glob.glob("part_*.py")):
    __import__(name[:-3])

last = sys.argv[-1]
code = f"import time; time.sleep(0.3)  # {last}"
children = [
    subprocess.Popen([sys.executable, "-c", code, *sys.argv[1:]]),
    subprocess.Popen(["sh", "-c", f"sleep 0.3; : {last}"]),
    subprocess.Popen([f"worker --name {last}", "0.3"], executable="sleep"),
]
ctypes.CDLL(None).prctl(PR_SET_NAME, f"job {last}".encode())
threading.Thread(target=pause).start()
assert [child.wait() for child in children] == [0, 0, 0]
