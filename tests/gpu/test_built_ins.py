"""CUDA's built-ins give on `cuda` what the tests of `cpu` expect of its imitation."""

import pytest

from tests.cpu.test_cuda_numbers import *  # noqa: F403
from tests.cpu.test_cuda_warps import *  # noqa: F403

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def device(cuda):
    return cuda
