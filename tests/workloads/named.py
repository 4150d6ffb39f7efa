"""Threads that are named before the attach, after it, and anew."""

import threading
import time

from harness import say, thread_id, wait_for_test


def report(name):
    say("name", thread_id(), name)


def early():
    report("made before the attach")
    time.sleep(100)


def brief():
    report("briefly alive")
    time.sleep(0.1)


def renamed():
    threading.current_thread().name = "второе имя"
    report("второе имя")
    # Gives it a dictionary of its own, in versions that at first keep only values.
    vars(threading.current_thread())
    time.sleep(100)


threading.Thread(target=early, name="made before the attach", daemon=True).start()
wait_for_test()
threading.Thread(target=renamed, name="first name", daemon=True).start()
thread = threading.Thread(target=brief, name="briefly alive")
thread.start()
thread.join()
wait_for_test()
