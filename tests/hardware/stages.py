"""Runs stages of checks within one deadline, whatever they do, and keeps a report of them.

Stages come in rounds. The stages of a round run side by side, and the rounds one after another.
A round may take its share of the time that is left, so what it does not use goes to later rounds.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

# The outcomes of a test that say nothing against it. progress.py writes them, and "failed".
FINE = ("passed", "skipped")
UNFINISHED = ("not run", "started")
# The lines of a crash's traceback that would push its innermost frames out of the report.
NOISE = re.compile(r'(?m)^(  File ".*/(_pytest|pluggy)/|Extension modules: ).*\n?')


@dataclass
class Stage:
    """A command, given as the arguments of Python.

    Attributes:
        processes: How many processes share the tests, if the command is `-m pytest ...`.
        needed: Whether the run ends if this stage fails.
    """

    name: str
    command: list[str]
    processes: int = 1
    needed: bool = False
    workers: list["Worker"] = field(default_factory=list, init=False)

    @property
    def is_pytest(self):
        return self.command[:2] == ["-m", "pytest"]

    def tests(self):
        return {test: entry for worker in self.workers for test, entry in worker.tests().items()}

    def result(self):
        if not self.workers:
            return "not run"
        if any(worker.child for worker in self.workers):
            return "running"
        outcomes = {outcome for outcome, _ in self.tests().values()}
        if outcomes - {*FINE, *UNFINISHED, "out of time"}:
            return "FAILED"
        return "OUT OF TIME" if outcomes - {*FINE} else "passed"


class Worker:
    """One part of a stage. Its process is started again if it ends with tests still to run.

    Its journal has a line of JSON for each event: a test, its outcome, and the details.
    """

    def __init__(self, stage, part, folder, env):
        self.stage, self.folder, self.env = stage, folder, env
        self.name = f"process {part + 1} of {stage.processes}"
        self.journal = folder / f"{stage.name} {part}.journal"
        self.log = self.journal.with_suffix(".log")
        self.journal.touch()
        self.command = [sys.executable, "-u", "-X", "faulthandler", *stage.command]
        if stage.is_pytest:
            self.command += ["-p", "tests.hardware.progress", f"--progress={self.journal}"]
            self.command += ["--part", str(part), str(stage.processes)]
        self.began = self.ended = time.monotonic()
        self._start()

    def tests(self):
        """The latest outcome and details of each test. A kill can leave half a line."""
        tests = {}
        for line in self.journal.read_text().splitlines():
            with contextlib.suppress(ValueError):
                test, *entry = json.loads(line)
                tests[test] = entry
        return tests

    def output(self, start=0):
        return self.log.read_bytes()[start:].decode(errors="replace").strip()

    def note(self, test, outcome, ending):
        details = f"{ending}.\n{NOISE.sub('', self.output(self._log_start))[-6000:]}"
        with open(self.journal, "a") as file:
            print("", json.dumps([test, outcome, details]), sep="\n", file=file)

    def watch(self, patience, deadline):
        """Deals with a process that has ended, is late, or has spent too long on one test."""
        self.ended = time.monotonic()
        if (size := self.journal.stat().st_size) != self._journal_size:
            self._journal_size, self._last_news = size, self.ended
        if (status := self.child.poll()) is not None:
            outcome = "crashed" if status < 0 or self.stage.is_pytest else "failed"
            ending = signal.strsignal(-status) if status < 0 else f"Exit status {status}"
        elif self.ended > deadline:
            outcome, ending = "out of time", "Stopped"
        elif size > self._journal_start and self.ended - self._last_news > patience:
            outcome, ending = "hung", f"Stopped after {patience:.0f} s"
        else:
            return
        self.stop()
        tests = self.tests()
        culprit = next((test for test in tests if tests[test][0] == "started"), None)
        # pytest's status is 1 if a test has failed, and 5 if this part has no tests.
        explained = status == 1 and any(entry[0] == "failed" for entry in tests.values())
        if culprit or not (status == 0 or explained or (status == 5 and self.stage.is_pytest)):
            self.note(culprit or self.name, outcome, ending)
        waiting = sum(entry[0] == "not run" for entry in tests.values())
        # A process that got through no test would fare no better a second time.
        progress = waiting < len(tests) and waiting != self._waiting
        if waiting and progress and time.monotonic() < deadline:
            self._start(waiting)

    def stop(self):
        """Ends the process and its children. One that is stuck in the driver is left behind."""
        # On SIGABRT, Python prints where each thread is.
        for number in (signal.SIGABRT, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.child.pid, number)
                self.child.wait(0.2)
        self.child = None

    def _start(self, waiting=None):
        self._waiting = waiting
        self._journal_start = self._journal_size = self.journal.stat().st_size
        with open(self.log, "ab") as log:
            self._log_start = log.tell()
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.child = subprocess.Popen(
                self.command, cwd=self.folder, env=self.env, process_group=0, **streams
            )


def table(stages):
    lines = []
    for stage in stages:
        seconds = max((worker.ended - worker.began for worker in stage.workers), default=0)
        counts = Counter(outcome for outcome, _ in stage.tests().values() if stage.is_pytest)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        lines.append(f"{stage.name:24}{stage.result():12}{seconds:4.0f} s  {tally}".rstrip())
    return "\n".join(lines)


def write_report(path, title, stages):
    printed, failures, skips, unfinished = [], [], Counter(), []
    for stage in stages:
        if not stage.is_pytest or "-s" in stage.command:
            outputs = filter(None, (worker.output() for worker in stage.workers))
            printed += [f"--- {stage.name}\n{output}\n" for output in outputs]
        if not stage.workers:
            unfinished.append(f"{stage.name}: the whole stage")
        for test, (outcome, details) in stage.tests().items():
            if outcome == "skipped":
                skips[f"{stage.name}: {details}"] += 1
            elif outcome in UNFINISHED:
                unfinished.append(f"{stage.name}: {test} ({outcome})")
            elif outcome != "passed":
                failures.append(f"--- {stage.name}: {test} ({outcome})\n{details}\n")
    sections = {
        title: [table(stages)],
        "The machine, the driver's answers and the figures": printed,
        "Failures": failures,
        "Skipped": [f"{reason} ({count})" for reason, count in skips.items()],
        "Not run, or not finished": unfinished,
    }
    text = "\n\n".join("\n".join([f"=== {name}", *body]) for name, body in sections.items() if body)
    # The report is replaced in one step, so a kill leaves a whole one.
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text + "\n")
    draft.replace(path)


def run(rounds, deadline, folder, env, report, title):
    """Runs `rounds`, which are pairs of a share and a list of stages. Returns whether all passed.

    `deadline` is a time of `time.monotonic`. One test may take half of its round's time.
    """
    stages = [stage for _, together in rounds for stage in together]
    for index, (share, together) in enumerate(rounds):
        now = due = time.monotonic()
        if now >= deadline:
            break
        seconds = (deadline - now) * share / sum(share for share, _ in rounds[index:])
        workers = []
        try:
            for stage in together:
                for part in range(stage.processes):
                    workers.append(Worker(stage, part, folder, env))
                    stage.workers.append(workers[-1])
            while running := [worker for worker in workers if worker.child]:
                if time.monotonic() >= due:
                    write_report(report, title, stages)
                    due = time.monotonic() + 2
                time.sleep(0.02)
                for worker in running:
                    worker.watch(seconds / 2, now + seconds)
        finally:
            for worker in workers:
                if worker.child:
                    worker.stop()
                    worker.note(worker.name, "interrupted", "Stopped")
            write_report(report, title, stages)
        print(table(together), flush=True)
        if lacking := [stage for stage in together if stage.needed and stage.result() == "FAILED"]:
            print(lacking[0].workers[0].output())
            break
    return all(stage.result() == "passed" for stage in stages)
