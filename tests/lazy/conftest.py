import numpy as np
import pytest

from devgraph.lazy.codegen import Target


@pytest.fixture
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["usual", pytest.param("other", marks=pytest.mark.slow)])
def shaped(request, dev, monkeypatch):
    """The device, set to get one of the two shapes of code. Both are right on any device.

    An OpenCL driver usually gets the work-group shape, so that a machine with no GPU runs it.
    """
    target = Target.of(dev)
    loops = dev.name.startswith("cpu") == (request.param == "usual")
    monkeypatch.setattr(Target, "of", lambda device: target._replace(loops=loops))
    return dev
