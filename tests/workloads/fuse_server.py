"""Shows this machine's files, read-only, through a FUSE mount in a mount namespace of its own.

Usage: fuse_server.py KIND FOLDER. The kinds are:

- `private`: only `nobody` may use it, as with Apptainer's images.
- `rootless`: it has `allow_other`, in a user namespace that `nobody` owns, as with fuse-overlayfs.
  The id 1000 in there is 65533 outside.
- `squashed`: everyone may use it, but the server refuses root, as NFS does under `root_squash`.
- `shared`: everyone may use it.

After the line `hang` on its input it takes requests and answers none, until the line `resume`.
The mount is aborted when this process ends, which it does with its input or after a long hang.
"""

from __future__ import annotations

import ctypes
import errno
import os
import select
import signal
import struct
import sys

from harness import say

NOBODY = 65534
LONGEST_HANG_SECONDS = 60
NEW_MOUNTS, NEW_USERS, PRIVATE_BELOW, READ_ONLY = 0x20000, 0x10000000, 0x44000, 1

LOOKUP, GETATTR, OPEN, READ, RELEASE, FLUSH, INIT = 1, 3, 14, 15, 18, 25, 26
OPENDIR, READDIR, RELEASEDIR = 27, 28, 29
FORGET, INTERRUPT, BATCH_FORGET = 2, 36, 42
# With these, each `read` asks the server first, while pages that a job has mapped stay in memory.
ASYNC_READ, AUTO_INVAL_DATA, KEEP_CACHE = 1, 1 << 12, 2
# `mmap` then drops the cached pages of the file, and so waits for any that is being read.
DIRECT_IO = 1
HEADER = struct.Struct("<IIQQIIII")

libc = ctypes.CDLL(None)


def enter_user_namespace() -> None:
    """Only a process outside it may map more than one id."""
    parent = os.getpid()
    entered, has_entered = os.pipe()
    if os.fork() == 0:
        os.close(has_entered)
        os.read(entered, 1)
        for name in ("uid_map", "gid_map"):
            with open(f"/proc/{parent}/{name}", "w") as file:
                file.write(f"0 0 1\n1 {NOBODY} 1\n1000 65533 1\n")
        os._exit(0)
    os.seteuid(NOBODY)
    assert libc.unshare(NEW_USERS) == 0
    os.close(has_entered)
    assert os.wait()[1] == 0
    os.setuid(0)


def mount(kind: str, folder: str) -> int:
    if kind == "rootless":
        enter_user_namespace()
    assert libc.unshare(NEW_MOUNTS) == 0 and libc.mount(None, b"/", None, PRIVATE_BELOW, None) == 0
    device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
    users = "user_id=0,group_id=0,allow_other"
    if kind == "private":
        users = f"user_id={NOBODY},group_id={NOBODY}"
    options = f"fd={device},rootmode=40000,{users}".encode()
    assert libc.mount(b"mirror", os.fsencode(folder), b"fuse", READ_ONLY, options) == 0
    return device


def attributes(path: bytes) -> bytes:
    facts = os.stat(path)
    times = [divmod(time, 10**9) for time in (0, facts.st_mtime_ns, facts.st_ctime_ns)]
    seconds, nanoseconds = zip(*times)
    sizes = (facts.st_ino, facts.st_size, facts.st_blocks)
    return struct.pack("<6Q10I", *sizes, *seconds, *nanoseconds, facts.st_mode, 1, 0, 0, 0, 0, 0)


def listing(path: bytes, start: int, most_bytes: int) -> bytes:
    entries = b""
    for index, name in enumerate(sorted(os.listdir(path))[start:], start + 1):
        entry = struct.pack("<QQII", 1, index, len(name), 0) + name + bytes(-len(name) % 8)
        if len(entries) + len(entry) > most_bytes:
            break
        entries += entry
    return entries


class Server:
    def __init__(self, kind: str, folder: str) -> None:
        self.device = mount(kind, folder)
        self.refuses_root = kind == "squashed"
        # The kind that is made to hang is asked about every step of a path.
        self.cache_seconds = 0 if kind == "shared" else 60
        self.paths = [b"", b"/"]
        self.nodes: dict[bytes, int] = {}

    def look_up(self, path: bytes) -> bytes:
        found = attributes(path)
        if path not in self.nodes:
            self.nodes[path] = len(self.paths)
            self.paths.append(path)
        return struct.pack("<4Q2I", self.nodes[path], 0, *[self.cache_seconds] * 2, 0, 0) + found

    def answer(self, operation: int, path: bytes, user: int, body: bytes) -> bytes:
        if operation == INIT:
            features = ASYNC_READ | AUTO_INVAL_DATA
            return struct.pack("<4I2H2I36x", 7, 31, 1 << 17, features, 0, 0, 4096, 1)
        if operation in (LOOKUP, OPEN) and user == 0 and self.refuses_root:
            raise OSError(errno.EACCES, "root is squashed")
        if operation == LOOKUP:
            return self.look_up(os.path.realpath(os.path.join(path, body.rstrip(b"\0"))))
        if operation == GETATTR:
            return struct.pack("<Q8x", self.cache_seconds) + attributes(path)
        if operation in (OPEN, OPENDIR):
            return struct.pack("<Q2I", 0, DIRECT_IO if b".uncached" in path else KEEP_CACHE, 0)
        if operation in (READ, READDIR):
            _, position, length = struct.unpack_from("<QQI", body)
            if operation == READDIR:
                return listing(path, position, length)
            with open(path, "rb") as file:
                return os.pread(file.fileno(), length, position)
        if operation in (FLUSH, RELEASE, RELEASEDIR):
            return b""
        raise OSError(errno.ENOSYS, "not served")

    def reply(self, request: bytes) -> None:
        _, operation, unique, node, user, *_ = HEADER.unpack_from(request)
        if operation in (FORGET, INTERRUPT, BATCH_FORGET):
            return
        try:
            status, body = 0, self.answer(operation, self.paths[node], user, request[HEADER.size :])
        except OSError as error:
            status, body = -(error.errno or errno.EIO), b""
        os.write(self.device, struct.pack("<IiQ", 16 + len(body), status, unique) + body)

    def run(self) -> None:
        requests: list[bytes] = []
        is_hung = False
        say("ready")
        while True:
            if sys.stdin in select.select([sys.stdin, self.device], [], [])[0]:
                order = sys.stdin.readline().strip()
                if not order:
                    return
                is_hung = order == "hang"
                signal.alarm(LONGEST_HANG_SECONDS if is_hung else 0)
                say(order)
            try:
                requests.append(os.read(self.device, 1 << 16))
            except BlockingIOError:
                pass
            while requests and not is_hung:
                self.reply(requests.pop(0))


Server(*sys.argv[1:]).run()
