"""The programs in docs/examples check themselves against NumPy, on every device."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from tests.testing.small import limit_blocks

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"
VERDICT = "the results match NumPy"
ON_ONE_DEVICE = ["conjugate_gradient", "decode_loop", "double_buffering", "flow"]


def run(name, monkeypatch, capsys, *args):
    monkeypatch.setattr(sys, "argv", [name, *args])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", [*ON_ONE_DEVICE, "particles"])
def test_an_example_matches_numpy(name, devgraph_device, monkeypatch, capsys):
    monkeypatch.setenv("DEVGRAPH_DEVICE", devgraph_device.name)
    assert f"{devgraph_device.name}; {VERDICT}" in run(name, monkeypatch, capsys)


@pytest.mark.parametrize("name", [*ON_ONE_DEVICE, "stencil_devices"])
def test_an_example_keeps_to_its_kernels_limits(name, monkeypatch, capsys):
    monkeypatch.setenv("DEVGRAPH_DEVICE", "cpu")
    limit_blocks(monkeypatch, dg.device("cpu"), 12)
    assert VERDICT in run(name, monkeypatch, capsys, "cpu")


@pytest.mark.slow
def test_the_classifier_learns_its_spirals(capsys, monkeypatch):
    first, *_, last = run("train", monkeypatch, capsys).splitlines()
    assert float(first.split("accuracy ")[1].split(",")[0]) < 0.6
    assert float(last.split()[-1]) > 0.98


def test_the_flow_settles_to_the_published_profile():
    # The velocity along x on the vertical centre line at a Reynolds number of 100, by height.
    # From Ghia, Ghia and Shin, Journal of Computational Physics 48 (1982), table 1.
    published = {0.1719: -0.1015, 0.4531: -0.2109, 0.7344: 0.00332, 0.9531: 0.68717}
    example, n = runpy.run_path(str(EXAMPLES / "flow.py")), 64
    lid, flow = 100 * example["VISCOSITY"] / n, example["Flow"](dg.device("cpu"), n)
    for _ in range(8000):
        flow.graph.replay(lid=lid)
    u, _ = flow.velocity()
    ours = np.interp([*published], (np.arange(n) + 0.5) / n, u[:, n // 2] / lid)
    np.testing.assert_allclose(ours, [*published.values()], atol=0.003)


def test_the_stencil_matches_numpy_beside_another_device(devgraph_device, monkeypatch, capsys):
    other = next((each for each in dg.devices() if each is not devgraph_device), devgraph_device)
    names = devgraph_device.name, devgraph_device.name, other.name
    assert VERDICT in run("stencil_devices", monkeypatch, capsys, *names)


def test_the_stencil_matches_numpy_over_two_ranks(devgraph_device):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=search)
    pytest.importorskip("mpi4py")
    if mpiexec is None:
        pytest.skip("mpiexec is missing: pip install mpich")
    # Shared memory only: the ranks are on this machine.
    settings = {"DEVGRAPH_DEVICE": devgraph_device.name, "FI_PROVIDER": "shm", "UCX_TLS": "self,sm"}
    command = [mpiexec, "-n", "2", sys.executable, "-m", "mpi4py", "stencil_mpi.py"]
    done = subprocess.run(
        command,
        cwd=EXAMPLES,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert f"2 ranks of {devgraph_device.name}; {VERDICT}" in done.stdout, done.stderr
    assert done.returncode == 0
