"""The pytest plugin of the checks, which run in a process of their own on one stand-in."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.drivers import control, toolchain
from tests.drivers.checks.bindings import Cuda, Hip, Refused

# Without a stand-in, the checks run on NVIDIA's own driver, which tells only a call's status.
real = not control.active()
driver = control.active() or SimpleNamespace(vendor="cuda", recover=list, violations=list)
on_stand_in = pytest.mark.devgraph_only(where=lambda: not real)
on_cuda = pytest.mark.devgraph_only(where=lambda: driver.vendor == "cuda")
on_hip = pytest.mark.devgraph_only(where=lambda: driver.vendor == "hip")


@contextmanager
def refused(reason, status=None):
    with pytest.raises(Refused) as caught:
        yield
    assert real or reason in driver.last_refusal()
    assert status in (None, caught.value.status)


@pytest.fixture(scope="session")
def bindings():
    return Cuda() if driver.vendor == "cuda" else Hip()


@pytest.fixture
def gpu(bindings):
    bindings.select(0)
    yield bindings
    driver.recover()
    assert driver.violations() == []


@pytest.fixture
def stream(gpu):
    """A blocking stream."""
    return gpu.StreamCreate(0) if driver.vendor == "cuda" else gpu.StreamCreate()


@pytest.fixture(scope="session")
def program(bindings, tmp_path_factory):
    """Its header is gone by the time that the twin is built."""
    folder = tmp_path_factory.mktemp("include")
    (folder / "factor.h").write_text("#define FACTOR 1000\n")
    source = Path(__file__).with_name("kernels.cu").read_text()
    options = [f"-I{folder}", "-DOFFSET=20000"]
    if driver.vendor == "cuda":
        options.append(f"-I{toolchain.find('cuda').headers}")
    image, names = bindings.compile(source, options, ["scale<short, 3>"])
    (folder / "factor.h").unlink()
    bindings.select(0)
    return SimpleNamespace(image=image, scale=names[0], module=bindings.ModuleLoadData(image))


@pytest.fixture
def kernel(gpu, program):
    return lambda name: gpu.function(program.module, name)
