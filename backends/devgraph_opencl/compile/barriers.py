"""Finds the functions that reach a barrier, and the loops and branches that hold one."""

from __future__ import annotations

from bisect import bisect_left

from devgraph_opencl.compile.declarations import Scanner

_BUILT_INS = frozenset(["barrier", "work_group_barrier", "sub_group_barrier", "wait_group_events"])
_CONTROL = ("if", "for", "while", "switch", "do")


class Barriers:
    """Reads a preprocessed program.

    Attributes:
        names: The barrier functions, and the program's own functions that lead to one.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._texts = scanner.texts
        functions = () if _BUILT_INS.isdisjoint(self._texts) else scanner.functions()
        self._bodies = {self._texts[name]: body for name, body in functions}
        uses = {
            name: set(self._texts[body.start : body.stop]) for name, body in self._bodies.items()
        }
        self.names = set(_BUILT_INS)
        while callers := {name for name, used in uses.items() if used & self.names} - self.names:
            self.names |= callers

    def joins(self) -> set[int]:
        """Returns the last token of each loop or branch with a barrier, if a statement may follow.

        One that no statement may follow is the bare body of another, which has that barrier too.
        """
        texts, found = self._texts, set()
        for body in self._bodies.values():
            barriers = [at for at in body if texts[at] in self.names]
            ends = self._control_ends(body) if barriers else {}
            bare = {self._end(at + 1, body.stop, ends) for at in ends if texts[at] == "do"}
            for start, end in ends.items():
                followed = end >= body.stop or end in bare or texts[end + 1] == "else"
                if not followed and bisect_left(barriers, start) < bisect_left(barriers, end):
                    found.add(end)
        return found

    def _bracketed(self, opener: int) -> range:
        return range(opener, self._scanner.closer.get(opener, opener))

    def _control_ends(self, body: range) -> dict[int, int]:
        """Maps each control statement's keyword to its last token, working from the inside out."""
        texts = self._texts
        ends: dict[int, int] = {}
        for at in reversed([at for at in body if texts[at] in _CONTROL]):
            if texts[at] == "do":
                end = self._end(self._end(at + 1, body.stop, ends) + 1, body.stop, ends)
            else:
                end = self._end(self._bracketed(at + 1).stop + 1, body.stop, ends)
                if texts[at] == "if" and texts[end + 1] == "else":
                    end = self._end(end + 2, body.stop, ends)
            ends[at] = end
        return ends

    def _end(self, start: int, stop: int, ends: dict[int, int]) -> int:
        """Returns the last token of a statement, which may begin with pragmas and labels."""
        for at in self._scanner.outer(start, stop):
            if at in ends:
                return ends[at]
            if self._texts[at] in (";", "{"):
                return self._scanner.closer.get(at, at)
        return stop
