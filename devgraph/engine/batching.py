"""Making up for what a backend's graphs lack."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from devgraph import backend
from devgraph.backend import Copy, Dims, Empty, Error, Exec, Kernel, Memset, Node, Setter, Site

# An Empty node with more deps than this ends its batch, where it cannot be a node itself.
_MAX_FORWARDED = 32


class Instance(NamedTuple):
    exec: Exec
    mode: str
    reason: str | None


def run_eagerly(driver: backend.Device, node: Node) -> None:
    if backend.is_zero_sized(node):
        return
    if isinstance(node, Kernel):
        driver.launch(node)
    elif isinstance(node, Copy):
        driver.copy(node.dest, node.src, node.nbytes)
    elif isinstance(node, Memset):
        driver.fill(node.dest, node.pattern, node.repeats)


def instantiate(driver: backend.Device, nodes: list[Node]) -> Instance:
    """Returns an exec for `nodes`: the backend's own if it can hold them all."""
    graphs = driver.graphs
    if graphs is None:
        return Instance(Batches(driver, nodes), "loop", "the backend has no graphs")
    kinds = set(map(type, nodes))
    reasons = [
        f"the backend's graphs have no {kind.__name__} nodes"
        for kind, supported in ((Copy, graphs.supports_copy), (Memset, graphs.supports_memset))
        if kind in kinds and not supported
    ]
    if graphs.max_nodes is not None and len(nodes) > graphs.max_nodes:
        reasons.append(f"the backend's graphs hold at most {graphs.max_nodes} nodes")
    if nodes and not reasons and (graphs.supports_empty or Empty not in kinds):
        return Instance(graphs.build(nodes), "native", None)
    batches = Batches(driver, nodes)
    if batches.is_whole:
        return Instance(batches, "native", None)
    reason = "; ".join(reasons) or "the backend's graphs have no Empty nodes for wide joins"
    return Instance(batches, "batched", reason)


class Batches(Exec):
    """Runs nodes as a sequence of smaller graphs and eager calls.

    The queue is in order, so edges between different steps need no more than that sequence.
    """

    def __init__(self, driver: backend.Device, nodes: list[Node]) -> None:
        self._driver = driver
        self._steps: list[Exec | int] = []
        self._eager: dict[int, Node] = {}
        self._homes: dict[int, tuple[Exec, int]] = {}
        self._staged: dict[Exec, None] = {}
        try:
            self._split(nodes)
        except BaseException:
            with suppress(Error):
                self.close()
            raise

    @property
    def is_whole(self) -> bool:
        return not self._eager and len(self._steps) <= 1

    def _split(self, nodes: list[Node]) -> None:
        graphs = self._driver.graphs
        batch: dict[int, Node] = {}
        # What a node stands for in the open batch: itself, or the deps of a dropped Empty.
        inside: dict[int, tuple[int, ...]] = {}
        for index, node in enumerate(nodes):
            if graphs is not None and len(batch) == graphs.max_nodes:
                self._flush(batch, inside)
            deps = tuple(dict.fromkeys(each for dep in node.deps for each in inside.get(dep, ())))
            if isinstance(node, Empty) and not (graphs and graphs.supports_empty and deps):
                inside[index] = deps
                if len(deps) > _MAX_FORWARDED:
                    self._flush(batch, inside)
            elif graphs is not None and _holds(graphs, node):
                inside[index] = (len(batch),)
                batch[index] = node._replace(deps=deps)
            else:
                self._flush(batch, inside)
                self._eager[index] = node
                self._steps.append(index)
        self._flush(batch, inside)

    def _flush(self, batch: dict[int, Node], inside: dict[int, tuple[int, ...]]) -> None:
        if batch and self._driver.graphs is not None:
            part = self._driver.graphs.build(list(batch.values()))
            self._steps.append(part)
            self._homes.update((index, (part, place)) for place, index in enumerate(batch))
        batch.clear()
        inside.clear()

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._stage(Site(node, "buf", position), address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self._stage(Site(node, "val", position), value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self._stage(Site(node, "dims", 0), (grid, block))

    def _stage(self, site: Site, value: Any) -> None:
        node, field, position = site
        if node in self._eager:
            self._eager[node] = backend.patched(self._eager[node], field, position, value)
        else:
            part, place = self._homes[node]
            stage(part, Site(place, field, position), value)

    def set_params(self, node: int) -> None:
        if node in self._homes:
            part, place = self._homes[node]
            part.set_params(place)

    def bind(self, sites: Sequence[Site]) -> Setter | None:
        groups: dict[Exec, list[Site]] = {}
        setters: list[Setter] = []
        for site in sites:
            if site.node in self._eager:
                setters.append(partial(self._stage, site))
            else:
                part, place = self._homes[site.node]
                groups.setdefault(part, []).append(site._replace(node=place))
        for part, inner in groups.items():
            if (setter := part.bind(inner)) is None:
                return None
            setters.append(setter)

        def set_all(value: Any) -> None:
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
            if isinstance(step, int):
                run_eagerly(self._driver, self._eager[step])
            else:
                step.launch(False)
        if start is None:
            return None
        end = self._driver.fence()
        end.wait()
        return end.seconds_since(start)

    def close(self) -> None:
        while self._steps:
            if isinstance(step := self._steps.pop(), Exec):
                step.close()


def _holds(graphs: backend.Graphs, node: Node) -> bool:
    if isinstance(node, Copy):
        return graphs.supports_copy
    return graphs.supports_memset or not isinstance(node, Memset)


def stage(target: Exec, site: Site, value: Any) -> None:
    """Stages one site through the `set_*` method for its field."""
    if site.field == "buf":
        target.set_buf(site.node, site.position, value)
    elif site.field == "val":
        target.set_val(site.node, site.position, value)
    else:
        target.set_launch_dims(site.node, *value)
