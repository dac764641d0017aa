"""Running the conformance suite apart from any project's pytest settings, and summing it up."""

from __future__ import annotations

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from unittest import mock

import pytest

SUITE = Path(__file__).with_name("conformance")


class Tally:
    """One device's tests, by outcome."""

    def __init__(self) -> None:
        self.passed: set[str] = set()
        self.failed: set[str] = set()
        self.skipped: Counter[str] = Counter()

    def add(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed.add(report.nodeid)
            self.passed.discard(report.nodeid)
        elif report.skipped and isinstance(report.longrepr, tuple):
            self.skipped[report.longrepr[2].removeprefix("Skipped: ")] += 1
        elif report.when == "call":
            self.passed.add(report.nodeid)

    def lines(self, device: str) -> Iterator[str]:
        yield (
            f"{device}: {len(self.passed)} passed, {len(self.failed)} failed, "
            f"{self.skipped.total()} skipped"
        )
        for test in sorted(self.failed):
            yield f"  failed: {test}"
        for reason, count in sorted(self.skipped.items()):
            yield f"  {count} skipped: {reason}"


class Summary:
    """A pytest plugin that keeps a `Tally` for each device."""

    def __init__(self) -> None:
        self.devices: defaultdict[str, Tally] = defaultdict(Tally)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Function
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.devices[str(item.callspec.params["devgraph_device"])].add(report)
        return report


def run_suite(name: str, options: Sequence[str] = ()) -> int:
    """Runs the suite on a device or a backend, prints the outcome, and returns pytest's status."""
    summary = Summary()
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "pytest.ini")
        settings.write_text(
            "[pytest]\n"
            "filterwarnings =\n"
            "    error::devgraph.backend.CleanupWarning\n"
            "    error::pytest.PytestUnraisableExceptionWarning\n"
        )
        environment = {
            "PYTEST_ADDOPTS": "",
            "PYTEST_PLUGINS": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "HYPOTHESIS_STORAGE_DIRECTORY": folder,
        }
        arguments = [
            *(str(SUITE), f"--rootdir={SUITE}", f"--confcutdir={SUITE}", "-c", str(settings)),
            *("-p", "devgraph.testing.plugin", "-p", "no:cacheprovider", "--import-mode=importlib"),
            *("-q", "-rN", "--tb=short", f"--devgraph-device={name}", *options),
        ]
        with mock.patch.dict(os.environ, environment):
            status = pytest.main(arguments, plugins=[summary])
    for device, tally in summary.devices.items():
        print("", *tally.lines(device), sep="\n")
    return int(status)
