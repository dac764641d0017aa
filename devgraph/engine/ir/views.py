"""Buffers whose place is known only at replay: parameters, scratch and moving views."""

from __future__ import annotations

from dataclasses import dataclass
from typing import final

from devgraph.engine.ir.cells import Cell
from devgraph.runtime import Buffer, arguments
from devgraph.runtime.buffer import view_of
from devgraph.runtime.layout import DType, Shape, Span, Symbolic
from devgraph.runtime.queue import Queue


@final
@dataclass(eq=False, slots=True)
class Root:
    """A buffer parameter or a scratch buffer, from which views are cut.

    Attributes:
        name: The parameter's name, or None for scratch.
        cell: A source that holds its `Span`.
        shape: As recorded. A resizable root's first axis may change.
    """

    name: str | None
    cell: Cell
    dtype: DType
    shape: Shape
    resizable: bool = False
    pinned: bool = False


@final
@dataclass(eq=False, slots=True)
class View(Symbolic):
    """A part of `root` whose place is a cell.

    Attributes:
        span: The cell that holds its `Span`.
        rows: The length of its first axis, or None if it has no axes.
        tail: The lengths of its other axes, which never change.
        low: With `high`, the bytes of `root` that it can ever touch. None is the root's end.
        anchored: Whether it starts at `low` whatever the parameters are.
    """

    root: Root | Buffer
    span: Cell
    dtype: DType
    rows: int | Cell | None
    tail: Shape
    low: int = 0
    high: int | None = None
    anchored: bool = True

    @classmethod
    def whole(cls, root: Root | Buffer, span: Cell) -> View:
        """Returns all of `root`, in the shape that it has now."""
        shape = root.shape
        return cls(root, span, root.dtype, shape[0] if shape else None, shape[1:])

    @property
    def shape(self) -> tuple[int | Cell, ...]:
        return () if self.rows is None else (self.rows, *self.tail)

    def __repr__(self) -> str:
        if isinstance(self.root, Buffer):
            return f"a moving view of {self.root!r}"
        return "scratch" if self.root.name is None else f"parameter {self.root.name!r}"


Operand = Buffer | View
"""What an op reads or writes: a buffer that stays where it is, or a view."""


def usable(value: object, queue: Queue, pinned_too: bool) -> Operand:
    """Returns `value` if an op on this queue can use it, and notes that a graph uses it."""
    root = value.root if type(value) is View else value
    if type(root) is Root:
        pinned = root.pinned
    else:
        root = arguments.check_buffer(root, queue)
        memory = root._core.memory
        memory.fixed = True
        pinned = memory.pinned
    if pinned and not pinned_too:
        raise arguments.pinned_error()
    return value  # type: ignore[return-value]


def span_of(operand: Operand) -> Span | Cell:
    return operand.span if isinstance(operand, View) else operand._core.span


def settle(view: View, base: Buffer, span: Span) -> Buffer:
    """Returns what `view` is when its root is `base` and it lies at `span`."""
    _, _, _, rows = span
    shape = () if view.rows is None else (rows, *view.tail)
    if (span, shape, view.dtype) == (base._core.span, base.shape, base.dtype):
        return base
    return view_of(base, span, shape, view.dtype)


def elements(itemsize: int, span: Span) -> int:
    _, nbytes, _, _ = span
    return nbytes // itemsize


def fixed_buffer(operand: Operand | None) -> Buffer | None:
    """Returns the buffer that an operand lies in, unless that is a parameter or scratch."""
    root = operand.root if type(operand) is View else operand
    return root if isinstance(root, Buffer) else None
