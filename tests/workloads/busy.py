"""Uses the CPU, and never CUDA, for the seconds given."""

import sys

from harness import burn, wait_for_test

wait_for_test()
burn(float(sys.argv[1]))  # burns
