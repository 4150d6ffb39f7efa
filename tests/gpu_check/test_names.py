"""The comparison of launches' names at its edges, which no whole run reaches."""

from __future__ import annotations

import unittest

from gpu_check import comparisons
from gpu_check.work import Work

# As torch.profiler gives them.
FILL = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float> >(int)"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
SOFTMAX = "void (anonymous namespace)::softmax_warp_forward<float, 4>(float*)"
GEMM = "sm90_xmma_gemm_f32f32"
# As libtorch_cuda.so has them.
FILL_SYMBOL = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEEEEvi"
SOFTMAX_SYMBOL = "_ZN43_GLOBAL__N__f71e7945_10_SoftMax_cu_9f978f6320softmax_warp_forwardIfLi4EEEvPf"


def launches(count: int, name: str = "", operator: str = "") -> Work:
    return Work("kernel", name, "cuLaunchKernel", count, 0, 0, [], operator)


REFERENCE = [
    launches(900, FILL),
    launches(80, ADD),
    launches(20, SOFTMAX, "aten::_softmax"),
    launches(500, GEMM, "aten::mm"),
]


def status_of_names(fills: int, adds: int, softmaxes: int) -> str:
    named = [launches(fills, FILL_SYMBOL), launches(adds, ADD), launches(softmaxes, SOFTMAX_SYMBOL)]
    unnamed = launches(1500 - fills - adds - softmaxes)
    return comparisons.launch_names([*named, unnamed], REFERENCE).status


def status_of_operators(*probed: Work) -> str:
    return comparisons.operators(list(probed), {"aten::mm"}).status


class Names(unittest.TestCase):
    def test_only_pytorchs_own_kernels_need_names(self) -> None:
        self.assertEqual(status_of_names(900, 80, 20), "pass")

    def test_one_in_a_hundred_is_too_many_to_lack(self) -> None:
        self.assertEqual(status_of_names(891, 80, 20), "pass")
        self.assertEqual(status_of_names(890, 80, 20), "fail")

    def test_a_kernel_in_no_namespace_is_its_own_too(self) -> None:
        self.assertEqual(status_of_names(900, 80, 0), "fail")

    def test_one_launch_with_another_functor_fails(self) -> None:
        self.assertEqual(status_of_names(901, 79, 20), "fail")

    def test_an_operator_must_be_there_and_have_run(self) -> None:
        products = launches(500, operator="aten::mm")
        self.assertEqual(status_of_operators(products), "pass")
        self.assertEqual(status_of_operators(products, launches(6)), "fail")
        self.assertEqual(status_of_operators(products, launches(1, operator="aten::dot")), "fail")


if __name__ == "__main__":
    unittest.main()
