"""Gets kernels in each way that names them, and launches them in many shapes."""

from ctypes import byref, c_char_p, c_void_p

from harness import wait_for_test
from simple_cuda import config, cu, kernel, made_by, shape, start

wait_for_test()
start()
library = made_by(cu.LibraryLoadData, b"", None, None, 0, None, None, 0)
in_library = made_by(cu.LibraryGetKernel, library, b"in_library")
kernels = [kernel(b"plain"), kernel(b"long" * 1000), in_library]
kernels.append(made_by(cu.KernelGetFunction, in_library))
for index, each in enumerate(kernels * 3):
    cu.LaunchKernel(each, *shape((index + 1, 2, 3), (4, 5, 6)))
    cu.LaunchKernel_ptsz(each, *shape((70_000, 1, 1), (1, 1, 64)))
    cu.LaunchKernelEx(config((7, 8, index + 1), (32, 2, 1)), each, None, None)
    cu.LaunchCooperativeKernel(each, *shape((9, 1, 1), (128, 1, 1)))

# Each module's one handle is the last one's again.
for name in [b"first", b"second"]:
    module = made_by(cu.ModuleLoadData, b"")
    reused = made_by(cu.ModuleGetFunction, module, name)
    cu.LaunchKernel(reused, *shape())
    cu.ModuleUnload(module)
module, listed = made_by(cu.ModuleLoadData, b".entry third()"), c_void_p()
cu.ModuleEnumerateFunctions(byref(listed), 1, module)
assert listed.value == reused.value
cu.LaunchKernel(listed, *shape())  # listed
cu.FuncGetName(byref(c_char_p()), listed)
cu.LaunchKernel(listed, *shape())  # asked
cu.LaunchKernel(kernel(b"_ZN2nn5scaleIfEEvPT_i"), *shape())  # mangled
cu.LaunchKernel(kernel(b"lazy"), *shape())  # loads
for _ in range(5):
    cu.raw.cuLaunchKernel(None, *shape())  # fails
