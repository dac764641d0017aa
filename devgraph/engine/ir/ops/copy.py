"""A copy between two buffers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from devgraph import backend
from devgraph.backend import ArgumentError, Field
from devgraph.engine.ir.cells import Cell, Table, Values, values_of
from devgraph.engine.ir.ops.base import Common, Op, Origin, Record, Touch, Translate
from devgraph.engine.ir.views import Operand, View, span_of, usable
from devgraph.runtime import Buffer, Device, arguments
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.layout import Span, as_count
from devgraph.runtime.queue import Queue

_DEST, _SRC = range(2)


@dataclass(slots=True)
class Copy(Record):
    """A copy of the first `nbytes` bytes; without `nbytes`, between equal dtypes and sizes."""

    dest: Buffer
    src: Buffer
    nbytes: int | None = None


class CopyOp(Op[Copy, backend.Copy]):
    """Its one val is the number of bytes to copy, or None for all.

    Attributes:
        edited_side: When one side is a view and `set_buf` replaces the other, that other's span
            goes into this cell. Further edits then change its value, and add no cells.
    """

    __slots__ = ("edited_side",)
    record_type, node_type = Copy, backend.Copy
    is_dispatch = True
    stored_as = "copy"
    colour = "#dcfce7"
    takes_pinned = True
    size_position = 0
    bufs: list[Operand]  # type: ignore[assignment]
    vals: list[int | None]  # type: ignore[assignment]

    def __init__(self, name: str | None, origin: Origin) -> None:
        super().__init__(name, origin, 2, 1)
        self.writes = 1 << _DEST
        self.edited_side: Cell | None = None

    def clone(self) -> Self:
        twin = super().clone()
        twin.edited_side = self.edited_side
        return twin

    def read(self, record: Copy, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, (record.dest, record.src), (record.nbytes,))

    def to_record(self, present: Translate, bodies: object, common: Common) -> Copy:
        (dest, src), (nbytes,) = map(present, self.bufs), self.vals
        return Copy(dest, src, dest.nbytes if nbytes is None else nbytes, **common)

    def as_recorded(self, common: Common) -> Copy:
        return Copy(*self.bufs, *self.vals, **common)  # type: ignore[arg-type]

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        if position == _SRC and type(value) is ReadOnly:
            value = value.buffer
        self._store(table, position, usable(value, queue, self.takes_pinned), 1)

    def _set_val(self, table: Table, position: int, value: object) -> None:
        self.vals[position] = None if value is None else as_count(value, "nbytes")

    def finish(self, table: Table) -> None:
        (dest, src), (nbytes,), self.edited_side = self.bufs, self.vals, None
        if nbytes is None:
            arguments.check_copy_dtypes(dest.dtype, src.dtype)
            spans = span_of(dest), span_of(src)
            self.packed = [table.derive(arguments.copied_bytes, dest.dtype.itemsize, *spans)]
        else:
            self.packed = [table.derive(_leading_bytes, nbytes, span_of(dest), span_of(src))]

    def refit(self, table: Table) -> dict[int, object]:
        dest, src = self.bufs
        if (type(dest) is View) == (type(src) is View):
            return super().refit(table)
        arguments.check_copy_dtypes(dest.dtype, src.dtype)
        itemsize = dest.dtype.itemsize
        nbytes = arguments.copied_bytes(itemsize, *values_of(table.values, map(span_of, self.bufs)))
        if self.edited_side is None:
            cell = table.source(self._fixed_span())
            spans = [side.span if type(side) is View else cell for side in self.bufs]
            packed = table.derive(arguments.copied_bytes, itemsize, *spans)
            self.edited_side, self.packed = cell, [packed]
        (size,) = self.packed
        assert type(size) is Cell
        return {self.edited_side.index: self._fixed_span(), size.index: nbytes}

    def sources(self) -> dict[int, object]:
        return {} if self.edited_side is None else {self.edited_side.index: self._fixed_span()}

    def _fixed_span(self) -> Span | Cell:
        dest, src = self.bufs
        return span_of(src if type(dest) is View else dest)

    def clearance(self, moving: Collection[int]) -> tuple[Cell, Cell, list[Span]] | None:
        (size,) = self.packed
        if type(size) is not Cell or self.edited_side is not None:
            return None
        for view, other in (self.bufs, self.bufs[::-1]):
            if type(view) is View and view.span.index in moving:
                if isinstance(other, Buffer):
                    return size, view.span, [other._core.span]
                if other.span.index not in moving and other.root is not view.root:
                    # A view that no parameter moves is scratch, which overlaps no other root.
                    return size, view.span, []
        return None

    def touches(self) -> Iterator[Touch]:
        (dest, src), (nbytes,) = self.bufs, self.vals
        yield _DEST, dest, True, nbytes
        yield _SRC, src, False, nbytes

    def resized(self, old: Self) -> Iterable[int]:
        return (_DEST, _SRC) if self.vals != old.vals else ()

    def lower(self, values: Values, deps: tuple[int, ...], bodies: object = ()) -> backend.Copy:
        dest, src, nbytes = values_of(values, self.addresses + self.packed)
        return backend.Copy(dest, src, nbytes, deps)

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        return graphs.supports_copy

    @staticmethod
    def run(driver: backend.Device, node: backend.Copy) -> None:
        if node.nbytes:
            driver.copy(node.dest, node.src, node.nbytes)

    def argument(self, field: Field, position: int) -> str:
        return ("dest", "src")[position] if field == "buf" else "size"

    @classmethod
    def summary(cls, record: Copy) -> tuple[str, str]:
        return "copy", f"{record.nbytes} bytes"


def _leading_bytes(nbytes: int, dest: Span, src: Span) -> int:
    (to, dest_bytes, _, _), (source, src_bytes, _, _) = dest, src
    if nbytes > min(dest_bytes, src_bytes):
        raise ArgumentError(
            f"cannot copy {nbytes} bytes: dest has {dest_bytes} and src has {src_bytes}"
        )
    return arguments.copied_bytes(1, (to, nbytes, 0, 0), (source, nbytes, 0, 0))
