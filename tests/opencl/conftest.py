import pytest

from tests.opencl.rig import SUBMITTERS, Rig, index_of, submitters_of

ON_OPENCL = pytest.mark.devgraph_only(where=lambda device: device.name.startswith("opencl:"))
WITH_ITS_SUBMITTER = pytest.mark.devgraph_only(
    where=lambda device, rig: rig == "auto" or rig in submitters_of(device)
)


def pytest_itemcollected(item):
    # Markers apply from the last to the first, so the others see only OpenCL devices.
    if "rig" in getattr(getattr(item, "callspec", None), "params", ()):
        item.add_marker(WITH_ITS_SUBMITTER)
    if "dev" in item.fixturenames:
        says_more = any("needs" in each.kwargs for each in item.iter_markers("devgraph_only"))
        item.add_marker(ON_OPENCL if says_more else ON_OPENCL(needs="an OpenCL device"))


@pytest.fixture(scope="session")
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture(scope="session")
def rigs():
    return {}


@pytest.fixture
def open_rig(dev, rigs):
    """Opens the selected device again, below the core, with a given way to replay."""

    def open_rig(replay):
        key = index_of(dev), replay
        if key not in rigs:
            rigs[key] = Rig(*key)
        return rigs[key]

    yield open_rig
    for rig in rigs.values():
        rig.release()


@pytest.fixture(params=["auto", *SUBMITTERS])
def rig(request, open_rig):
    return open_rig(request.param)
