"""Chooses the runs in nested lists of lowered nodes, and the loops that become one kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from devgraph.backend import NO_LIMIT, Empty, Loop, Node, Site, all_nodes, bodies_of
from devgraph.compiler.ir.types import Refusal
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.ops.kernel import KernelOp
from devgraph.engine.ir.views import span_of
from devgraph.engine.passes.history import Fate
from devgraph.engine.passes.merging.runs import Chooser, Item, Run
from devgraph.engine.passes.merging.steps import Context, StepMaker

# A batch of a loop's passes takes about this long, so that Ctrl-C works and no watchdog fires.
_BATCH_NS = 5_000_000
_MAX_DIVISOR = 4096


class Passes(NamedTuple):
    """How the kernel for a loop's body makes its passes, at most `batch` in one launch.

    Attributes:
        repeated_by: What launches it again. With "nothing", one batch is all that the loop makes.
        can_change: Whether the loop's limit can be patched.
    """

    batch: int
    repeated_by: Literal["nothing", "backend", "engine"]
    can_change: bool


@dataclass(slots=True)
class Body:
    """A list of nodes, of which the first has the number `first`, and what is chosen for it.

    Attributes:
        inner: The bodies of its nodes, by their indices.
        passes: If it is a loop's, and has one run whose kernel also makes the passes.
    """

    nodes: Sequence[Node]
    first: int
    items: list[Item]
    runs: list[Run] = field(default_factory=list)
    inner: dict[int, list[Body]] = field(default_factory=dict)
    passes: Passes | None = None

    def wanted(self) -> list[Run]:
        """Returns the runs that are worth a merged kernel."""
        return [run for run in self.runs if len(run.steps) > 1 or self.passes]

    def walk(self) -> Iterator[Body]:
        yield self
        for bodies in self.inner.values():
            for body in bodies:
                yield from body.walk()

    def fates(self, refusal: Callable[[Run], str | None]) -> Iterator[Fate]:
        """Yields each node's. `refusal` says why a wanted run did not get its kernel."""
        why, wanted = "no node with work comes before it", {run.start for run in self.wanted()}
        runs = {run.start: run for run in self.runs}
        index = 0
        while index < len(self.items):
            run, item = runs.get(index), self.items[index]
            own = item if isinstance(item, str) else None
            if run and not run.steps:
                own = run.why_ended
            elif run and index in wanted:
                own = refusal(run)
            count = run.stop - index if run else 1
            if index in wanted and not own:
                yield Fate(self.first + index, why)
                yield from [Fate(self.first + index, None)] * (count - 1)
            else:
                yield from [Fate(None, own or (why if item else "it has no work"))] * count
            if own:
                why = f"the node before it stays as it is: {own}"
            elif run:
                why = run.why_ended
            index += count


class Survey:
    """`ops` has the op and its recorded number, for the number of each lowered node."""

    def __init__(
        self, context: Context, ops: Mapping[int, tuple[AnyOp, int]], most_arguments: int
    ) -> None:
        self._context, self._ops = context, ops
        self._chooser = Chooser(context, most_arguments)
        self._edited = {site.node for site in context.history.edited}
        self._items: dict[Hashable, Item] = {}

    def body(self, nodes: Sequence[Node], first: int, loop: tuple[Loop, int] | None) -> Body:
        """`loop` is the one that runs these nodes, with its number."""
        body = Body(nodes, first, [self._item(node, first + at) for at, node in enumerate(nodes)])
        number = first + len(nodes)
        for index, node in enumerate(nodes):
            for inner in bodies_of(node):
                owner = (node, first + index) if isinstance(node, Loop) else None
                body.inner.setdefault(index, []).append(self.body(inner, number, owner))
                number += len(all_nodes(inner))
        run = loop and self._only_run(body, has_flag=bool(loop[0].bufs))
        body.passes = self._passes(run, *loop) if loop and run else None
        body.runs = [run] if run and body.passes else list(self._chooser.runs(nodes, body.items))
        return body

    def _item(self, node: Node, place: int) -> Item:
        if type(node) is Empty:
            return None
        if bodies_of(node):
            return "it is a loop or a branch, and only what is inside one is merged"
        op, number = self._ops[place]
        if not op.is_dispatch:
            return "it is not a kernel, a fill or a copy"
        # A node with an edited site has arguments of its own.
        key = number if number in self._edited else _likeness(op)
        if (item := self._items.get(key)) is None:
            try:
                item = StepMaker(self._context, op, number).step(node)
            except Refusal as refusal:
                item = str(refusal)
            self._items[key] = item
        return item

    def _only_run(self, body: Body, has_flag: bool) -> Run | None:
        """Returns a run of all the work in a loop's body, if it can follow itself."""
        used = [at for at, item in enumerate(body.items) if item is not None]
        if not used:
            return None
        run = self._chooser.longest(body.items, used[0], len(body.items))
        # Only a group that is alone can read a flag between passes.
        if run.tiling and (has_flag or not self._chooser.repeats(run)):
            run = self._chooser.whole(body.items, used[0], len(body.items))
        return run if len(run.steps) == len(used) else None

    def _passes(self, run: Run, loop: Loop, place: int) -> Passes | None:
        context, (op, number), (limit,) = self._context, self._ops[place], loop.vals
        batch = int(_BATCH_NS / sum(step.cost.most_ns for step in run.steps.values()))
        source = context.source(Site(number, "val", 0), op.packed[0])
        if source is not None:
            limit = context.largest(source, limit) if context.has_loops else NO_LIMIT
        if batch < 2:
            return None
        if limit <= batch:
            return Passes(batch, "nothing", source is not None)
        if not context.has_loops:
            return Passes(batch, "engine", source is not None)
        # A backend's own loop can only make whole batches.
        if limit < NO_LIMIT or not loop.bufs:
            batch = next(n for n in range(min(batch, _MAX_DIVISOR), 0, -1) if limit % n == 0)
        return Passes(batch, "backend", False) if batch > 1 and source is None else None


def _likeness(op: AnyOp) -> Hashable:
    """Returns what two kernels, fills or copies have in common only if their steps are equal."""
    work = (op.launched, op.options, op.dims) if isinstance(op, KernelOp) else (type(op),)
    return *work, *op.packed, *(None if each is None else span_of(each) for each in op.bufs)
