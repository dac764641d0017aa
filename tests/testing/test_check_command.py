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

# The start of a plugin that breaks the example. `die` leaves no core file.
SABOTEUR = """
import atexit, os, resource, signal, sys
from devgraph_numpy import NumpyBackend, devgraph_backends
from devgraph_numpy.device import NumpyDevice

def die(*args):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(signal.SIGSEGV)
"""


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
    # The plugin is on this process's path alone, as one in the current folder would be.
    main = f"import sys; sys.path += {[str(FOLDER), str(info.parent)]}; {MAIN}"
    environment = {**os.environ, "PYTEST_ADDOPTS": "--nor-this-one"}

    def run(*arguments, sabotage=None):
        if sabotage:
            (info.parent / "saboteur.py").write_text(SABOTEUR + sabotage)
            (info / "entry_points.txt").write_text("[devgraph]\nnumpy = saboteur")
        command = [sys.executable, "-c", main, "check", *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run(command, cwd=home, env=environment, **streams)
        assert sorted(os.listdir(home)) == ["conftest.py", "pytest.ini"]
        return result.returncode, result.stdout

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
    assert "0 failed, 44 skipped" in output


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


LOADS = "test_programs.py::test_a_binary_loads_with_its_signatures[numpy:0]"


@pytest.mark.parametrize(
    ("sabotage", "tally", "ending"),
    [
        ("NumpyDevice.load = die", "1 passed, 1 failed", f"was killed by SIGSEGV in {LOADS}"),
        slow("NumpyDevice.load = lambda *_: os._exit(0)", "1 failed", f"with status 0 in {LOADS}"),
        slow("NumpyBackend.devices = die", "", "was killed by SIGSEGV before the first test"),
        slow(
            "if 'runner' in sys.argv[0]: atexit.register(die)", "2 passed", f"SIGSEGV after {LOADS}"
        ),
    ],
    ids=["in a test", "quiet exit", "while opening", "at exit"],
)
def test_a_crash_is_summed_up_with_its_test_and_its_signal(run_check, sabotage, tally, ending):
    status, output = run_check("numpy:0", "-k", "describes or binary_loads", sabotage=sabotage)
    assert status == 1
    assert tally in output
    assert ending in output.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "words"),
    [
        ("if 'endings' in sys.argv[0]: die()", "the new process was killed by SIGSEGV"),
        ("os.register_at_fork(after_in_child=die)", "the forked child was killed by SIGSEGV"),
    ],
    ids=["new", "forked"],
)
def test_a_crashed_child_is_reported_by_its_signal(run_check, sabotage, words):
    status, output = run_check("numpy:0", "-k", "forked_child", sabotage=sabotage)
    assert status == 1
    assert words in output


def test_an_unknown_backend_is_refused_in_one_line(run_check):
    status, output = run_check("nmupy")
    assert status == 1
    (line,) = output.splitlines()
    assert "did you mean 'numpy'" in line


@pytest.mark.slow
def test_words_that_match_no_test_are_an_error(run_check):
    status, output = run_check("numpy:0", "-k", "no_such_words")
    assert status == pytest.ExitCode.NO_TESTS_COLLECTED
    assert "no test of the suite matches" in output


def parse(*arguments):
    parser = argparse.ArgumentParser()
    check.add_parser(parser.add_subparsers())
    return parser.parse_args(["check", *arguments])


def test_a_missing_test_library_is_named_with_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    args = parse("cpu")
    with pytest.raises(dg.UnavailableError, match=r"needs hypothesis: pip install hypothesis"):
        args.run(args)
