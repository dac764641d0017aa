import pytest

from tests.opencl.rig import Rig


@pytest.fixture(scope="session")
def dev(devgraph_device):
    if not devgraph_device.name.startswith("opencl:"):
        pytest.skip("not an OpenCL device")
    return devgraph_device


@pytest.fixture(scope="session")
def rigs():
    return {}


@pytest.fixture
def open_rig(dev, rigs):
    """Opens the selected device again, below the core, with a given way to replay."""

    def open_rig(replay):
        key = int(dev.name.partition(":")[2]), replay
        if key not in rigs:
            rigs[key] = Rig(*key)
        return rigs[key]

    yield open_rig
    for rig in rigs.values():
        rig.release()


@pytest.fixture(params=["auto", "loop", "gated", "lanes", "command_buffer"])
def rig(request, open_rig):
    rig = open_rig(request.param)
    if not rig.has_plan:
        pytest.skip(f"{rig.device.info.description} has no {request.param} plan")
    return rig
