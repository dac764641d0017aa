import pytest

import devgraph as dg

# A backend's other devices have the same compiler.
FIRST_OF_EACH = pytest.mark.devgraph_only(
    where=lambda device: device.name.partition(":")[2] in ("", "0")
)
NOT_THE_REFERENCE = pytest.mark.devgraph_only(
    where=lambda device: not device.name.startswith("opencl"), needs="a cpu, cuda or hip device"
)


def pytest_itemcollected(item):
    if "translated" in item.fixturenames:
        item.add_marker(NOT_THE_REFERENCE)
    if "device" in item.fixturenames:
        item.add_marker(FIRST_OF_EACH)


@pytest.fixture(scope="session")
def pocl():
    """The reference: a driver that compiles OpenCL C itself."""
    try:
        return dg.device("opencl")
    except dg.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def device(devgraph_device):
    """The first device of each backend."""
    return devgraph_device


@pytest.fixture(scope="session")
def translated(device):
    """Those of them that take OpenCL C through the translation."""
    return device
