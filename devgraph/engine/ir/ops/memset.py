"""Setting every element of a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from devgraph import backend
from devgraph.backend import Field
from devgraph.engine.ir.cells import Table, Values, values_of
from devgraph.engine.ir.ops.base import Common, Op, Origin, Record, Translate
from devgraph.engine.ir.views import elements, span_of, usable
from devgraph.runtime import Buffer, Device, arguments
from devgraph.runtime.layout import describe
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import element_packer, plain


@dataclass(slots=True)
class Memset(Record):
    """Sets every element of `dest` to `value`."""

    dest: Buffer
    value: Any


class MemsetOp(Op[Memset, backend.Memset]):
    """Its one val, the value, is lowered to two: a pattern and a count."""

    __slots__ = ()
    record_type, node_type = Memset, backend.Memset
    is_dispatch = True
    stored_as = "memset"
    colour = "#fef3c7"
    size_position = 1

    def __init__(self, name: str | None, origin: Origin) -> None:
        super().__init__(name, origin, 1, 1)
        self.packed.append(0)
        self.writes = 1

    def read(self, record: Memset, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, (record.dest,), (record.value,))

    def to_record(self, present: Translate, bodies: object, common: Common) -> Memset:
        dest, value = map(present, (*self.bufs, *self.vals))
        return Memset(dest, value, **common)

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        dest, (old,) = usable(value, queue, self.takes_pinned), self.bufs
        if old is not None:
            arguments.check_dtype((old.dtype,), dest.dtype)
        self._store(table, position, dest, 1)
        self.packed[self.size_position] = table.derive(elements, dest.dtype.itemsize, span_of(dest))

    def _set_val(self, table: Table, position: int, value: object) -> None:
        (dest,) = self.bufs
        assert dest is not None
        self.packed[position] = table.derive(element_packer(dest.dtype), value)
        self.vals[position] = plain(value)

    def lower(self, values: Values, deps: tuple[int, ...], bodies: object = ()) -> backend.Memset:
        dest, pattern, repeats = values_of(values, self.addresses + self.packed)
        return backend.Memset(dest, pattern, repeats, deps)

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        return graphs.supports_memset

    @staticmethod
    def run(driver: backend.Device, node: backend.Memset) -> None:
        if node.repeats:
            driver.fill(node.dest, node.pattern, node.repeats)

    def argument(self, field: Field, position: int) -> str:
        return "value" if (field, position) == ("val", 0) else "dest"

    @classmethod
    def summary(cls, record: Memset) -> tuple[str, str]:
        return f"memset {describe(record.value)}", f"{record.dest.nbytes} bytes"
