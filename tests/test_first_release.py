"""The manual, examples, plugin, binaries and signatures of 0.1.0 work with today's code.

They come from git's history, so that no edit in the checkout can make them fit.
"""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import released_programs
from tests.test_public_api import PINNED

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "8a5a2cb"

pytestmark = pytest.mark.slow


def extract(folder, *paths):
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"needs a clone whose history has {RELEASE}")
    archive = subprocess.check_output([*git, "archive", RELEASE, *paths])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def python(folder, *arguments, path=()):
    """Runs Python in `folder`, with `path` ahead of today's code. Returns what it printed."""
    search = filter(None, [*map(str, path), os.getenv("PYTHONPATH")])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(search)}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_its_manual_examples_and_commands_pass_its_own_tests(tmp_path, pytestconfig):
    extract(tmp_path, "README.md", "docs", "tests", "conftest.py", "pyproject.toml")
    devices = [f"--devgraph-device={name}" for name in pytestconfig.getoption("devgraph_device")]
    # A link may lead to a source file, and those are left out.
    python(tmp_path, "-m", "pytest", "-q", "-k", "not links", *devices, "tests/docs", "tests/cli")
    assert "match NumPy" in python(tmp_path, "docs/examples/transformer.py")


def test_its_example_plugin_passes_todays_suite(tmp_path):
    extract(tmp_path, "docs/examples/plugin")
    folder = tmp_path / "docs/examples/plugin"
    info = folder / "devgraph_numpy.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: devgraph-numpy\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[devgraph]\nnumpy = devgraph_numpy\n")
    output = python(tmp_path, "-m", "devgraph", "check", "numpy:0", path=[folder])
    assert int(re.search(r"numpy:0: (\d+) passed, 0 failed", output)[1]) >= 196


def test_a_binary_that_it_made_gives_the_same_results(devgraph_device, tmp_path):
    extract(tmp_path, "devgraph", "backends")
    script = released_programs.__file__
    python(tmp_path, script, devgraph_device.name, "made", path=[tmp_path, tmp_path / "backends"])
    maker, made = pickle.loads((tmp_path / "made").read_bytes())
    assert Path(maker).is_relative_to(tmp_path)
    assert "opencl" in made
    for language, (binary, expected) in made.items():
        program = devgraph_device.load(binary)
        assert released_programs.results(devgraph_device, program, language) == expected


def signatures(path):
    """Each name's parameters as written, such as `x`, `*` and `deps=None`."""
    lines = (line.removesuffix(")").partition("(") for line in path.read_text().splitlines())
    return {
        name: re.findall(r"(?:\(.*?\)|[^,(])+", rest.replace(", ", ",")) for name, _, rest in lines
    }


def test_every_call_that_fitted_its_signatures_still_fits(tmp_path):
    extract(tmp_path, "tests/public_api.txt")
    today = signatures(PINNED)
    for name, old in signatures(tmp_path / "tests/public_api.txt").items():
        # A parameter may gain a default. New ones have a default, and shift no positional one.
        new = [
            each.partition("=")[0] if each.partition("=")[0] in old else each
            for each in today[name]
        ]
        assert [each for each in new if each in old] == old, name
        assert all("=" in each or each[0] == "*" for each in new if each not in old), name
        positional = next((at for at, each in enumerate(old) if each[0] == "*"), len(old))
        assert new[:positional] == old[:positional], name
