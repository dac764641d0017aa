import pytest

import devgraph as dg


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
    backend, _, index = devgraph_device.name.partition(":")
    if index not in ("", "0"):
        pytest.skip(f"{backend}:0 has the same compiler")
    return devgraph_device


@pytest.fixture(scope="session")
def translated(device):
    """Those of them that take OpenCL C through the translation."""
    if device.name.startswith("opencl"):
        pytest.skip("this is the reference")
    return device
