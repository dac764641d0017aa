"""Puts merged kernels in the place of runs, and maps the old nodes' sites to the new ones'."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from devgraph import backend
from devgraph.backend import Empty, Loop, Node, Site, all_nodes, bodies_of
from devgraph.compiler.ir.types import Refusal
from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.batched import Batched, pack_word
from devgraph.engine.ir.recording import Recording
from devgraph.engine.passes.history import Fate, History
from devgraph.engine.passes.lowering import SiteMap
from devgraph.engine.passes.merging.arguments import Encoder
from devgraph.engine.passes.merging.runs import Chooser, Item, Run, strands, tile_count
from devgraph.engine.passes.merging.steps import Context, StepMaker
from devgraph.engine.passes.merging.tables import Kernels, argument_numbers, write_table
from devgraph.runtime.memory import allocate
from devgraph.runtime.merging import form_for, most_arguments

# A batch of a loop's passes takes about this long, so that Ctrl-C works and no watchdog fires.
_BATCH_NS = 5_000_000
_CONTROL = "it is a loop or a branch, and only what is inside one is merged"


class Route(NamedTuple):
    """Result number `part` of `encoder` goes to `target`. With none, the value itself does."""

    target: Site
    encoder: Encoder | None = None
    part: int = 0


@dataclass(slots=True)
class Plan:
    """Merged nodes. "Old" numbers and sites are those of the lowered nodes that they came from.

    Attributes:
        kept: The new number of each old node that is as it was.
        routes: For the other old sites that can be patched in place.
        fates: By the ops' recorded numbers.
        saved: How many fewer dispatches there are.
        apart: The cells of the parameters that must not come into conflict with other memory.
        device_only: The cells of the parameters that must not be bound to pinned memory.
        needed: What must stay alive while a backend holds the nodes.
    """

    nodes: list[Node] = field(default_factory=list)
    kept: dict[int, int] = field(default_factory=dict)
    routes: dict[Site, list[Route]] = field(default_factory=dict)
    fates: list[Fate] = field(default_factory=list)
    saved: int = 0
    apart: set[int] = field(default_factory=set)
    device_only: set[int] = field(default_factory=set)
    needed: list[object] = field(default_factory=list)


@dataclass(slots=True)
class _Block:
    """A list of old nodes, of which the first has the number `first`, and what is chosen for it.

    Attributes:
        inner: The bodies of its nodes, by their indices.
        batches: For each loop that becomes one kernel, the most passes in one dispatch.
    """

    nodes: Sequence[Node]
    first: int
    items: list[Item] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    inner: dict[int, list[_Block]] = field(default_factory=dict)
    batches: dict[int, int] = field(default_factory=dict)


def merge(
    recording: Recording,
    nodes: Sequence[Node],
    site_map: SiteMap,
    values: Values,
    moving: set[int],
    history: History,
) -> Plan:
    """Compiles the merged kernels and uploads their tables, which waits for earlier work."""
    context = Context(form_for(recording.device._core.info), history, values, moving)
    return _Planner(recording, site_map, context).plan(nodes)


class _Planner:
    def __init__(self, recording: Recording, site_map: SiteMap, context: Context) -> None:
        self._device, self._context = recording.device, context
        ops = walk(recording.block)
        self._places = site_map.places[: len(ops)]
        self._ops = {
            place: (op, n) for n, (op, place) in enumerate(zip(ops, self._places, strict=True))
        }
        self._chooser = Chooser(context, most_arguments(self._device._core.info))
        self._plan = Plan()
        self._kernels = Kernels(self._device, context.form)
        self._fates: dict[int, Fate] = {}
        # Until all nodes are made and can be numbered, a new one is known by its identity.
        self._kept: dict[int, Node] = {}
        self._routes: list[tuple[Site, Node, Route]] = []

    def plan(self, nodes: Sequence[Node]) -> Plan:
        plan, top = self._plan, self._block(nodes, 0, None)
        self._kernels.compile(
            run for block in _blocks(top) for run in block.runs if self._pays(run)
        )
        plan.nodes = self._rebuilt(top)
        numbers = {id(node): number for number, node in enumerate(all_nodes(plan.nodes))}
        plan.kept = {old: numbers[id(node)] for old, node in self._kept.items()}
        routes = defaultdict(list)
        for site, node, route in self._routes:
            routes[site].append(
                route._replace(target=route.target._replace(node=numbers[id(node)]))
            )
        plan.routes, plan.fates = dict(routes), [self._fates[place] for place in self._places]
        plan.needed += self._kernels.leases
        return plan

    # Choosing.

    def _block(self, nodes: Sequence[Node], first: int, owner: _Owner | None) -> _Block:
        block, number = _Block(nodes, first), first + len(nodes)
        block.items = [self._item(node, first + index) for index, node in enumerate(nodes)]
        for index, node in enumerate(nodes):
            for body in bodies_of(node):
                loop = _Owner(block, index, node) if isinstance(node, Loop) else None
                block.inner.setdefault(index, []).append(self._block(body, number, loop))
                number += len(all_nodes(body))
        if not (owner and self._join_passes(block, owner)):
            block.runs = list(self._chooser.runs(nodes, block.items))
        return block

    def _item(self, node: Node, place: int) -> Item:
        if type(node) is Empty:
            return None
        if bodies_of(node):
            return _CONTROL
        try:
            return StepMaker(self._context, *self._ops[place], place).step(node)
        except Refusal as refusal:
            return str(refusal)

    def _join_passes(self, body: _Block, owner: _Owner) -> bool:
        """Makes one run of a loop's body, if one kernel can also make many passes of it."""
        outer, index, loop = owner
        used = [at for at, item in enumerate(body.items) if item is not None]
        if not used:
            return False
        # Only one group can read a flag between passes.
        run = self._chooser.longest(body.items, used[0], len(body.items))
        if run.tiling and (loop.bufs or not self._chooser.repeats(run)):
            run = self._chooser.whole(body.items, used[0], len(body.items))
        if len(run.steps) < len(used):
            return False
        pass_ns = sum(step.cost.most_ns for step in run.steps.values())
        batch = int(_BATCH_NS / pass_ns)
        graphs = self._device._core.queue.driver.graphs
        is_native = graphs is not None and graphs.supports_control
        if batch < 2 or (is_native and not self._is_one_batch(outer.first + index, loop, batch)):
            return False
        run.is_body, body.runs, outer.batches[index] = True, [run], batch
        return True

    def _is_one_batch(self, place: int, loop: Loop, batch: int) -> bool:
        op, number = self._ops[place]
        source = self._context.source(Site(number, "val", 0), op.packed[0])
        return source is None and loop.vals[0] <= batch

    @staticmethod
    def _pays(run: Run) -> bool:
        return len(run.steps) > 1 or run.is_body

    # Making the new nodes.

    def _rebuilt(self, block: _Block) -> list[Node]:
        runs = {run.start: run for run in block.runs if self._is_made(run)}
        self._explain(block, runs)
        new: list[Node] = []
        places: list[int] = []
        while (index := len(places)) < len(block.nodes):
            run, node = runs.get(index), block.nodes[index]
            members = block.nodes[index : run.stop if run else index + 1]
            deps = tuple({places[d]: None for each in members for d in each.deps if d < index})
            if run:
                node = self._kernel(block, run, deps, None)
            elif index in block.batches and self._is_made((body := block.inner[index][0]).runs[0]):
                self._explain(body, {body.runs[0].start: body.runs[0]})
                node = self._loop(block, index, deps)
            else:
                changes: dict[str, Any] = {"deps": deps}
                if index in block.inner:
                    changes["bodies"] = [self._rebuilt(body) for body in block.inner[index]]
                node = self._kept[block.first + index] = node._replace(**changes)
            places += [len(new)] * len(members)
            new.append(node)
        return new

    def _is_made(self, run: Run) -> bool:
        return self._pays(run) and not self._kernels.refusal(run)

    def _explain(self, block: _Block, made: Mapping[int, Run]) -> None:
        why = "no node with work comes before it"
        runs = {index: run for run in block.runs for index in range(run.start, run.stop)}
        for index, item in enumerate(block.items):
            run = runs.get(index)
            if run and run.start in made:
                fate = Fate(block.first + run.start, why if index == run.start else None)
            elif run and self._pays(run):
                fate = Fate(None, self._kernels.refusal(run))
            elif isinstance(item, str) or (run and not run.steps):
                fate = Fate(None, run.why_ended if run else str(item))
            else:
                fate = Fate(None, why if item else "it has no work")
            self._fates[block.first + index] = fate
            if isinstance(item, str) or (run and not run.steps):
                why = f"the node before it stays as it is: {fate.why_apart}"
            elif run:
                why = run.why_ended

    def _loop(self, block: _Block, index: int, deps: tuple[int, ...]) -> Node:
        loop, (body,), place = block.nodes[index], block.inner[index], block.first + index
        assert isinstance(loop, Loop)
        (run,), batch, (limit,) = body.runs, block.batches[index], loop.vals
        return self._kernel(body, run, deps, _Passes(loop, place, batch, limit))

    def _kernel(
        self, block: _Block, run: Run, deps: tuple[int, ...], passes: _Passes | None
    ) -> Node:
        plan, form, queue = self._plan, self._context.form, self._device._core.queue
        flag, flag_bytes = (passes.loop.bufs, passes.loop.flag_bytes) if passes else ((), 0)
        groups = [list(run.steps)] if flag else strands(run, block.nodes, form.spread_ns)
        merged, numbers = self._kernels.of(run), argument_numbers(run)
        rows = write_table(run, groups, merged.numbers, numbers, flag_bytes, form.width)
        table = np.array(rows, np.uint64)
        memory, address = allocate(queue, table.nbytes, False)
        plan.needed.append(memory.lease)
        queue.driver.upload(address, table)
        bufs, words = [0] * merged.arguments, [0] * merged.arguments
        for argument, value in run.arguments.items():
            (bufs if argument.field == "buf" else words)[numbers[argument]] = value
        tiles = tile_count(run)
        if form.width == 1 and any(s.shape.size != s.shape.most for s in run.steps.values()):
            # If the launches shrink, each spare group still walks the table.
            tiles = min(tiles, 8 * (os.cpu_count() or 1))
        node: Any = backend.Kernel(
            merged.handle,
            (min(tiles, self._device._core.info.max_grid[0]), len(groups), 1),
            (form.width, 1, 1),
            (address, *(flag or (0,)), *bufs),
            tuple(map(pack_word, (passes.limit if passes else 1, *words))),
            deps,
        )
        if passes and not self._is_one_batch(passes.place, passes.loop, passes.batch):
            node = Batched(
                node, node.bufs, (passes.limit, *node.vals[1:]), flag_bytes, passes.batch, deps
            )
            self._routes.append((Site(passes.place, "val", 0), node, Route(Site(0, "val", 0))))
        if passes and flag:
            self._routes.append((Site(passes.place, "buf", 0), node, Route(Site(0, "buf", 1))))
        for step in run.steps.values():
            plan.device_only |= step.device_only
            for site, argument in step.routes:
                position = numbers[argument] + (2 if argument.field == "buf" else 1)
                target = Site(0, argument.field, position)
                self._routes.append((site, node, Route(target, argument.encoder, argument.part)))
        plan.apart |= run.tiling.apart if run.tiling else set()
        plan.saved += len(run.steps) - 1
        return cast(Node, node)


class _Owner(NamedTuple):
    block: _Block
    index: int  # type: ignore[assignment]
    loop: Loop


class _Passes(NamedTuple):
    loop: Loop
    place: int
    batch: int
    limit: int


def _blocks(block: _Block) -> Iterator[_Block]:
    yield block
    for bodies in block.inner.values():
        for body in bodies:
            yield from _blocks(body)
