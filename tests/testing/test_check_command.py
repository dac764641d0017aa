"""`devgraph check`, from another folder, on the example plugin found by its entry point."""

import argparse
import os
import subprocess
import sys
import tomllib

import pytest

import devgraph as dg
from devgraph.cli import check
from tests.testing.example import FOLDER

MAIN = "import sys; from devgraph.cli import main; sys.exit(main())"


@pytest.fixture
def run_check(tmp_path):
    project = tomllib.loads((FOLDER / "pyproject.toml").read_text())["project"]
    info, home = tmp_path / "site" / "devgraph_numpy.dist-info", tmp_path / "home"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entries = map(" = ".join, project["entry-points"]["devgraph"].items())
    (info / "entry_points.txt").write_text("\n".join(["[devgraph]", *entries]))
    home.mkdir()
    (home / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    (home / "conftest.py").write_text("raise SystemExit('not for the suite')\n")
    path = os.pathsep.join(filter(None, [str(FOLDER), str(info.parent), os.getenv("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "PYTEST_ADDOPTS": "--nor-this-one"}

    def run(*arguments):
        command = [sys.executable, "-c", MAIN, "check", *arguments]
        result = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert sorted(os.listdir(home)) == ["conftest.py", "pytest.ini"]
        return result.returncode, result.stdout + result.stderr

    return run


def test_each_device_is_summed_up_with_what_it_lacks(run_check):
    status, output = run_check("numpy", "-k", "test_programs or dlpack")
    assert status == 0, output
    skips = "  2 skipped: needs DLPack\n  3 skipped: needs OpenCL C\n"
    for device in ("numpy:0", "numpy:1"):
        assert f"{device}: 3 passed, 0 failed, 5 skipped\n{skips}" in output


@pytest.mark.slow
def test_the_example_passes_the_whole_suite(run_check):
    status, output = run_check("numpy:0")
    assert status == 0, output
    assert "0 failed, 7 skipped" in output


def parse(*arguments):
    parser = argparse.ArgumentParser()
    check.add_parser(parser.add_subparsers())
    return parser.parse_args(["check", *arguments])


def test_an_unknown_backend_is_refused_before_any_test_runs():
    args = parse("no_such_backend")
    with pytest.raises(dg.UnavailableError, match="no_such_backend"):
        args.run(args)


def test_a_missing_test_library_is_named_with_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    args = parse("cpu")
    with pytest.raises(dg.UnavailableError, match=r"needs hypothesis: pip install hypothesis"):
        args.run(args)
