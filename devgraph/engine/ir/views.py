"""Buffers whose place is known only at replay: parameters, scratch and moving views."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

from devgraph.engine.ir.cells import Cell, Values
from devgraph.runtime import Buffer, Local, arguments
from devgraph.runtime.arguments import ReadOnly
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
        depth: For scratch, how many bodies lie around the place where it was made.
    """

    name: str | None
    cell: Cell
    dtype: DType
    shape: Shape
    resizable: bool = False
    pinned: bool = False
    depth: int = 0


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


def is_operand(value: object) -> bool:
    """Whether an argument is memory, perhaps read-only, and not a number or some other object."""
    return isinstance(value, Buffer | View | ReadOnly) or arguments.is_tensor(value)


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


def present(item: object, values: Values, buffer_of: Callable[[Root], Buffer]) -> Any:
    """Returns an argument with values in place of its cells, and buffers in place of its views."""
    if type(item) is Cell:
        return values[item.index]
    if type(item) is Local:
        return Local(present(item.nbytes, values, buffer_of))
    if type(item) is ReadOnly:
        return ReadOnly(present(item.buffer, values, buffer_of))
    if type(item) is View:
        base = buffer_of(item.root) if isinstance(item.root, Root) else item.root
        return settle(item, base, values[item.span.index])
    return item


def elements(itemsize: int, span: Span) -> int:
    _, nbytes, _, _ = span
    return nbytes // itemsize


def fixed_buffer(operand: Operand | None) -> Buffer | None:
    """Returns the buffer that an operand lies in, unless that is a parameter or scratch."""
    root = operand.root if type(operand) is View else operand
    return root if isinstance(root, Buffer) else None
