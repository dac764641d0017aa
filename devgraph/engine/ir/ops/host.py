"""A call of a Python function, in its place among the device's work."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from devgraph.backend import ArgumentError, Field
from devgraph.engine.ir.cells import Cell, Table, Values, gather
from devgraph.engine.ir.ops.base import Common, Edit, Memo, Op, Origin, Present, Record, Translate
from devgraph.engine.ir.views import Operand, View, is_operand, usable
from devgraph.runtime import Device, Local
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.layout import Symbolic, describe
from devgraph.runtime.lending import Lender
from devgraph.runtime.queue import Queue

_CONTAINERS = (tuple, list, dict, set, frozenset, slice, Local, ReadOnly)


@dataclass(slots=True)
class Host(Record):
    """Calls `function(*args)`, with a NumPy array in place of each buffer."""

    function: Callable[..., object]
    args: Sequence[Any] = ()


class HostNode(NamedTuple):
    """A lowered host step. No backend gets one, and its one val is the op itself."""

    vals: tuple[HostOp]
    deps: tuple[int, ...]


class HostOp(Op[Host, HostNode]):
    """Its bufs are the buffers among the arguments, and its vals the others.

    It has no sites, since it reads its cells when it is called.

    Attributes:
        places: For "buf" and for "val", the place of each among the arguments.
    """

    __slots__ = ("_args", "_cells", "_spans", "function", "places")
    record_type: ClassVar[type[Host]] = Host
    node_type: ClassVar[type] = HostNode
    colour = "#fee2e2"
    noun = "host step"
    why_eager = "host steps run in Python, so the engine drives the work around them"
    takes_pinned = on_host = keeps_order = True

    def __init__(
        self, name: str | None, origin: Origin, function: object, in_memory: Sequence[bool]
    ) -> None:
        """`in_memory` says for each argument whether it is a buffer."""
        super().__init__(name, origin, sum(in_memory), len(in_memory) - sum(in_memory))
        self.function = _checked(function)
        self.places = {
            "buf": [place for place, is_buffer in enumerate(in_memory) if is_buffer],
            "val": [place for place, is_buffer in enumerate(in_memory) if not is_buffer],
        }

    def clone(self) -> Self:
        """The clone can be called once it is finished again."""
        twin = super().clone()
        twin.function, twin.places = self.function, self.places
        return twin

    @staticmethod
    def check_device(device: Device) -> None:
        """Raises if the device cannot have such a step."""

    @classmethod
    def blank(cls, record: Host, device: Device) -> Self:
        cls.check_device(device)
        if not isinstance(record.args, tuple | list):
            raise ArgumentError(f"args must be a tuple, got {describe(record.args)}")
        return cls(record.name, record._core, record.function, [*map(is_operand, record.args)])

    def sort(self, args: Sequence[object]) -> tuple[list[object], list[object]]:
        """Returns the bufs and the vals among the arguments."""
        return [args[i] for i in self.places["buf"]], [args[i] for i in self.places["val"]]

    def read(self, record: Host, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, *self.sort(record.args))

    def to_record(self, present: Translate, bodies: object, common: Common) -> Host:
        args = tuple(map(present, self._merged(self.given())))
        return self.record_type(self.function, args, **common)

    def _merged(self, bufs: Sequence[object]) -> list[object]:
        """The reverse of `sort`."""
        places = self.places["buf"] + self.places["val"]
        found = dict(zip(places, (*bufs, *self.vals), strict=True))
        return [found[place] for place in range(len(found))]

    def given(self) -> Sequence[Operand | ReadOnly | None]:
        return [b if self.writes >> place & 1 else ReadOnly(b) for place, b in enumerate(self.bufs)]

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        written = type(value) is not ReadOnly
        buffer = value.buffer if type(value) is ReadOnly else value
        self._store(table, position, usable(buffer, queue, self.takes_pinned), 1)
        self.writes = self.writes & ~(1 << position) | written << position

    def _set_val(self, table: Table, position: int, value: object) -> None:
        if is_operand(value):
            raise ArgumentError("it was not recorded as a buffer, and cannot become one")
        if type(value) is not Cell and (found := _symbol_in(value)) is not None:
            raise ArgumentError(f"{found!r} must be an argument of its own, given to its builder")
        self.vals[position] = value
        self.packed[position] = value if type(value) is Cell else 0

    def finish(self, table: Table) -> None:
        spans = [operand.span for operand in self.bufs if type(operand) is View]
        self._args = self._merged([None] * len(self.bufs))
        self._cells = [(place, arg) for place, arg in enumerate(self._args) if type(arg) is Cell]
        # The value of this cell is a new tuple whenever a buffer has moved.
        self._spans = table.derive(gather, *spans)
        self.check = table.derive(gather, self._spans, *[cell for _, cell in self._cells])

    def sites(self) -> Iterator[tuple[Field, int, object]]:
        return iter(())

    def changed_sites(self, old: Self, moved: list[int], own: dict[int, object]) -> list[Edit]:
        return [("val", 0, self)]

    def lower(self, values: Values, deps: tuple[int, ...], bodies: object = ()) -> HostNode:
        node: HostNode = self.node_type((self,), deps)
        return node

    def call(self, queue: Queue, values: Values, bindings: Present, memo: Memo) -> None:
        args = self._args
        if self._cells:
            args = args[:]
            for place, cell in self._cells:
                args[place] = values[cell.index]
        if not queue.synchronous:
            queue.synchronize()
        if not self.bufs:
            self.function(*args)
            return
        spans = values[self._spans.index] if type(self._spans) is Cell else self._spans
        lent_for, lender = memo.get(self) or (None, None)
        if lender is None or lent_for is not spans:
            buffers = zip(self.places["buf"], map(bindings.present, self.given()), strict=True)
            lender = Lender(queue, dict(buffers))
            memo[self] = spans, lender
        try:
            lender.call(self.function, args[:])
        finally:
            if lender.is_kept():
                del memo[self]
                lender.hand_over(map(bindings.present, self.bufs))

    @property
    def title(self) -> str:
        return f"{self.noun} {_name(self.function)}"

    def argument(self, field: Field, position: int) -> str:
        return f"argument {self.places[field][position]}"

    @classmethod
    def summary(cls, record: Host) -> tuple[str, str]:
        return f"{cls.noun} {_name(record.function)}", ""


def _checked(function: object) -> Callable[..., object]:
    if not callable(function):
        raise ArgumentError(f"a step takes a function first, got {describe(function)}")
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(test(function) for test in tests):
        raise ArgumentError("a generator or an async function does nothing when it is called")
    return function


def _symbol_in(value: object) -> Symbolic | None:
    """Looks through an argument's containers for something that would arrive with no value."""
    todo, seen = [value], set()
    while todo:
        item = todo.pop()
        if isinstance(item, Symbolic):
            return item
        if id(item) not in seen and isinstance(item, _CONTAINERS):
            seen.add(id(item))
            todo += gc.get_referents(item)
    return None


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
