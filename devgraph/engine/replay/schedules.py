"""The edges that each pattern of overlap needs, remembered so that patches seldom instantiate."""

from __future__ import annotations

from devgraph.engine.ir.recording import Recording
from devgraph.engine.passes.aliasing import Pattern, aliased_cells
from devgraph.engine.passes.edges import Schedule
from devgraph.engine.passes.order import analyse

_MAX_PATTERNS = 256
_MAX_SCHEDULES = 8


class Schedules:
    """Schedules by pattern, for one version of a recording. `present` is the one in use."""

    def __init__(self) -> None:
        self._known: dict[Pattern, Schedule] = {}

    def suffices(self, pattern: Pattern, present: Schedule) -> bool:
        """Whether the present edges are already known to order all of a pattern's conflicts."""
        known = self._known.get(pattern)
        if known is None or known is present:
            return known is present
        # Every pattern's conflicts include those of the empty one.
        return (not pattern and self._holds(present)) or known == present

    def choose(self, recording: Recording, pattern: Pattern, present: Schedule) -> Schedule:
        """Returns edges for the pattern of the recording's values: `present`, if those will do."""
        known = self._known
        if pattern in known:
            enough = self.suffices(pattern, present)
            return present if enough else self._merge(known[pattern], present)
        schedule = analyse(recording, recording.block, aliased_cells(pattern))
        distinct = {id(each): each for each in known.values()}
        for earlier in (present, *distinct.values()):
            if earlier == schedule:
                schedule = earlier
                break
        if len(known) >= _MAX_PATTERNS or len(distinct) >= _MAX_SCHEDULES:
            known.clear()
        known[pattern] = schedule
        return schedule

    def _holds(self, schedule: Schedule) -> bool:
        return any(each is schedule for each in self._known.values())

    def _merge(self, other: Schedule, present: Schedule) -> Schedule:
        """Returns edges for both, so that taking turns between two patterns instantiates once."""
        if not self._holds(present):
            return other
        both = present.merged(other)
        if both == present:
            both = present
        for pattern, each in self._known.items():
            if each is present or each is other:
                self._known[pattern] = both
        return both
