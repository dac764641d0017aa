"""What needs a process of its own: missing pieces, and Ctrl-C."""

import os
import re
import subprocess
import sys

import pytest

import devgraph as dg
from devgraph_opencl import OpenCLBackend
from tests.opencl.rig import RUNS_LONG, index_of

REASON = """
from devgraph_opencl import OpenCLBackend
import devgraph
try:
    print(*(device.info.description for device in OpenCLBackend().devices()))
except devgraph.UnavailableError as error:
    print("unavailable:", error)
"""


def run(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_importing_the_plugin_loads_no_binding():
    code = "import sys, devgraph_opencl as p; p.devgraph_backends(); print(*sys.modules)"
    assert "pyopencl" not in run(code).split()


def test_without_pyopencl_the_cure_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(dg.UnavailableError, match="pip install pyopencl"):
        OpenCLBackend().devices()


def test_an_unknown_way_to_replay_lists_the_known_ones(monkeypatch):
    pytest.importorskip("pyopencl")
    monkeypatch.setenv("DEVGRAPH_OPENCL_REPLAY", "fast")
    with pytest.raises(dg.UnavailableError, match=r"auto, loop, .* not 'fast'"):
        OpenCLBackend().devices()


def test_without_a_device_the_cure_is_named(tmp_path):
    pytest.importorskip("pyopencl")
    output = run(REASON, OCL_ICD_VENDORS=str(tmp_path), POCL_DEVICES="none")
    assert "unavailable: no OpenCL driver offers a device" in output
    assert "pocl-opencl-icd" in output


@pytest.mark.slow
def test_the_wheels_driver_without_a_linker_is_reported_and_kills_nothing(tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    output = run(REASON, OCL_ICD_VENDORS=str(tmp_path), PATH=str(tmp_path))
    assert "unavailable:" in output
    assert "`ld` on the PATH (apt install binutils)" in output


# On AMD Zen 5 the wheel's compiler rejects every kernel. A broken macro has the same effect.
ON_ZEN_5 = """
import os, devgraph_opencl.health
devgraph_opencl.health._processor = lambda: "AuthenticAMD 26 2"
os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-Dfloat=no_such_type"
"""


def test_a_wheel_that_builds_nothing_is_left_out_and_not_advised_again(tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    folders = dict.fromkeys(["OCL_ICD_VENDORS", "DEVGRAPH_CACHE_DIR"], str(tmp_path))
    output = run(ON_ZEN_5 + REASON, **folders)
    assert re.search(r"unavailable: .*PoCL 3\.0.* cannot run a kernel .*\(.*error: ", output)
    assert "apt install pocl-opencl-icd" in output
    assert "pocl-binary-distribution" not in output


@pytest.mark.parametrize(
    ("processor", "advised"),
    [("AuthenticAMD 25 1", True), ("AuthenticAMD 26 2", False), ("0xd0c", False)],
)
def test_the_wheel_is_advised_only_for_a_processor_that_it_knows(monkeypatch, processor, advised):
    pytest.importorskip("pyopencl")
    monkeypatch.setattr("pyopencl.get_platforms", list)
    monkeypatch.setattr("devgraph_opencl.health._processor", lambda: processor)
    with pytest.raises(dg.UnavailableError) as caught:
        OpenCLBackend().devices()
    assert ("pip install pocl-binary-distribution" in str(caught.value)) == advised


@pytest.mark.slow
def test_the_wheels_driver_is_left_out_where_it_cannot_link(tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    if "unavailable:" in run(REASON, OCL_ICD_VENDORS=str(tmp_path)):
        pytest.skip("needs a processor for which the wheel's compiler works")
    (tmp_path / "ld").write_text("#!/bin/sh\necho 'ld: error: cannot find -lm' >&2\nexit 1\n")
    (tmp_path / "ld").chmod(0o755)
    output = run(REASON, OCL_ICD_VENDORS=str(tmp_path), PATH=str(tmp_path))
    assert "cannot run a kernel on this machine" in output
    assert "cannot find -lm" in output


INTERRUPT = """
import os, signal, threading
from tests.opencl.rig import Rig
rig = Rig({index}, "loop")
y = rig.zeros(4)
rig.device.launch(rig.spin(y, 1))
rig.read(y, 1)
endless = rig.build([rig.spin(y, 2**32 - 1)] * 500)
waits = lambda: endless.launch(True), lambda: rig.device.fence().wait(), lambda: rig.read(y, 1)
# The second sends the signal to the timer's own thread.
for send in lambda: os.kill(os.getpid(), signal.SIGINT), lambda: signal.raise_signal(signal.SIGINT):
    for wait in waits:
        threading.Timer(0.05, send).start()
        try:
            wait()
        except KeyboardInterrupt:
            print("interrupted")
"""


@RUNS_LONG
def test_ctrl_c_ends_every_kind_of_long_wait(dev, pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    assert run(code + INTERRUPT.format(index=index_of(dev))) == "interrupted\n" * 6


def test_a_long_wait_ends_while_python_shuts_down(dev):
    code = f"""
import os, devgraph as dg
dev = dg.device("{dev.name}")
work = dev.compile('''kernel void k(global uint *x, int n) {{
    for (int i = 0; i < n; i++) *x = *x * *x + i;
}}''')["k"]

def steps(dev, work, x, write):
    try:
        dev.launch(work, x, 20_000_000, grid=1, block=1)
        yield dev.synchronize()
    finally:
        dev.launch(work, x, 20_000_000, grid=1, block=1)
        dev.synchronize()
        write(1, b"ended")

suspended = steps(dev, work, dev.zeros(1, "uint32"), os.write)
next(suspended)
"""
    assert run(code) == "ended"
