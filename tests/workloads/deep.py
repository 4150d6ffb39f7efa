"""Spins at a depth of 500 frames, and then of 900."""

from harness import burn, wait_for_test


def shallow(depth):
    return shallow(depth - 1) if depth > 1 else burn(0.1)


def deep(depth):
    return deep(depth - 1) if depth > 1 else burn(0.1)


wait_for_test()
shallow(500)
deep(900)
