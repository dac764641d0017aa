"""Patching merged nodes through the sites of the nodes that they came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from devgraph.backend import Dims, Exec, Setter, Site, UpdateRefused
from devgraph.engine.ir.ops.batched import pack_word
from devgraph.engine.replay.fallbacks import stage

if TYPE_CHECKING:
    from devgraph.engine.passes.merging import Plan
    from devgraph.engine.passes.merging.arguments import Encoder


class MergedExec(Exec):
    """Stands before the exec of a plan's nodes. A site that the plan took as fixed is refused."""

    def __init__(self, inner: Exec, plan: Plan) -> None:
        self._inner, self._kept, self._routes = inner, plan.kept, plan.routes
        self._setters: dict[Site, Setter] = {}
        self._staged: dict[int, None] = {}

    def bind(self, sites: Sequence[Site]) -> Setter:
        found: dict[Encoder | None, dict[int, dict[Site, None]]] = defaultdict(dict)
        merged = {}
        for old, field, position in sites:
            if old in self._kept:
                found[None].setdefault(0, {})[Site(self._kept[old], field, position)] = None
            elif routes := self._routes[old].get((field, position)):
                merged[id(routes)] = routes
            else:
                raise UpdateRefused("a merged kernel has this value in its table")
        for node, field, position, encoder, part in chain.from_iterable(merged.values()):
            found[encoder].setdefault(part, {})[Site(node, field, position)] = None
        setters = [self._encoded(encoder, parts) for encoder, parts in found.items()]

        def set_all(value: object) -> None:
            for setter in setters:
                setter(value)

        return set_all if setters[1:] else setters[0]

    def _encoded(self, encoder: Encoder | None, parts: dict[int, dict[Site, None]]) -> Setter:
        setters = [(part, self._direct(list(targets))) for part, targets in parts.items()]
        if encoder is None:
            return setters[0][1]
        is_word = next(iter(parts[0])).field == "val"

        def set_parts(value: object) -> None:
            encoded = encoder(value)
            for part, setter in setters:
                setter(pack_word(encoded[part]) if is_word else encoded[part])

        return set_parts

    def _direct(self, sites: list[Site]) -> Setter:
        def stage_each(value: object) -> None:
            for node, field, position in sites:
                stage(self._inner, node, field, position, value)
            for node in nodes:
                self._staged[node] = None

        nodes = dict.fromkeys(site.node for site in sites)
        return self._inner.bind(sites) or stage_each

    def commit(self) -> None:
        while self._staged:
            self._inner.set_params(self._staged.popitem()[0])
        self._inner.commit()

    def _set(self, site: Site, value: Any) -> None:
        if site not in self._setters:
            self._setters[site] = self.bind([site])
        self._setters[site](value)

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._set(Site(node, "buf", position), address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self._set(Site(node, "val", position), value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self._set(Site(node, "dims", 0), (grid, block))

    def set_params(self, node: int) -> None:
        self.commit()

    def launch(self, wait: bool) -> float | None:
        return self._inner.launch(wait)

    def close(self) -> None:
        self._inner.close()
