"""Work that another library has captured."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

from devgraph import backend
from devgraph.backend import ArgumentError, Child, Field
from devgraph.engine.ir.cells import Table, Values
from devgraph.engine.ir.ops.base import Common, Edit, Op, Record, Translate
from devgraph.engine.ir.views import View, usable
from devgraph.runtime import Device
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.layout import describe
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing.graphs import adopt


@dataclass(slots=True)
class Foreign(Record):
    """Runs another library's graph, which reads and writes these buffers at fixed addresses."""

    graph: Any
    reads: Sequence[Any] = ()
    writes: Sequence[Any] = ()
    _: KW_ONLY
    owner: object = None


class Launched(NamedTuple):
    """A lowered foreign graph that cannot be a child. No backend gets one."""

    launch: Callable[[], object]
    reason: str
    deps: tuple[int, ...]


class _LaunchedRules(Op[Foreign, Launched]):
    __slots__ = ()
    node_type = Launched

    @classmethod
    def why_undeclared(cls, node: Launched) -> str:
        return node.reason

    @staticmethod
    def run(driver: backend.Device, node: Launched) -> None:
        node.launch()


class ForeignOp(Op[Foreign, Child | Launched]):
    """Its bufs are its reads and then its writes. It has no sites."""

    __slots__ = ("adopted", "graph", "owner", "reads")
    record_type, node_type = Foreign, Child
    colour = "#fce7f3"
    takes_pinned = True
    # Two may share memory that the user cannot name, such as a pool or cuBLAS's workspace.
    keeps_order = True

    def __init__(self, record: Foreign, queue: Queue) -> None:
        for what, given in (("reads", record.reads), ("writes", record.writes)):
            if not isinstance(given, tuple | list):
                raise ArgumentError(f"{what} must be a list of buffers, got {describe(given)}")
        self.reads = len(record.reads)
        super().__init__(record.name, record._core, self.reads + len(record.writes))
        self.writes = (1 << len(record.writes)) - 1 << self.reads
        self.graph, self.owner = record.graph, record.owner
        self.adopted = adopt(queue, record.graph, record.owner)

    def clone(self) -> Self:
        twin = super().clone()
        twin.graph, twin.owner = self.graph, self.owner
        twin.reads, twin.adopted = self.reads, self.adopted
        return twin

    @classmethod
    def blank(cls, record: Foreign, device: Device) -> Self:
        return cls(record, device._core.queue)

    def read(self, record: Foreign, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, (*record.reads, *record.writes), ())

    def to_record(self, present: Translate, bodies: object, common: Common) -> Foreign:
        reads, writes = tuple(self.bufs[: self.reads]), tuple(self.bufs[self.reads :])
        return Foreign(self.graph, reads, writes, owner=self.owner, **common)

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        if position < self.reads and type(value) is ReadOnly:
            value = value.buffer
        buffer, old = usable(value, queue, self.takes_pinned), self.bufs[position]
        if type(buffer) is View or (old is not None and _place(old) != _place(buffer)):
            raise ArgumentError(
                "a foreign graph's addresses are fixed, so this cannot be a parameter, scratch or "
                "another buffer; call the library in add_external instead"
            )
        self.bufs[position] = buffer

    def changed_sites(self, old: Self, moved: list[int], own: dict[int, object]) -> list[Edit]:
        return []

    def sites(self) -> Iterator[tuple[Field, int, object]]:
        return iter(())

    def lower(self, values: Values, deps: tuple[int, ...], bodies: object = ()) -> Child | Launched:
        child, reason, launch, _ = self.adopted
        return Child(child, deps) if reason is None else Launched(launch, reason, deps)

    def needs_open(self) -> object:
        return self.adopted.lease

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        return graphs.supports_child

    @staticmethod
    def run(driver: backend.Device, node: Child | Launched) -> None:
        (node.graph if isinstance(node, Child) else node).launch()

    @property
    def title(self) -> str:
        return "foreign graph"

    def argument(self, field: Field, position: int) -> str:
        written = position >= self.reads
        return f"writes[{position - self.reads}]" if written else f"reads[{position}]"

    @classmethod
    def summary(cls, record: Foreign) -> tuple[str, str]:
        return "foreign graph", ""


def _place(buffer: Any) -> tuple[int, int]:
    address, nbytes, _, _ = buffer._core.span
    return address, nbytes
