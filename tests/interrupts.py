"""Interrupts an action at each place in devgraph's source that it reaches, one place a run.

    for interrupt in interrupts():
        graph = build()
        interrupt(lambda: graph.replay(a=2))
        assert_usable_from_another_thread(dev)

CPython 3.11 to 3.14 runs a signal's handler as a Python function starts, as a loop goes round, and
as a call to native code returns. So the places are the return of each built-in function and the
start of each line. Lines stand for the other real places, and are stricter than those: they also
come between two plain assignments, where a later edit or interpreter could put a real one.

The lines by which a clean-up is armed or reached are left out, because no real interrupt comes
there, and no code could survive one. They are `with` (to which a tracer returns between the end of
the body and `__exit__`), `try`, `except`, the first statement of a `finally`, and lines that
compile to no work. The functions that such a line calls are still interrupted, so an `__exit__`
written in Python gets no mercy. Python 3.14 can interrupt the return of a built-in
`__enter__`, and earlier versions cannot: so that is a place only when running on 3.14 or later.

What a dropped object defers to the next signal check runs inside the tracer, and is not reached.
To interrupt a release, close the object or synchronise.
"""

import ast
import contextlib
import dis
import functools
import linecache
import sys
import threading
from collections import Counter
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent
_SOURCES = (f"{_ROOT / 'devgraph'}/", f"{_ROOT / 'backends'}/", contextlib.__file__)
_NOP = dis.opmap["NOP"]


def interrupts(repeats=2, within=("",)):
    """Yields a function that runs an action and interrupts it at a new place, until none is left.

    That function returns whether it interrupted, and fails if the interrupt did not come out of the
    action. A line is a new place for each chain of calls that leads to it, and for the first
    `repeats` times that one run reaches it so. `within` keeps to files with one of these strings in
    their path. A failing test's output names the last place. Generated code has no source to read,
    so no `with` or `finally` in it is spared unless it is registered with `linecache`.
    """
    tried = set()
    while True:
        run = _Run(tried, repeats, within)
        try:
            yield run
        except GeneratorExit:
            print(f"The last interrupt was at {run.place}")
            raise
        if run.place is None:
            assert tried, "the action ran none of devgraph's source"
            return


def assert_usable_from_another_thread(dev):
    """Fails if this thread has kept a lock that work on `dev` needs."""
    results = []
    other = threading.Thread(target=lambda: results.append(dev.zeros(1).numpy()), daemon=True)
    other.start()
    other.join(20)
    assert results == [0], f"another thread cannot use {dev.name}"


class _Run:
    """One run of an action. `place` is where it was interrupted, if it was."""

    def __init__(self, tried, repeats, within):
        self.place = None
        self._tried, self._repeats, self._within = tried, repeats, within
        self._visits = Counter()
        self._chains = {}  # For each watched frame's id, a hash of the calls that led to it.

    def __call__(self, action):
        self._hooks = sys.gettrace(), sys.getprofile()
        try:
            try:
                sys.setprofile(self._on_native_call)
                sys.settrace(self._on_call)
                action()
            finally:
                self._unhook()
        except KeyboardInterrupt:
            if self.place is None:
                raise
            return True
        assert self.place is None, f"the interrupt at {self.place} was swallowed"
        return False

    def _unhook(self):
        trace, profile = self._hooks
        sys.settrace(trace)
        sys.setprofile(profile)

    def _on_call(self, frame, event, arg):
        file, caller = frame.f_code.co_filename, frame.f_back
        if not _is_watched(file, self._within):
            self._chains.pop(id(frame), None)
            return None
        chain = self._chains.get(id(caller)), caller.f_lasti, file, frame.f_code.co_firstlineno
        self._chains[id(frame)] = hash(chain)
        return self._on_line

    def _on_line(self, frame, event, arg):
        code = frame.f_code
        spared = event != "line" or frame.f_lineno in _spared_lines(code.co_filename)
        if not spared and code.co_code[frame.f_lasti] != _NOP:
            self._reach(frame, "")
        return self._on_line

    def _on_native_call(self, frame, event, function):
        if event != "c_return" or id(frame) not in self._chains:
            return
        if function.__name__ != "__enter__" or sys.version_info >= (3, 14):
            self._reach(frame, f", after {function.__name__}()")

    def _reach(self, frame, detail):
        spot = self._chains[id(frame)], frame.f_lasti, detail
        self._visits[spot] = visit = self._visits[spot] + 1
        if visit <= self._repeats and (spot, visit) not in self._tried:
            self._tried.add((spot, visit))
            self.place = f"{frame.f_code.co_filename}:{frame.f_lineno}{detail}"
            self._unhook()
            raise KeyboardInterrupt


@functools.cache
def _is_watched(file, within):
    generated = file.startswith("<") and not file.startswith("<frozen")
    return (generated or file.startswith(_SOURCES)) and any(part in file for part in within)


@functools.cache
def _spared_lines(file):
    lines = set()
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.With):
            lines.update(range(node.lineno, node.body[0].lineno))
        elif isinstance(node, ast.Try):
            lines.update(part.lineno for part in (node, *node.handlers))
            first = node.finalbody[:1]
            while first:
                lines.add(first[0].lineno)
                first = first[0].body[:1] if isinstance(first[0], ast.Try) else None
    return lines
