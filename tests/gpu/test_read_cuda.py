"""CUDA C++ that is read into the IR and written back does what NVRTC makes of its text."""

import pytest

from tests.compiler.cuda_cases import READ, READ_WITH_EXTENSIONS
from tests.compiler.test_read_cuda import compare_as_opencl, compare_warps, results

pytestmark = pytest.mark.slow


def test_what_is_read_does_what_its_text_does(cuda):
    cases = {**READ, **READ_WITH_EXTENSIONS}
    # The stand-in's host compiler evaluates arguments from right to left.
    del cases["not_for_nvrtc"], cases["order"]
    compare_as_opencl(cuda, cases, results(cuda, cases))


def test_whole_warps_are_sub_groups(cuda):
    compare_warps(cuda)
