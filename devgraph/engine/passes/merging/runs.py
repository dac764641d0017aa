"""Chooses the runs among a block's lowered nodes.

A run is consecutive nodes, and runs them in order. So it needs no proof if one work-group runs it
all, or if each group runs a *strand*: nodes that no edge joins to the run's others. That suits
small launches. Larger ones need the proof in `tiles.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from devgraph.backend import Node
from devgraph.compiler.ir.types import Refusal
from devgraph.engine.passes.merging.arguments import Argument
from devgraph.engine.passes.merging.steps import Context, Step
from devgraph.engine.passes.merging.tiles import Tiling, Windows
from devgraph.runtime.merge_rules import Options
from devgraph.runtime.merging import Form

# These bound how long a kernel runs, and how long it takes to compile.
_MAX_STEPS, _MAX_NS = 4096, 100_000_000
MAX_PIECES = 32
# A device with a watchdog is taken to run this many tiles side by side.
_TILES_AT_ONCE = 100
_LEAST_SPREAD = 4
_MAX_STRANDS = 1024
# A launch that one group takes at one go loses nothing, unless it is known to be this much longer.
_LONG = 64
_NOT_SMALL = "it is not small, and the nodes before it do not keep to their tiles"

Item = Step | str | None
"""A node's step, or why it has none. It is None for a node with no work."""


@dataclass(slots=True)
class Run:
    """The nodes from `start` up to `stop`.

    Attributes:
        steps: By their nodes' indices.
        arguments: Those of its kernel, with their present values.
        why_ended: Why the node at `stop` is not in it.
    """

    start: int
    stop: int
    tiling: Tiling | None = None
    steps: dict[int, Step] = field(default_factory=dict)
    arguments: dict[Argument, int] = field(default_factory=dict)
    options: Options | None = None
    why_ended: str = ""


class Chooser:
    def __init__(self, context: Context, most_arguments: int) -> None:
        self._context, self._form, self._most = context, context.form, most_arguments
        self._windows: Windows = {}

    def runs(self, nodes: Sequence[Node], items: Sequence[Item]) -> Iterator[Run]:
        """Yields, in order, a run for each stretch of steps. Some have only one, or none."""
        start = 0
        for stop in (*self._spreads(nodes, items), len(nodes)):
            while start < stop:
                if type(items[start]) is Step:
                    yield (run := self.longest(items, start, stop))
                    start = run.stop
                else:
                    start += 1

    def whole(self, items: Sequence[Item], start: int, stop: int) -> Run:
        """Returns the longest run from `start` that has no tiles."""
        return self._extend(Run(start, start), items, stop, self._check_small)

    def longest(self, items: Sequence[Item], start: int, stop: int) -> Run:
        """Returns the longer of the runs from `start` with tiles and without."""
        whole = self.whole(items, start, stop)
        sizes = (math.prod(step.shape.size) for step in whole.steps.values())
        if whole.steps and whole.why_ended != _NOT_SMALL and max(sizes) <= self._form.tile:
            return whole
        tiling = Tiling(self._context, self._windows)

        def add_tiles(step: Step) -> None:
            self._check_tiles(step)
            tiling.add(step)

        tiled = self._extend(Run(start, start, tiling), items, stop, add_tiles)
        if tiled.stop != whole.stop:
            longer = max(whole, tiled, key=lambda run: run.stop)
        else:
            longer = tiled if tile_count(tiled) > 1 else whole
            longer.why_ended = tiled.why_ended
        longer.stop = max(longer.stop, start + 1)
        return longer

    def repeats(self, run: Run) -> bool:
        """Whether the tiles of a run also depend only on themselves from one pass to the next."""
        assert run.tiling
        cuts = run.tiling.cuts[:]
        try:
            for step in run.steps.values():
                run.tiling.add(step)
            return run.tiling.cuts == cuts * 2
        except Refusal:
            return False
        finally:
            run.tiling.cuts = cuts

    def _extend(
        self, run: Run, items: Sequence[Item], stop: int, admit: Callable[[Step], None]
    ) -> Run:
        pieces, counts = set(), {"buf": 0, "val": 0}
        ns_left: float = _MAX_NS * (_TILES_AT_ONCE if run.tiling else 1)
        run.why_ended = "independent nodes run side by side in a dispatch of their own"
        for index in range(run.start, stop):
            step = items[index]
            if step is None:
                continue
            try:
                if isinstance(step, str):
                    raise Refusal(step)
                piece = step.shape.piece
                if len({piece.options, run.options} - {None}) > 1:
                    raise Refusal("its floating-point options differ from those of the run")
                pieces.add(piece)
                for argument in step.arguments.keys() - run.arguments.keys():
                    counts[argument.field] += 1
                if max(counts.values()) > self._most:
                    raise Refusal("a merged kernel would need too many buffers or parameters")
                ns = step.cost.most_ns
                ns_left -= ns if ns < math.inf else _LONG * self._form.small_ns
                is_long = run.steps and (ns_left < 0 or len(run.steps) == _MAX_STEPS)
                if is_long or len(pieces) > MAX_PIECES:
                    raise Refusal("the run before it is full")
                admit(step)
            except Refusal as refusal:
                run.why_ended = str(refusal)
                break
            run.steps[index], run.stop, run.options = step, index + 1, piece.options or run.options
            run.arguments |= step.arguments
        return run

    def is_small(self, step: Step) -> bool:
        form, ns = self._form, step.cost.ns
        at_one_go = math.prod(step.shape.size) <= form.width
        return ns <= form.small_ns or (at_one_go and not _LONG * form.small_ns < ns < math.inf)

    def _check_small(self, step: Step) -> None:
        if not self.is_small(step):
            raise Refusal(_NOT_SMALL)

    def _check_tiles(self, step: Step) -> None:
        form, work = self._form, step.cost.work
        if self.is_small(step):
            return
        if work == math.inf:
            raise Refusal("its arguments do not tell how long its loops run")
        if work > form.tile_work or math.prod(step.shape.size) > form.tile_items:
            raise Refusal("it does too much work to gain")

    def _spreads(self, nodes: Sequence[Node], items: Sequence[Item]) -> Iterator[int]:
        """Yields both ends of each stretch of small nodes that is worth running side by side."""
        start, ns = 0, 0.0
        for index, step in enumerate((*items, None)):
            small = isinstance(step, Step) and self.is_small(step)
            if not small or max(nodes[index].deps, default=-1) >= start:
                if index - start >= _LEAST_SPREAD and ns >= self._form.spread_ns:
                    yield from (start, index)
                start, ns = index + (not small), 0.0
            if small and isinstance(step, Step):
                ns += step.cost.ns


def tile_count(run: Run) -> int:
    if not run.tiling:
        return 1
    pairs = zip(run.steps.values(), run.tiling.cuts, strict=True)
    return max([1, *(-(-step.shape.size[axis] // thick) for step, (axis, thick) in pairs)])


def strands(run: Run, nodes: Sequence[Node], form: Form) -> list[list[int]]:
    """Returns the indices of the steps in each strand."""
    ns = sum(step.cost.ns for step in run.steps.values())
    if run.tiling or ns < form.spread_ns:
        return [list(run.steps)]
    leaders = {index: index for index in range(run.start, run.stop)}

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = index = leaders[leaders[index]]
        return index

    for index in leaders:
        for dep in nodes[index].deps:
            if dep >= run.start:
                leaders[leader(index)] = leader(dep)
    numbers: dict[int, int] = {}
    parts = {index: numbers.setdefault(leader(index), len(numbers)) for index in run.steps}
    # A CPU runs its groups in turn, so each should have enough work to be worth starting.
    count = int(min(_MAX_STRANDS, 2 * ns / form.spread_ns if form.width == 1 else math.inf))
    found: dict[int, list[int]] = {}
    for index, part in parts.items():
        found.setdefault(part * count // len(numbers), []).append(index)
    return list(found.values())
