"""Works under a deep native stack, whose samples are large, then sleeps twice in a new place."""

import time

from harness import burn, say, wait_for_test


def descend(depth):
    # `map` puts C frames between the Python ones.
    return list(map(descend, [depth - 1])) if depth else burn(1)


wait_for_test()
descend(150)
for _ in range(2):
    time.sleep(0.2)  # sleeps
say("slept")
wait_for_test()
