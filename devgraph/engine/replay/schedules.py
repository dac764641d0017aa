"""The edges that each pattern of overlap needs, remembered so that patches seldom instantiate."""

from __future__ import annotations

from devgraph.engine.ir.recording import Recording
from devgraph.engine.passes.aliasing import Pattern, aliased_cells
from devgraph.engine.passes.edges import Schedule
from devgraph.engine.passes.order import analyse

_MAX_PATTERNS = 256
_MAX_SCHEDULES = 8


class Schedules:
    """Schedules by pattern, for one version of a recording. `in_use` is the instance's own."""

    def __init__(self) -> None:
        self._known: dict[Pattern, Schedule] = {}

    def suffices(self, pattern: Pattern, in_use: Schedule) -> bool:
        """Whether the present edges are already known to order all of a pattern's conflicts."""
        known = self._known.get(pattern)
        if known is None or known is in_use:
            return known is in_use
        # Every pattern's conflicts include those of the empty one.
        return (not pattern and self._holds(in_use)) or known == in_use

    def choose(self, recording: Recording, pattern: Pattern, in_use: Schedule) -> Schedule:
        """Returns edges for the pattern of the recording's values: `in_use`, if those will do."""
        known = self._known
        if pattern in known:
            enough = self.suffices(pattern, in_use)
            return in_use if enough else self._merge(known[pattern], in_use)
        schedule = analyse(recording, recording.block, aliased_cells(pattern))
        distinct = {id(each): each for each in known.values()}
        for earlier in (in_use, *distinct.values()):
            if earlier == schedule:
                schedule = earlier
                break
        if len(known) >= _MAX_PATTERNS or len(distinct) >= _MAX_SCHEDULES:
            known.clear()
        known[pattern] = schedule
        return schedule

    def _holds(self, schedule: Schedule) -> bool:
        return any(each is schedule for each in self._known.values())

    def _merge(self, other: Schedule, in_use: Schedule) -> Schedule:
        """Returns edges for both, so that taking turns between two patterns instantiates once."""
        if not self._holds(in_use):
            return other
        both = in_use.merged(other)
        if both == in_use:
            both = in_use
        for pattern, each in self._known.items():
            if each is in_use or each is other:
                self._known[pattern] = both
        return both
