import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import devgraph as dg
from devgraph.backend import Source, _calls_ctypes
from devgraph.cli import demo, main, portable, workloads
from devgraph_cpu.compile import opencl
from tests.core import registry  # noqa: F401
from tests.testing.example import plugin
from tests.testing.small import limit_blocks

QUICKLY = {"demo": ["--frames", "1"], "bench": ["--max-nodes", "3"]}


def test_info_lists_every_device_and_the_reason_for_every_missing_backend(capsys):
    assert main(["info"]) == 0
    out = capsys.readouterr().out
    assert all(f"{device.name}: {device.description}" in out for device in dg.devices())
    assert all(status.reason in out for status in dg.backends().values() if not status.available)


def test_the_demo_matches_numpy(devgraph_device, capsys):
    assert main(["demo", devgraph_device.name, "--frames", "2"]) == 0
    out = capsys.readouterr().out
    assert "OK: both match NumPy" in out
    assert "instantiations: 1" in out or devgraph_device.name.startswith("hip")
    dispatches = {way: int(n) for way, n in re.findall(r"^(\w+) .* (\d+) dispatch", out, re.M)}
    assert dispatches["eager"] == dispatches["replay"] == 2 * demo.STEPS
    assert dispatches["merged"] < dispatches["replay"] or "llvmpipe" in devgraph_device.description


def test_the_demo_notices_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(demo, "STEPS", 10)
    assert main(["demo", "cpu", "--frames", "2"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_the_demo_notices_a_merged_result_that_is_only_close(monkeypatch, capsys):
    record, c2 = demo.record, demo.C2

    def nudged(dev, program, merge):
        with monkeypatch.context() as patch:
            patch.setattr(demo, "C2", c2 + merge * 2**-25)
            return record(dev, program, merge)

    monkeypatch.setattr(demo, "record", nudged)
    assert main(["demo", "cpu", "--frames", "1"]) == 1
    assert "WRONG: the merged result" in capsys.readouterr().out


def test_bench_reports_each_shape_and_size_as_json(capsys):
    assert main(["bench", "cpu", "--max-nodes", "12", "--json"]) == 0
    captured = capsys.readouterr()
    rows = json.loads(captured.out)["results"]
    assert [(row["shape"], row["nodes"], row["correct"]) for row in rows] == [
        (shape, nodes, True) for shape in ("chain", "fan", "diamonds") for nodes in (1, 10, 12)
    ]
    for row in rows:
        assert row["dispatches"] == row["nodes"]
        assert 1 <= row["merged_dispatches"] < max(row["nodes"], 2)
        assert row["merged_speedup"] == row["replay"]["median"] / row["merged"]["median"]
    assert captured.err == ""


def test_bench_notices_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(workloads, "SOURCE", workloads.SOURCE.replace("+ z[i]", "- z[i]"))
    assert main(["bench", "cpu", "--max-nodes", "1"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_bench_notices_a_wrong_merged_result(monkeypatch, capsys):
    build = workloads.Workload.build

    def on_other_buffers(workload, a, merge=False):
        return build(workloads.Workload(dg.device("cpu"), "chain", 1) if merge else workload, a)

    monkeypatch.setattr(workloads.Workload, "build", on_other_buffers)
    assert main(["bench", "cpu", "--max-nodes", "1"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["demo", "bench"])
def test_an_unknown_device_is_one_line_with_the_valid_names(command, capsys):
    assert main([command, "opnecl"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "did you mean 'opencl'" in line


def test_the_demo_on_cpu_takes_the_fast_path_and_says_so(capsys):
    pytest.importorskip("devgraph.backend._calls", reason="the extension is not built")
    assert main(["demo", "cpu", "--frames", "1"]) == 0
    out = capsys.readouterr().out
    assert "Fast path" in out
    assert "SLOW" not in out


def test_cpu_takes_the_waves_guard_out_of_its_loop():
    """With the guard inside, the loop stays scalar and is several times slower."""
    source = Source(Path(demo.__file__).with_name("wave.cl").read_text())
    assert "dg::Span::cut" in repr(opencl.generate(source))


@pytest.mark.parametrize("command", QUICKLY)
@pytest.mark.parametrize("cause", ["no native graphs", "DEVGRAPH_DEBUG", "C extension"])
def test_a_slow_path_is_named(command, cause, monkeypatch, capsys):
    if cause == "DEVGRAPH_DEBUG":
        monkeypatch.setenv(cause, "1")
    elif cause == "C extension":
        monkeypatch.setattr(portable, "address_of", _calls_ctypes.address_of)
    else:
        monkeypatch.setattr(dg.device("cpu")._core.queue.driver, "graphs", None)
        cause = "not one native graph"
    assert main([command, "cpu", *QUICKLY[command]]) == 0
    out = capsys.readouterr().out
    assert any(line.startswith("SLOW PATH") and cause in line for line in out.splitlines())
    assert "Fast path" not in out


@pytest.mark.parametrize("command", QUICKLY)
@pytest.mark.parametrize("limits", [(32,), (24,), (1,), (1024, (16, 2, 1))], ids=str)
def test_a_command_keeps_to_the_limits_of_kernel_and_device(command, limits, monkeypatch, capsys):
    limit_blocks(monkeypatch, dg.device("cpu"), *limits)
    assert main([command, "cpu", *QUICKLY[command]]) == 0, capsys.readouterr()


@pytest.mark.parametrize("command", QUICKLY)
def test_a_backend_without_opencl_c_is_refused(command, registry, capsys):  # noqa: F811
    dg.register(plugin)
    assert main([command, "numpy"]) == 1
    assert f"{command} needs OpenCL C, and numpy:0 compiles only python" in capsys.readouterr().err
    with pytest.raises(dg.UnsupportedError):
        portable.open_device("numpy", command)


@pytest.mark.parametrize("option", [("demo", "--frames"), ("bench", "--max-nodes")], ids=" ".join)
@pytest.mark.parametrize("text", ["0", "1.5", "", "1000001", pytest.param("9" * 5000, id="long")])
def test_a_bad_count_is_refused_with_the_range(option, text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*option, text])
    assert f"{option[1]}: expected a whole number from 1 to 100000" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "must be open")]
)
def test_output_that_cannot_be_written_gives_no_traceback(redirection, cause):
    code = "import sys; from devgraph.cli import main; sys.exit(main())"
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-c", code]
    result = subprocess.run([*command, "demo", "cpu", "--frames=1"], capture_output=True, text=True)
    assert result.returncode in (1, 2)
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_a_command_needs_no_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["info"]) == 0
    assert "cpu" in capsys.readouterr().out
