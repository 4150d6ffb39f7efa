"""Waits under two native functions whose frames are alike."""

import ctypes

from harness import wait_for_test

library = ctypes.CDLL("./liblayers.so")
wait_for_test()
library.twins()
