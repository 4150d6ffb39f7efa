"""Runs code under the file names that it is given, as any job can.

`NAME` or `NAME=FUNCTION` runs such code. `@hang=FOLDER` mounts a file system there that never
answers, `@root=FOLDER` makes that its root, `@user=UID,GROUP` takes those ids, `@fork` goes on in
a child that it waits for, `@sleep` gives gpuprof time to find it, and `@wait` waits for the test.
"""

import ctypes
import os
import sys
import time

from harness import wait_for_test

NEW_MOUNTS, PRIVATE_BELOW = 0x20000, 0x44000


def hang(folder):
    libc = ctypes.CDLL(None)
    assert libc.unshare(NEW_MOUNTS) == 0 and libc.mount(None, b"/", None, PRIVATE_BELOW, None) == 0
    options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
    assert libc.mount(b"silent", os.fsencode(folder), b"fuse", 0, options.encode()) == 0


def become(user, *groups):
    os.setgroups(groups)
    os.setgid(user)
    os.setuid(user)


def run(file, function):
    """Is on line 2 of that file, for long enough that polling sees it too."""
    code = compile(f"def {function or 'work'}():\n    sleep(seconds)\n", file, "exec")
    names = {"sleep": time.sleep, "seconds": float(os.environ.get("SECONDS_EACH", 0.1))}
    exec(code, names)
    names[function or "work"]()


for step, _, value in (word.partition("=") for word in sys.argv[1:]):
    if step == "@hang":
        hang(value)
    elif step == "@root":
        os.chroot(value)
        os.chdir("/app")
    elif step == "@user":
        become(*map(int, value.split(",")))
    elif step == "@sleep":
        time.sleep(0.2)
    elif step == "@wait":
        wait_for_test()
    elif step != "@fork":
        run(step, value)
    elif os.fork():
        os.wait()
        break
os._exit(0)
