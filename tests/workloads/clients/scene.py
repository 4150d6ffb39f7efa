"""What the clients' workloads share."""

import os
import sys
import sysconfig

sys.path.append(os.path.join(os.path.dirname(os.path.abspath(__file__)), ".."))

from harness import wait_for_test  # noqa: E402

__all__ = ["DRIVER", "WHEELS", "wait_for_test"]

# The simulated driver's folder, and the folder of NVIDIA's compiler wheels.
DRIVER = os.environ["LD_LIBRARY_PATH"].split(":")[0]
WHEELS = os.path.join(sysconfig.get_path("purelib"), "nvidia")

# The cache of compiled kernels that NVIDIA's compilers keep in the home folder.
os.environ["CUDA_CACHE_DISABLE"] = "1"
