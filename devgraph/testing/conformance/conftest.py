import pytest

import devgraph as dg
from devgraph.testing.conformance import support


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: conformance tests that suit a slow simulator")
    config.addinivalue_line("markers", "heavy: conformance tests with long loops or subprocesses")


@pytest.fixture(scope="session")
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture(scope="session")
def program(dev):
    return support.compile_kernels(dev)


@pytest.fixture(scope="session")
def calls(program):
    return support.Calls(program)


@pytest.fixture
def b(dev):
    return dg.GraphBuilder(dev)


@pytest.fixture(scope="session")
def peer(dev):
    """Another device, of the same backend if there is one."""
    others = [other for other in dg.devices(support.backend_name(dev)) if other is not dev]
    others = others or [other for other in dg.devices() if other is not dev]
    if not others:
        support.skip_without("a second device")
    return others[0]
