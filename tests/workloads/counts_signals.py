"""Counts each delivery of a signal. A line on stdin has it say the counts, and become mortal."""

import os
import select
import signal
import sys
import time
from collections import Counter

from harness import say

heard, wakeups = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(wakeups)
stops = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
handled = signal.valid_signals() - stops - {signal.SIGKILL}
for number in handled:
    signal.signal(number, lambda *_: None)
if "apart" in sys.argv:
    os.setpgid(0, 0)
say("ready", os.getpid())

counts = Counter()
while heard in select.select([heard, 0], [], [])[0]:
    for number in os.read(heard, 100):
        counts[number] += 1
        say("got", number)
input()
# A duplicate would come late.
time.sleep(0.4)
if select.select([heard], [], [], 0)[0]:
    counts.update(os.read(heard, 100))
for number in handled:
    signal.signal(number, signal.SIG_DFL)
say("tally", " ".join(f"{number}x{count}" for number, count in sorted(counts.items())))
sys.stdin.read()
sys.exit(3)
