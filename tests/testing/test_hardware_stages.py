"""The runner of `make test-gpu`, on stages that fail, crash and hang."""

import os
import time
from pathlib import Path

import pytest

from tests.hardware.stages import Stage, run

ROOT = Path(__file__).resolve().parents[2]

# This stands for devgraph, with a device that a test can spoil as a kernel's fault does.
DEVGRAPH = """
from types import SimpleNamespace
spoiled = False

def device(name):
    assert not spoiled
    return SimpleNamespace(zeros=lambda n: SimpleNamespace(numpy=list))

def pytest_addoption(parser):
    parser.addoption("--devgraph-device", default=["cuda:0"])
"""
TESTS = """
import os, signal, time, devgraph, pytest
def test_fails(): assert 1 + 1 == 3
def test_spoils(): devgraph.spoiled = True; raise RuntimeError("ILLEGAL_ADDRESS")
def test_crashes(): signal.raise_signal(signal.SIGKILL)
def test_hangs(): time.sleep(60)
def test_skips(): pytest.skip("needs two cards")
def test_passes(): devgraph.device("cuda:0")
def test_passes_too(): devgraph.device("cuda:0")
"""


@pytest.fixture
def report_of(tmp_path):
    (tmp_path / "devgraph.py").write_text(DEVGRAPH)
    (tmp_path / "test_fake.py").write_text(TESTS)
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def report_of(rounds, seconds):
        passed = run(rounds, time.monotonic() + seconds, tmp_path, env, tmp_path / "report", "Fake")
        return passed, (tmp_path / "report").read_text()

    return report_of


def fake_tests(words, processes=1):
    return Stage("tests", ["-m", "pytest", "-p", "devgraph", "-k", words], processes)


def script(name, text, **settings):
    return Stage(name, ["-S", "-c", text], **settings)


def test_a_failure_a_crash_and_a_spoiled_device_hide_no_later_test(report_of):
    passed, report = report_of([(1, [fake_tests("not hangs", processes=2)])], 100)
    assert not passed
    assert "1 crashed, 2 failed, 2 passed, 1 skipped" in report
    assert "test_crashes (crashed)\nKilled" in report
    for words in ("assert 1 + 1 == 3", "RuntimeError: ILLEGAL_ADDRESS", "needs two cards (1)"):
        assert words in report


@pytest.mark.slow
def test_a_test_that_hangs_is_shown_where_it_hung_and_hides_no_later_test(report_of):
    _, report = report_of([(1, [fake_tests("hangs or passes")])], 16)
    assert "1 hung, 2 passed" in report
    assert "line 6 in test_hangs" in report


def test_a_stage_that_hangs_takes_only_its_share_and_the_report_is_there_meanwhile(report_of):
    hangs = script("hangs", "import time; time.sleep(60)")
    reads = script("reads", "print('so far:', open('report').readlines()[1])")
    passed, report = report_of([(1, [hangs]), (199, [reads])], 60)
    assert not passed
    assert (hangs.result(), reads.result()) == ("OUT OF TIME", "passed")
    assert "so far: hangs                   OUT OF TIME" in report


def test_the_run_ends_only_for_a_needed_stage_and_names_what_did_not_run(report_of):
    fails, needed = script("fails", "1 / 0"), script("needed", "1 / 0", needed=True)
    _, report = report_of([(1, [fails]), (1, [needed]), (1, [script("last", "")])], 100)
    assert (fails.result(), needed.result()) == ("FAILED", "FAILED")
    assert "ZeroDivisionError" in report
    assert report.endswith("=== Not run, or not finished\nlast: the whole stage\n")


def test_a_run_passes_if_every_stage_does_and_keeps_their_figures(report_of):
    passed, report = report_of([(1, [script("timed", "print('3.5 us')")])], 100)
    assert passed
    assert "--- timed\n3.5 us" in report
