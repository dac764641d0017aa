"""Picks the fastest submitter by timing a graph's own first replays."""

from __future__ import annotations

from collections import deque
from statistics import median
from typing import NamedTuple

from devgraph_opencl.run.events import Marker

_WARM_UP = 2  # A driver may compile a kernel at its first launch.
_ROUNDS = 5
_MARGIN = 0.9


class _Timing(NamedTuple):
    submitter: str
    start: Marker
    end: Marker


class Trial:
    """Lets the submitters take turns. The first stays unless another clearly beats it."""

    def __init__(self, names: list[str]) -> None:
        self._seconds: dict[str, list[float]] = {name: [] for name in names}
        self._turns = deque(names[:1] * _WARM_UP + names * _ROUNDS)
        self._pending: deque[_Timing] = deque()
        self._default = names[0]

    def next_turn(self) -> str | None:
        """Returns the submitter to time now, if any is left."""
        return self._turns.popleft() if self._turns else None

    def record(self, name: str, start: Marker, end: Marker) -> None:
        self._pending.append(_Timing(name, start, end))

    def withdraw(self, name: str) -> None:
        self._seconds.pop(name, None)
        self._turns = deque(turn for turn in self._turns if turn != name)

    def winner(self) -> str | None:
        """Returns None until all turns have finished. It never waits."""
        if self._turns or (self._pending and self._pending[-1].end.state() > 0):
            return None
        for name, start, end in self._pending:
            succeeded = name in self._seconds and start.state() == end.state() == 0
            if succeeded and (seconds := end.seconds_since(start)) is not None:
                self._seconds[name].append(seconds)
        self._pending.clear()
        return fastest(self._seconds, self._default)


def fastest(seconds: dict[str, list[float]], default: str) -> str:
    """A rival must win in its median and in its best time, which a busy machine rarely fakes."""
    recent = {name: times[-_ROUNDS:] for name, times in seconds.items() if times}
    rivals = [
        name
        for name, times in recent.items()
        if default in recent
        and all(score(times) < _MARGIN * score(recent[default]) for score in (median, min))
    ]
    return min(rivals, key=lambda name: median(recent[name]), default=default)
