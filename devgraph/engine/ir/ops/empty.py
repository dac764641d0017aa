"""A node with no work."""

from __future__ import annotations

from dataclasses import dataclass

from devgraph import backend
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.base import Common, Op, Record, Translate


@dataclass(slots=True)
class Empty(Record):
    """No work: a join for `deps`."""


class EmptyOp(Op[Empty, backend.Empty]):
    __slots__ = ()
    record_type, node_type = Empty, backend.Empty
    stored_as = "empty"

    def to_record(self, present: Translate, bodies: object, common: Common) -> Empty:
        return Empty(**common)

    def lower(self, values: Values, deps: tuple[int, ...], bodies: object = ()) -> backend.Empty:
        return backend.Empty(deps)

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        return graphs.supports_empty

    @staticmethod
    def run(driver: backend.Device, node: backend.Empty) -> None:
        """Eager work is in order already."""
