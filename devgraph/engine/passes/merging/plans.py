"""Puts merged kernels in the place of runs, and maps the old nodes' sites to the new ones'."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from devgraph.backend import NO_LIMIT, Field, Kernel, Loop, Node, Site, all_nodes
from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.batched import Batched, pack_word
from devgraph.engine.ir.recording import Recording
from devgraph.engine.passes.history import Fate, History
from devgraph.engine.passes.lowering import SiteMap
from devgraph.engine.passes.merging.arguments import Count, Encoder
from devgraph.engine.passes.merging.bodies import Body, Survey
from devgraph.engine.passes.merging.runs import Run, strands, tile_count
from devgraph.engine.passes.merging.steps import Context
from devgraph.engine.passes.merging.tables import Kernels, argument_numbers, write_table
from devgraph.runtime import Device
from devgraph.runtime.memory import allocate
from devgraph.runtime.merging import Form, form_for, most_arguments
from devgraph.runtime.modules import Code


class Route(NamedTuple):
    """A new site, which takes result number `part` of `encoder`, or else the value itself."""

    node: int
    field: Field
    position: int
    encoder: Encoder | None = None
    part: int = 0


Routes = dict[tuple[Field, int], tuple[Route, ...]]


@dataclass(slots=True)
class Plan:
    """Merged nodes. "Old" numbers and sites are those of the lowered nodes that they came from.

    Attributes:
        kept: The new number of each old node that is as it was.
        routes: For the other old nodes, by the field and position of each site that can be patched
            in place. The nodes of a run share these where they are equal.
        fates: By the ops' recorded numbers.
        saved: How many fewer dispatches there are.
        apart: The cells of the parameters that must not come into conflict with other memory.
        device_only: The cells of the parameters that must not be bound to pinned memory.
        needed: The programs of the merged kernels, which must outlast the backend's graph.
        tables: The leases of their tables. Like scratch, these are let go with the plan.
    """

    nodes: list[Node] = field(default_factory=list)
    kept: dict[int, int] = field(default_factory=dict)
    routes: dict[int, Routes] = field(default_factory=dict)
    fates: list[Fate] = field(default_factory=list)
    saved: int = 0
    apart: set[int] = field(default_factory=set)
    device_only: set[int] = field(default_factory=set)
    needed: list[Code] = field(default_factory=list)
    tables: list[object] = field(default_factory=list)


def merge(
    recording: Recording,
    nodes: Sequence[Node],
    site_map: SiteMap,
    values: Values,
    moving: set[int],
    history: History,
) -> Plan:
    """Compiles the merged kernels and uploads their tables, which waits for earlier work."""
    device, ops = recording.device, walk(recording.block)
    info, graphs = device._core.info, device._core.queue.driver.graphs
    context = Context(
        form_for(info), bool(graphs and graphs.supports_control), history, values, moving
    )
    places = site_map.places[: len(ops)]
    numbered = {place: (ops[number], number) for number, place in enumerate(places)}
    top = Survey(context, numbered, most_arguments(info)).body(nodes, 0, None)
    kernels = Kernels(device, context.form)
    kernels.compile([run for body in top.walk() for run in body.wanted()])
    fates = {
        number: fate
        for body in top.walk()
        for number, fate in enumerate(body.fates(kernels.refusal), body.first)
    }
    plan = Plan(fates=[fates[place] for place in places], needed=kernels.programs)
    _Builder(device, context.form, kernels, plan).build(top)
    return plan


class _Builder:
    def __init__(self, device: Device, form: Form, kernels: Kernels, plan: Plan) -> None:
        self._device, self._form, self._kernels, self._plan = device, form, kernels, plan
        # Until all nodes are made and can be numbered, a new one is known by its identity.
        self._kept: dict[int, Node] = {}
        self._loop_routes: list[tuple[Site, object, Route]] = []
        self._runs: list[tuple[Body, Run, object]] = []

    def build(self, top: Body) -> None:
        plan = self._plan
        plan.nodes = self._nodes(top)
        numbers = {id(node): number for number, node in enumerate(all_nodes(plan.nodes))}
        plan.kept = {old: numbers[id(node)] for old, node in self._kept.items()}
        for (old, kind, position), node, route in self._loop_routes:
            routes, new = plan.routes.setdefault(old, {}), route._replace(node=numbers[id(node)])
            routes[kind, position] = (*routes.get((kind, position), ()), new)
        for body, run, node in self._runs:
            self._route(body, run, numbers[id(node)])

    def _made(self, body: Body) -> dict[int, Run]:
        return {run.start: run for run in body.wanted() if not self._kernels.refusal(run)}

    def _nodes(self, body: Body) -> list[Node]:
        runs = self._made(body)
        new: list[Node] = []
        places: list[int] = []
        while (index := len(places)) < len(body.nodes):
            run, node, inner = runs.get(index), body.nodes[index], body.inner.get(index, [])
            members = body.nodes[index : run.stop if run else index + 1]
            deps = tuple({places[d]: None for each in members for d in each.deps if d < index})
            if run:
                node = self._kernel(body, run, None, 1)._replace(deps=deps)
                self._runs.append((body, run, node))
            elif isinstance(node, Loop) and inner[0].passes and self._made(inner[0]):
                node = self._loop(node._replace(deps=deps), body.first + index, inner[0])
            else:
                changes: dict[str, Any] = {"bodies": list(map(self._nodes, inner))} if inner else {}
                node = self._kept[body.first + index] = node._replace(deps=deps, **changes)
            places += [len(new)] * len(members)
            new.append(node)
        return new

    def _loop(self, loop: Loop, place: int, body: Body) -> Node:
        assert body.passes
        (run,), (batch, repeated_by, can_change), (limit,) = body.runs, body.passes, loop.vals
        kernel = self._kernel(body, run, loop, limit if repeated_by == "nothing" else batch)
        node: Any
        launched: Any
        if repeated_by == "backend":
            limit = limit if limit == NO_LIMIT and loop.bufs else limit // batch
            node, launched = loop._replace(vals=(limit,), bodies=[[kernel]]), kernel
            self._loop_routes.append((Site(place, "buf", 0), node, Route(0, "buf", 0)))
        elif repeated_by == "engine":
            vals = (limit, *kernel.vals[1:])
            node = launched = Batched(kernel, kernel.bufs, vals, loop.flag_bytes, batch, loop.deps)
        else:
            node = launched = kernel._replace(deps=loop.deps)
        if can_change:
            encoder = Count(batch, 1) if repeated_by == "nothing" else None
            self._loop_routes.append((Site(place, "val", 0), node, Route(0, "val", 0, encoder)))
        self._loop_routes.append((Site(place, "buf", 0), launched, Route(0, "buf", 1)))
        self._runs.append((body, run, launched))
        return cast(Node, node)

    def _kernel(self, body: Body, run: Run, loop: Loop | None, passes: int) -> Kernel:
        plan, form, queue = self._plan, self._form, self._device._core.queue
        flag, flag_bytes = (loop.bufs, loop.flag_bytes) if loop else ((), 0)
        groups = [list(run.steps)] if flag else strands(run, body.nodes, form)
        merged, numbers = self._kernels.of(run), argument_numbers(run)
        rows = write_table(run, groups, merged.numbers, numbers, flag_bytes, form.width)
        memory, table = allocate(queue, 8 * len(rows), False)
        plan.tables.append(memory.lease)
        queue.driver.upload(table, np.array(rows, np.uint64))
        plan.apart |= run.tiling.apart if run.tiling else set()
        plan.device_only.update(*(step.device_only for step in run.steps.values()))
        plan.saved += len(run.steps) - 1

        bufs, words = [0] * merged.pointers, [0] * merged.words
        for argument, value in run.arguments.items():
            (bufs if argument.field == "buf" else words)[numbers[argument]] = value
        tiles = min(tile_count(run), self._device._core.info.max_grid[0])
        if form.width == 1 and any(s.shape.size != s.shape.most for s in run.steps.values()):
            # If the launches shrink, each spare group still walks the table.
            tiles = min(tiles, 8 * (os.cpu_count() or 1))
        grid, vals = (tiles, len(groups), 1), tuple(map(pack_word, (passes, *words)))
        return Kernel(merged.handle, grid, (form.width, 1, 1), (table, *(flag or [0]), *bufs), vals)

    def _route(self, body: Body, run: Run, node: int) -> None:
        """The table and the flag come before the pointers, and the passes before the words."""
        numbers, known = argument_numbers(run), dict[Hashable, Routes]()
        for index, step in run.steps.items():
            if (routes := known.get(key := tuple(step.routes))) is None:
                routes = known[key] = {}
                for old_field, old_position, argument in step.routes:
                    field, _, encoder, part = argument
                    position = numbers[argument] + (2 if field == "buf" else 1)
                    site = old_field, old_position
                    new = Route(node, field, position, encoder, part)
                    routes[site] = (*routes.get(site, ()), new)
            self._plan.routes[body.first + index] = routes
