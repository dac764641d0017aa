from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from devgraph.lazy.codegen import Target

_ABOUT_THE_HOST = {
    f"test_{name}.py"
    for name in (
        "bad_input",
        "compile",
        "donation",
        "evaluation",
        "graph",
        "idioms",
        "interrupts",
        "offsets",
        "record",
        "rules",
        "transforms",
    )
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A quick run takes only one device for the host's logic."""
    tests = [
        (item, str(item.callspec.params["devgraph_device"]))
        for item in items
        if item.path.parent == Path(__file__).parent and "devgraph_device" in item.fixturenames
    ]
    first = min((name for _, name in tests), default=None)
    for item, name in tests:
        if name != first and item.path.name in _ABOUT_THE_HOST:
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture
def cpu():
    return dg.device("cpu")


@pytest.fixture
def compiles(monkeypatch):
    """The sources that are compiled during the test."""
    sources, original = [], dg.Device.compile

    def counted(self, source):
        sources.append(source)
        return original(self, source)

    monkeypatch.setattr(dg.Device, "compile", counted)
    return sources


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["usual", pytest.param("other", marks=pytest.mark.slow)])
def shaped(request, dev, monkeypatch):
    """The device, set to get one of the two shapes of code. Both are right on any device.

    An OpenCL driver usually gets the work-group shape, so that a machine with no GPU runs it.
    When it gets loops, they are for the size of vector that `cpu` does not have here.
    """
    target = Target.of(dev)
    loops = dev.name.startswith("cpu") == (request.param == "usual")
    if not dev.name.startswith("cpu"):
        native = dg.device("cpu")._core.info.vector_bytes
        target = target._replace(vector_bytes=32 if native == 64 else 64)
    monkeypatch.setattr(Target, "of", lambda device: target._replace(loops=loops))
    return dev
