"""Compiles, runs and drops 100 functions, whose code objects all take the same address."""

from harness import burn, wait_for_test

wait_for_test()
for number in range(100):
    scope = {"burn": burn}
    exec(f"def function_{number}(): burn(0.008)", scope)
    scope.pop(f"function_{number}")()
