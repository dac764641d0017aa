import json

import pytest

import devgraph as dg
from devgraph.cli import demo, main, workloads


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


def test_the_demo_notices_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(demo, "STEPS", 10)
    assert main(["demo", "cpu", "--frames", "2"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_bench_reports_each_shape_and_size_as_json(capsys):
    assert main(["bench", "cpu", "--max-nodes", "12", "--json"]) == 0
    captured = capsys.readouterr()
    rows = json.loads(captured.out)["results"]
    assert [(row["shape"], row["nodes"], row["correct"]) for row in rows] == [
        (shape, nodes, True) for shape in ("chain", "fan", "diamonds") for nodes in (1, 10, 12)
    ]
    assert captured.err == ""


def test_bench_notices_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(workloads, "SOURCE", workloads.SOURCE.replace("+ z[i]", "- z[i]"))
    assert main(["bench", "cpu", "--max-nodes", "1"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["demo", "bench"])
def test_an_unknown_device_is_one_line_with_the_valid_names(command, capsys):
    assert main([command, "opnecl"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "did you mean 'opencl'" in line
