"""Takes a second to save its work when it is told to end."""

import signal
import sys
import time

from harness import say


def save(*_):
    time.sleep(1)
    with open("saved", "a") as file:
        file.write("saved\n")
    sys.exit(7)


signal.signal(signal.SIGTERM, save)
say("ready")
time.sleep(100)
