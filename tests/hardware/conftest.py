"""Only tests/hardware/run collects these tests: they load PyTorch and CuPy, and provoke errors."""

import os

import numpy as np
import pytest

import devgraph as dg
from tests.drivers import control

N = 256 if control.active() else 1 << 20

collect_ignore_glob = [] if "DEVGRAPH_HARDWARE_TESTS" in os.environ else ["test_*.py"]


@pytest.fixture(scope="session")
def gpu():
    return dg.device("cuda")


def library(name):
    if control.active():
        pytest.skip(f"{name} cannot run on the stand-in")
    return pytest.importorskip(name)


@pytest.fixture(scope="session")
def torch():
    return library("torch")


@pytest.fixture(scope="session")
def cupy():
    return library("cupy")


@pytest.fixture(scope="session")
def step(gpu):
    """`step(x, a, n)` adds `a` to `n` floats."""
    from tests.hardware.raw import STEP

    return gpu.compile(STEP, language="cuda")["step"]


@pytest.fixture(scope="session")
def add_500(gpu, step):
    """A graph that takes milliseconds to add 500 to the `x` that it is given."""
    b = dg.GraphBuilder(gpu)
    x = b.param("x", gpu.zeros(N, np.float32))
    for _ in range(500):
        b.add_kernel(step, x, 1.0, N, grid=N // 256, block=256)
    return b.build()
