"""Making up for what a backend's graphs lack."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from devgraph import backend
from devgraph.backend import (
    Dims,
    Empty,
    Error,
    Exec,
    Field,
    Graphs,
    Node,
    Setter,
    Site,
    UnsupportedError,
    all_nodes,
    bodies_of,
)
from devgraph.engine.ir.ops.base import AnyOp, kind_of_node

# Where a backend has no Empty nodes, their deps go to their successors. One with more deps than
# this ends its batch instead.
_MAX_FORWARDED = 32


Steps = Callable[[], Iterator[AnyOp]]
"""Queues an exec's work, and yields each host step on the way for the caller to make."""


class Built(NamedTuple):
    """A backend's graph, or what stands in for one, with `mode` and `reasons` for `graph.stats`.

    Attributes:
        parts: The backend's own graphs in it, which are all that needs closing.
    """

    exec: Exec
    parts: list[Exec]
    mode: str
    reasons: list[str]


def instantiate(driver: backend.Device, graphs: Graphs | None, nodes: Sequence[Node]) -> Built:
    """Returns an exec for `nodes`: the backend's own if it declares all their kinds."""
    if graphs is None:
        return Built(Batches(driver, None, nodes), [], "loop", ["the backend has no graphs"])
    missing, reasons = lacking(graphs, nodes)
    try:
        if nodes and not reasons and not missing:
            whole = graphs.build(nodes)
            return Built(whole, [whole], "native", [])
        batches = Batches(driver, graphs, nodes)
    except UnsupportedError as error:
        if not (graphs.supports_control and any(map(bodies_of, nodes))):
            raise
        reasons.append(f"the engine drives the loops and branches: {error}")
        batches = Batches(driver, graphs, nodes, drive_all=True)
    if batches.is_whole:
        return Built(batches, batches.parts, "native", [])
    reasons += batches.reasons
    usual = "the backend's graphs have no Empty nodes for wide joins or for bodies"
    return Built(batches, batches.parts, "batched", reasons or [usual])


def lacking(graphs: Graphs, nodes: Sequence[Node]) -> tuple[set[type], list[str]]:
    """Returns the kinds that a backend lacks for `nodes`, and why one graph cannot hold them."""
    every = all_nodes(nodes)
    missing = {kind for kind in set(map(type, every)) if not kind_of_node(kind).declared_by(graphs)}
    told = missing - {Empty}
    undeclared = [node for node in every if type(node) in told] if told else []
    reasons = sorted({kind_of_node(type(node)).why_undeclared(node) for node in undeclared})
    if graphs.max_nodes is not None and len(every) > graphs.max_nodes:
        reasons.append(f"the backend's graphs hold at most {graphs.max_nodes} nodes")
    return missing, reasons


def steps_of(target: Exec) -> Steps:
    """Returns the `Steps` of any exec."""
    if isinstance(target, Batches) and target.pauses:
        return target.steps

    def launch() -> Iterator[AnyOp]:
        target.launch(False)
        return iter(())

    return launch


def close_all(parts: list[Exec], needed: object = None) -> None:
    """`needed` is an argument only so that it stays alive until the graphs have closed."""
    while parts:
        parts.pop().close()


class EagerStep:
    """A node that the engine runs itself, by its kind's rules. Each of its bodies is an exec.

    Attributes:
        pauses: Whether it is a host step or holds one. It cannot be launched then.
    """

    __slots__ = ("_bodies", "_driver", "_kind", "_steps", "node", "pauses")

    def __init__(self, driver: backend.Device, node: Node, bodies: list[Exec]) -> None:
        self._driver, self._kind, self.node = driver, kind_of_node(type(node)), node
        self._bodies, self._steps = bodies, list(map(steps_of, bodies))
        self.pauses: bool = self._kind.on_host or any(
            isinstance(body, Batches) and body.pauses for body in bodies
        )

    def launch(self, wait: bool) -> None:
        if not self._bodies:
            self._kind.run(self._driver, self.node)
            return
        for body in self._kind.passes(self._driver, self.node):
            self._bodies[body].launch(False)

    def steps(self) -> Iterable[Any]:
        """Gives the host steps on the way. The one val of a host step's own node is its op."""
        return self._passes() if self._bodies else self.node.vals  # type: ignore[union-attr]

    def _passes(self) -> Iterator[AnyOp]:
        for body in self._kind.passes(self._driver, self.node):
            yield from self._steps[body]()


class _Batch(NamedTuple):
    """The nodes that are gathered for the backend's next graph.

    Attributes:
        nodes: By their indices in the whole list.
        inner: The numbers of the nodes in their bodies.
        stands_for: For a node, its own place in the batch, or the deps of a dropped `Empty`.
    """

    nodes: dict[int, Node]
    inner: list[int]
    stands_for: dict[int, tuple[int, ...]]


class Batches(Exec):
    """Runs nodes as a sequence of smaller graphs and eager steps.

    The queue is in order, so edges between different steps need no more than that sequence. A loop
    or a branch goes to the backend if that can hold all of it, unless `drive_all` is given.

    Attributes:
        parts: The backend's graphs, with those in bodies.
        reasons: Why the bodies that the engine drives are not native themselves.
        pauses: Whether there are host steps. Then `steps` takes the place of `launch`.
    """

    def __init__(
        self,
        driver: backend.Device,
        graphs: Graphs | None,
        nodes: Sequence[Node],
        drive_all: bool = False,
    ) -> None:
        self._driver, self._graphs = driver, graphs
        self.parts: list[Exec] = []
        self.reasons: list[str] = []
        self._steps: list[Exec | EagerStep] = []
        self._eager: dict[int, EagerStep] = {}
        # For every other node: the exec that holds it, and its number there.
        self._homes: dict[int, tuple[Exec, int]] = {}
        self._staged: dict[Exec, None] = {}
        try:
            self._split(nodes, drive_all)
        except BaseException:
            with suppress(Error):
                self.close()
            raise
        self.pauses = any(step.pauses for step in self._eager.values())

    @property
    def is_whole(self) -> bool:
        return not self._eager and len(self._steps) <= 1

    def _split(self, nodes: Sequence[Node], drive_all: bool) -> None:
        graphs, numbered, batch = self._graphs, len(nodes), _Batch({}, [], {})
        limit = math.inf if graphs is None or graphs.max_nodes is None else graphs.max_nodes
        for index, node in enumerate(nodes):
            declared = graphs is not None and kind_of_node(type(node)).declared_by(graphs)
            inner = range(0)
            if bodies_of(node):
                inner = range(numbered, numbered + len(all_nodes([node])) - 1)
                numbered = inner.stop
                declared = not (graphs is None or drive_all or any(lacking(graphs, [node])))
            if len(batch.nodes) + len(batch.inner) + len(inner) >= limit:
                self._flush(batch)
            stands_for = batch.stands_for
            deps = tuple(dict.fromkeys(e for dep in node.deps for e in stands_for.get(dep, ())))
            if type(node) is Empty and not (declared and deps):
                stands_for[index] = deps
                if len(deps) > _MAX_FORWARDED:
                    self._flush(batch)
            elif declared:
                stands_for[index] = (len(batch.nodes),)
                batch.nodes[index] = node._replace(deps=deps)
                batch.inner.extend(inner)
            else:
                self._flush(batch)
                self._add_eager(index, node, inner.start)
        self._flush(batch)

    def _add_eager(self, index: int, node: Node, number: int) -> None:
        """`number` is that of the first node in its bodies."""
        bodies = []
        for body in bodies_of(node):
            built, count = instantiate(self._driver, self._graphs, body), len(all_nodes(body))
            self.parts += built.parts
            self.reasons += built.reasons
            self._homes.update((number + place, (built.exec, place)) for place in range(count))
            bodies.append(built.exec)
            number += count
        self._eager[index] = EagerStep(self._driver, node, bodies)
        self._steps.append(self._eager[index])

    def _flush(self, batch: _Batch) -> None:
        if batch.nodes and self._graphs is not None:
            part = self._graphs.build(list(batch.nodes.values()))
            self.parts.append(part)
            self._steps.append(part)
            numbers = enumerate((*batch.nodes, *batch.inner))
            self._homes.update((number, (part, place)) for place, number in numbers)
        for held in batch:
            held.clear()

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._stage(node, "buf", position, address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self._stage(node, "val", position, value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self._stage(node, "dims", 0, (grid, block))

    def _stage(self, node: int, field: Field, position: int, value: object) -> None:
        if step := self._eager.get(node):
            step.node = backend.patched(step.node, field, position, value)
        else:
            part, place = self._homes[node]
            stage(part, place, field, position, value)

    def set_params(self, node: int) -> None:
        if node in self._homes:
            part, place = self._homes[node]
            part.set_params(place)

    def bind(self, sites: Sequence[Site]) -> Setter | None:
        groups: dict[Exec, list[Site]] = {}
        setters: list[Setter] = []
        for site in sites:
            if site.node in self._eager:
                setters.append(partial(self._stage, *site))
            else:
                part, place = self._homes[site.node]
                groups.setdefault(part, []).append(site._replace(node=place))
        for part, inner in groups.items():
            if (setter := part.bind(inner)) is None:
                return None
            setters.append(setter)

        def set_all(value: object) -> None:
            self._staged.update(dict.fromkeys(groups))
            for setter in setters:
                setter(value)

        return set_all

    def commit(self) -> None:
        while self._staged:
            self._staged.popitem()[0].commit()

    def launch(self, wait: bool) -> float | None:
        start = self._driver.fence() if wait else None
        for step in self._steps:
            step.launch(False)
        if start is None:
            return None
        end = self._driver.fence()
        end.wait()
        return end.seconds_since(start)

    def steps(self) -> Iterator[AnyOp]:
        for step in self._steps:
            if type(step) is EagerStep and step.pauses:
                yield from step.steps()
            else:
                step.launch(False)

    def close(self) -> None:
        close_all(self.parts)


def stage(target: Exec, node: int, field: Field, position: int, value: Any) -> None:
    """Stages one site through the `set_*` method for its field."""
    if field == "buf":
        target.set_buf(node, position, value)
    elif field == "val":
        target.set_val(node, position, value)
    else:
        target.set_launch_dims(node, *value)
