"""The `devgraph_device` fixture, as another project's tests see it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from devgraph.runtime import lookup
from tests.testing.example import FOLDER, ROOT

# A registry of its own keeps real drivers, which are slow to open, out of these runs.
CONFTEST = f"""
import sys
from devgraph.backend import UnavailableError, hookimpl
from devgraph.runtime import lookup, plugins
sys.path.append({str(FOLDER)!r})
from devgraph_numpy import NumpyBackend

class Twin(NumpyBackend):
    name = "twin"

class Absent(NumpyBackend):
    name = "absent"
    def devices(self):
        raise UnavailableError("plug the card in")

class Plugin:
    @hookimpl
    def devgraph_backends(self):
        return [backend() for backend in OFFERED]

OFFERED = [NumpyBackend, Twin, Absent]
lookup._registry = plugins.Registry()
lookup._registry._discovered = True
lookup.register(Plugin())
"""

TEST = """
def test_it(devgraph_device, request):
    assert request.node.name == f"test_it[{devgraph_device.name}]"
"""


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setattr(lookup, "_registry", lookup._registry)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "devgraph.testing.plugin")
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(TEST)
    return pytester


@pytest.mark.parametrize(
    ("names", "devices"),
    [
        ([], ["numpy:0", "numpy:1", "twin:0", "twin:1"]),
        (["twin"], ["twin:0", "twin:1"]),
        (["twin:1", "numpy", "numpy:0"], ["twin:1", "numpy:0", "numpy:1"]),
    ],
)
def test_the_fixture_takes_each_chosen_device_once(project, names, devices):
    passed, skipped, failed = project.inline_run(
        *(f"--devgraph-device={name}" for name in names)
    ).listoutcomes()
    assert [report.head_line for report in passed] == [f"test_it[{name}]" for name in devices]
    assert not skipped + failed


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "plug the card in"), ("numpy:2", "numpy:1"), ("nmupy", "'numpy'")],
)
def test_a_missing_device_fails_the_run_even_if_no_test_uses_it(project, name, cause):
    project.makepyfile("def test_other(): pass")
    result = project.runpytest_inprocess("--devgraph-device=numpy", f"--devgraph-device={name}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*--devgraph-device {name}: *{cause}*"])


def test_with_no_device_tests_skip_with_each_backends_reason(project):
    project.makeconftest(CONFTEST.replace("[NumpyBackend, Twin, Absent]", "[Absent]"))
    result = project.runpytest_inprocess("-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*absent: plug the card in*"])


MARKED = """
import pytest

only = pytest.mark.devgraph_only
pytestmark = only(where=lambda: True)

@only(where=lambda device, size: device.name == f"twin:{size}", needs="a twin")
@pytest.mark.parametrize("size", [0, 1])
def test_twins(devgraph_device, size): pass

@only(where=lambda device: False)
def test_never(devgraph_device): pass
"""


def test_cases_that_cannot_apply_are_not_generated(project):
    project.makepyfile(MARKED)
    passed, skipped, failed = project.inline_run("--strict-markers").listoutcomes()
    assert [case.head_line for case in passed] == ["test_twins[twin:0-0]", "test_twins[twin:1-1]"]
    assert not skipped + failed
    assert project.inline_run("-k", "numpy").countoutcomes() == [0, 0, 0]


def test_a_test_with_no_case_left_says_once_what_it_needs(project):
    project.makepyfile(MARKED)
    result = project.runpytest_inprocess("-rs", "--devgraph-device=numpy")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*needs a twin"])


def test_marked_tests_still_say_why_there_is_no_device(project):
    project.makeconftest(CONFTEST.replace("[NumpyBackend, Twin, Absent]", "[Absent]"))
    project.makepyfile(MARKED)
    result = project.runpytest_inprocess("-rs")
    result.assert_outcomes(skipped=3)
    result.stdout.fnmatch_lines(["*absent: plug the card in*"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("where=lambda dev: True", "asks for `dev`"), ("lambda: True", "keyword `where`")],
)
def test_a_wrong_marker_names_its_test(project, arguments, cause):
    project.makepyfile(MARKED.replace("where=lambda: True", arguments))
    result = project.runpytest_inprocess()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*test_twins*{cause}*"])


def test_an_unrelated_run_loads_the_plugin_and_no_numpy(pytester):
    pytester.makepyfile("""
        import sys

        def test_it():
            assert "devgraph.testing.plugin" in sys.modules
            assert "numpy" not in sys.modules
    """)
    others = ["-p", "no:hypothesispytest"]
    pytester.runpytest_subprocess(*others).assert_outcomes(passed=1)


@pytest.mark.slow
def test_the_checkout_is_tested_with_nothing_installed_and_in_parallel(tmp_path):
    pytest.importorskip("xdist")
    packages, checkout = tmp_path / "packages", tmp_path / "checkout"
    packages.mkdir()
    checkout.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "devgraph" not in path.name:
            (packages / path.name).symlink_to(path)
    for name in ("devgraph", "backends"):
        (checkout / name).symlink_to(ROOT / name)
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    (checkout / "test_it.py").write_text("""
import os, subprocess, sys, warnings
import pytest
import devgraph as dg

def test_it(request, tmp_path):
    assert request.config.getoption("devgraph_device") == []
    assert os.environ["DEVGRAPH_CACHE_DIR"].startswith(os.getcwd())
    with pytest.raises(dg.CleanupWarning):
        warnings.warn("fatal", dg.CleanupWarning)
    code = "import importlib.metadata as m; m.entry_points(group='devgraph')['cpu'].load()"
    subprocess.run([sys.executable, "-S", "-c", code], cwd=tmp_path, check=True)
""")
    # With -S and no site hook, neither pytest nor its worker sees an editable install.
    worker = f"popen//python={sys.executable} -S"
    command = [sys.executable, "-S", "-m", "pytest", "test_it.py", "-d", "--tx", worker]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(packages)}
    result = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout + result.stderr
