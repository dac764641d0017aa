"""Buffers whose place is known only at replay: parameters, scratch and moving views."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from devgraph.engine.cells import Cell
from devgraph.runtime import Buffer
from devgraph.runtime.layout import DType, Shape, Span, Symbolic


@dataclass(eq=False, slots=True)
class Root:
    """A buffer parameter or a scratch buffer.

    Attributes:
        name: The parameter's; None for scratch.
        cell: A source that holds its `Span`.
        shape: As recorded. A resizable root's first axis may change.
    """

    name: str | None
    cell: Cell
    dtype: DType
    shape: Shape
    resizable: bool = False
    pinned: bool = False


@dataclass(eq=False, slots=True)
class View(Symbolic):
    """A part of `root`.

    Attributes:
        span: Holds its `Span`.
        shape: Its first entry may be a cell.
        low: With `high`, the bytes of `root` that it can ever touch. None is the root's end.
        anchored: Whether it starts at `low` whatever the parameters are.
    """

    root: Root | Buffer
    span: Cell
    dtype: DType
    shape: tuple[Any, ...]
    low: int = 0
    high: int | None = None
    anchored: bool = True

    @property
    def pinned(self) -> bool:
        return self.root.pinned if isinstance(self.root, Root) else self.root._memory.pinned

    def __repr__(self) -> str:
        if isinstance(self.root, Buffer):
            return f"a moving view of {self.root!r}"
        return "scratch" if self.root.name is None else f"parameter {self.root.name!r}"


def span_of(buffer: Buffer | View) -> Span | Cell:
    return buffer.span if isinstance(buffer, View) else buffer._span


def settle(view: View, base: Buffer, span: Span) -> Buffer:
    """Returns what `view` is when its root is `base` and it lies at `span`."""
    shape = (span[3], *view.shape[1:]) if view.shape else ()
    if (span, shape, view.dtype) == (base._span, base.shape, base.dtype):
        return base
    return base._derive(span, shape, view.dtype)
