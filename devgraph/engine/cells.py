"""Values that depend on parameters, as a table of cells with each distinct one stored once."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from devgraph.runtime.launch import DimLimits
from devgraph.runtime.layout import Symbolic

Step = tuple[int, Callable[..., Any], Callable[[list[Any]], Any]]
"""One cell's evaluation: `values[out] = function(*fetch(values))`."""


class Cell(Symbolic):
    """A place in a table: a source, or `function` of the cells numbered `inputs`."""

    __slots__ = ("function", "index", "inputs")

    def __init__(
        self, index: int, function: Callable[..., Any] | None, inputs: tuple[int, ...]
    ) -> None:
        self.index = index
        self.function = function
        self.inputs = inputs

    def __repr__(self) -> str:
        return "a scalar parameter or expression"

    def step(self) -> Step:
        assert self.function is not None
        first = self.inputs[0]
        alone = len(self.inputs) == 1
        fetch = itemgetter(slice(first, first + 1)) if alone else itemgetter(*self.inputs)
        return self.index, self.function, fetch


class Table:
    """Cells and their present values. A cell's inputs always come before it."""

    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self.values: list[Any] = []
        self._known: dict[object, Cell] = {}

    def source(self, value: Any) -> Cell:
        """Returns a new cell whose value is set from outside."""
        return self._append(None, (), value)

    def derive(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Returns the cell for `function(*inputs)`, or just the result if no input is a cell.

        So one piece of checking code serves both fixed arguments and patched ones.
        """
        for item in inputs:
            if type(item) is Cell:
                break
        else:
            return function(*inputs)
        indices = tuple([(x if type(x) is Cell else self.constant(x)).index for x in inputs])
        key = (id(function), indices)
        cell = self._known.get(key)
        if cell is None:
            value = function(*[self.values[index] for index in indices])
            cell = self._known[key] = self._append(function, indices, value)
        return cell

    def value(self, item: Any) -> Any:
        """Returns a cell's present value, and anything else as it is."""
        return self.values[item.index] if type(item) is Cell else item

    def upstream(self, indices: Iterable[int]) -> list[int]:
        """Returns these cells and all that they depend on, in order."""
        return closure(indices, lambda index: self.cells[index].inputs)

    def evaluate(self, items: Iterable[Any]) -> None:
        """Computes the cells among `items` afresh, and all that they depend on."""
        for index in self.upstream(item.index for item in items if type(item) is Cell):
            cell = self.cells[index]
            if cell.function:
                self.values[index] = cell.function(*[self.values[each] for each in cell.inputs])

    def clone(self) -> Table:
        twin = Table()
        twin.cells, twin.values, twin._known = self.cells[:], self.values[:], dict(self._known)
        return twin

    def constant(self, value: Any) -> Cell:
        """Returns the cell that always holds `value`."""
        key = (type(value), _identity(value))
        if key not in self._known:
            self._known[key] = self.source(value)
        return self._known[key]

    def _append(
        self, function: Callable[..., Any] | None, inputs: tuple[int, ...], value: Any
    ) -> Cell:
        cell = Cell(len(self.cells), function, inputs)
        self.cells.append(cell)
        self.values.append(value)
        return cell


def _identity(value: Any) -> object:
    """Equality is too loose for constants: 1 == 1.0 == True, and 0.0 == -0.0."""
    if isinstance(value, int) or type(value) is DimLimits:
        return value
    if isinstance(value, float):
        return struct.pack("d", value)
    if isinstance(value, tuple):
        return tuple([(type(item), _identity(item)) for item in value])
    return id(value)


def closure(start: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> list[int]:
    """Returns `start` and all that can be reached from it, sorted."""
    found = set(start)
    todo = list(found)
    while todo:
        for index in neighbours(todo.pop()):
            if index not in found:
                found.add(index)
                todo.append(index)
    return sorted(found)
