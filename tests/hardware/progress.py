"""The pytest plugin of stages.py: it runs one part of the tests, and keeps a journal of them.

Tests that the journal shows as begun are left out, so a new process goes on where the last ended.
"""

import contextlib
import json
from pathlib import Path

import pytest

import devgraph as dg


def pytest_addoption(parser):
    parser.addoption("--progress", type=Path, help="the journal")
    parser.addoption("--part", type=int, nargs=2, help="this part's index, and the number of parts")


def pytest_configure(config):
    config.pluginmanager.register(Progress(config))


class Progress:
    def __init__(self, config):
        self.config, self.journal = config, config.getoption("progress")
        self.outcome, self.details = "passed", ""

    def note(self, test, outcome, details=""):
        with open(self.journal, "a") as file:
            print(json.dumps([test, outcome, details]), file=file)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.note(report.nodeid, report.outcome, details_of(report))

    def pytest_collection_finish(self, session):
        begun = set()
        for line in self.journal.read_text().splitlines():
            with contextlib.suppress(ValueError):
                test, outcome, _ = json.loads(line)
                if outcome != "not run":
                    begun.add(test)
        index, parts = self.config.getoption("part")
        session.items[:] = [
            item for item in session.items[index::parts] if item.nodeid not in begun
        ]
        for item in session.items:
            self.note(item.nodeid, "not run")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.outcome, self.details = "passed", ""
        self.note(item.nodeid, "started")
        result = yield
        self.note(item.nodeid, self.outcome, self.details)
        if self.outcome == "failed" and not self.devices_work():
            item.session.shouldfail = "the device needs a new process"
        return result

    def pytest_runtest_logreport(self, report):
        if not report.passed and self.outcome != "failed":
            self.outcome, self.details = report.outcome, details_of(report)

    def devices_work(self):
        """After a fault in a kernel, CUDA fails every later call of the process."""
        try:
            for name in self.config.getoption("devgraph_device"):
                dg.device(name).zeros(1).numpy()
        except Exception:
            return False
        return True


def details_of(report):
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return "\n".join([report.longreprtext, report.capstdout, report.capstderr]).strip()[-6000:]
