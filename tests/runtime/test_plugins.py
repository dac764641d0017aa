import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import devgraph as dg
from devgraph import backend
from tests.testing.example import NumpyDevice

pytestmark = pytest.mark.usefixtures("registry")


def offer(name, kinds=("cpu",), api_version=1):
    def devices():
        if isinstance(kinds, Exception):
            raise kinds
        made = [NumpyDevice() for _ in kinds]
        for device, kind in zip(made, kinds, strict=True):
            device.info = backend.DeviceInfo(description=name, kind=kind, languages=("python",))
        return made

    class Plugin:
        @backend.hookimpl
        def devgraph_backends(self):
            return [SimpleNamespace(name=name, api_version=api_version, devices=devices)]

    dg.register(Plugin())


def test_the_default_is_the_variable_then_a_gpu_then_cpu_then_anything(monkeypatch):
    monkeypatch.delenv("DEVGRAPH_DEVICE", raising=False)
    offer("gone", dg.UnavailableError("install it"))
    with pytest.raises(dg.UnavailableError, match="gone: install it"):
        dg.device()
    for name, kinds, default in [
        ("other", ["accelerator"], "other:0"),
        ("cpu", ["cpu"], "cpu:0"),
        ("mixed", ["cpu", "gpu"], "mixed:1"),
    ]:
        offer(name, kinds)
        assert dg.device() is dg.device(default)
    monkeypatch.setenv("DEVGRAPH_DEVICE", "other")
    assert dg.device().name == "other:0"
    monkeypatch.setenv("DEVGRAPH_DEVICE", "mixed:2")
    with pytest.raises(dg.UnavailableError, match=r"DEVGRAPH_DEVICE.*mixed:0, mixed:1"):
        dg.device()


def test_broken_plugins_are_reported_and_harm_no_other():
    class Raising:
        @backend.hookimpl
        def devgraph_backends(self):
            raise OSError("no disk")

    offer("good")
    first = dg.device("good")
    offer("good", ["gpu"])
    offer("future", api_version=2)
    offer("crashing", ZeroDivisionError("oops"))
    offer("Bad:Name")
    offer("bare", [])
    dg.register(Raising())
    reasons = " | ".join(f"{n}: {s.reason}" for n, s in dg.backends().items() if not s.available)
    for cause in ("already in use", "api_version 2", "oops", "Bad:Name", "no device", "no disk"):
        assert cause in reasons
    assert list(dg.devices()) == [first]
    with pytest.raises(dg.UnavailableError, match="api_version 2"):
        dg.device("future")
    with pytest.raises(dg.ArgumentError, match="not a plugin"):
        dg.register(object())


def test_an_installed_plugin_that_fails_to_import_harms_no_other(tmp_path):
    info = tmp_path / "a-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: a\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[devgraph]\nabroken = abroken\ncpu = abroken\n")
    (tmp_path / "abroken.py").write_text("raise SystemExit('no licence')")
    code = (
        "import sys, devgraph as dg; print(dg.device('cpu').name);"
        "print([m for m in ('cuda', 'rocm', 'pyopencl', 'pcpp') if m in sys.modules]);"
        "print(dg.backends()['abroken'].reason)"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    out = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}
    )
    name, bindings, reason = out.decode().splitlines()
    assert (name, bindings) == ("cpu:0", "[]")
    assert "no licence" in reason


def test_a_group_is_an_immutable_sequence_that_filters_gpus():
    offer("mixed", ["gpu", "cpu", "gpu"])
    group = dg.devices("mixed")
    assert group[::2] == group.filter_gpus(2) == dg.DeviceGroup([group[0], group[-1]])
    with pytest.raises(dg.ArgumentError, match="expected 3 GPUs, found 2"):
        group.filter_gpus(3)
    with pytest.raises(dg.ArgumentError, match="'cpu'"):
        dg.DeviceGroup(["cpu"])
    with pytest.raises(TypeError):
        group[0] = group[1]
