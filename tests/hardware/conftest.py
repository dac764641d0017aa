"""Only tests/hardware/run collects these tests: they load PyTorch and CuPy, and provoke errors."""

import os

import pytest

import devgraph as dg

collect_ignore_glob = [] if "DEVGRAPH_HARDWARE_TESTS" in os.environ else ["test_*.py"]


@pytest.fixture(scope="session")
def gpu():
    return dg.device("cuda")
