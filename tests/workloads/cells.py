"""Compiles, runs and drops like code from 40 files, whose names all take the same address."""

from harness import burn, wait_for_test

wait_for_test()
for number in range(40):
    folder = "cells" if number < 20 else "細胞"
    exec(compile("burn(0.008)", f"/{folder}/cell_{number + 10}.py", "exec"), {"burn": burn})
