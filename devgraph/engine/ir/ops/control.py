"""Loops and branches: the nodes that own blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from devgraph import backend
from devgraph.backend import NO_LIMIT, ArgumentError, Branch, Field, Loop
from devgraph.engine.ir.cells import Table, Values, values_of
from devgraph.engine.ir.ops.base import Bodies, Common, Op, Origin, Record, Translate
from devgraph.engine.ir.views import is_operand, span_of, usable
from devgraph.runtime import Buffer, Device, arguments
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.layout import Span, as_count, describe
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import plain


@dataclass(slots=True)
class While(Record):
    """Runs `body`, a list of nodes, while `flag[0]` is set, and at most `max_iterations` times."""

    flag: Buffer
    body: Sequence[Record]
    max_iterations: int | None = None


@dataclass(slots=True)
class Repeat(Record):
    """Runs `body`, a list of nodes, `count` times."""

    count: int
    body: Sequence[Record]


@dataclass(slots=True)
class If(Record):
    """Runs one of two lists of nodes. `flag` is a number, or a buffer with one element."""

    flag: Any
    then: Sequence[Record]
    otherwise: Sequence[Record] = ()


_R = TypeVar("_R", bound=Record)
_N = TypeVar("_N", Loop, Branch)


class _ControlOp(Op[_R, _N]):
    """Its one buf, if it has any, is the flag."""

    __slots__ = ()
    colour = "#ede9fe"
    why_eager = "the backend's graphs have no loops or branches, so the engine drives them"

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        flag = usable(value.buffer if type(value) is ReadOnly else value, queue, False)
        if flag.dtype.kind not in "biu":
            raise ArgumentError(f"expected a buffer of bools or integers, got one of {flag.dtype}")
        if (old := self.bufs[position]) is not None:
            arguments.check_dtype((old.dtype,), flag.dtype)
        self.addresses[position] = table.derive(_flag_address, flag.dtype.itemsize, span_of(flag))
        self.bufs[position] = flag

    def _fields(self, values: Values) -> tuple[Any, Any, int]:
        """Returns the lowered node's `bufs`, `vals` and `flag_bytes`."""
        flag_bytes = sum(flag.dtype.itemsize for flag in self.bufs if flag is not None)
        return values_of(values, self.addresses), values_of(values, self.packed), flag_bytes

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        return graphs.supports_control


class _LoopOp(_ControlOp[_R, Loop]):
    """Its one val is the most passes that it makes."""

    __slots__ = ()
    node_type = Loop
    body_names = ("body",)

    def lower(self, values: Values, deps: tuple[int, ...], bodies: Bodies = ()) -> Loop:
        return Loop(*self._fields(values), bodies, deps)

    @staticmethod
    def passes(driver: backend.Device, node: Loop) -> Iterator[int]:
        (limit,) = node.vals
        for body in itertools.repeat(0, limit):
            if node.bufs and not is_set(driver, node.bufs[0], node.flag_bytes):
                return
            yield body


class WhileOp(_LoopOp[While]):
    __slots__ = ()
    record_type = While
    stored_as = "while"

    def __init__(self, name: str | None, origin: Origin) -> None:
        super().__init__(name, origin, 1, 1)

    def read(self, record: While, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, (record.flag,), (record.max_iterations,))

    @staticmethod
    def bodies(record: While) -> Sequence[Iterable[Record]]:
        return (record.body,)

    def to_record(self, present: Translate, bodies: list[list[Record]], common: Common) -> While:
        (flag, limit), (body,) = map(present, (*self.bufs, *self.vals)), bodies
        return While(flag, body, limit, **common)

    def _set_val(self, table: Table, position: int, value: object) -> None:
        self.packed[position] = NO_LIMIT if value is None else table.derive(_pass_count, value)
        self.vals[position] = plain(value)

    def argument(self, field: Field, position: int) -> str:
        return "flag" if field == "buf" else "max_iterations"

    @classmethod
    def summary(cls, record: While) -> tuple[str, str]:
        limit = record.max_iterations
        return "while", "" if limit is None else f"at most {limit} times"


class RepeatOp(_LoopOp[Repeat]):
    __slots__ = ()
    record_type = Repeat
    stored_as = "repeat"

    def __init__(self, name: str | None, origin: Origin) -> None:
        super().__init__(name, origin, 0, 1)

    def read(self, record: Repeat, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, (), (record.count,))

    @staticmethod
    def bodies(record: Repeat) -> Sequence[Iterable[Record]]:
        return (record.body,)

    def to_record(self, present: Translate, bodies: list[list[Record]], common: Common) -> Repeat:
        (count,), (body,) = map(present, self.vals), bodies
        return Repeat(count, body, **common)

    def _set_val(self, table: Table, position: int, value: object) -> None:
        self.packed[position] = table.derive(_pass_count, value)
        self.vals[position] = plain(value)

    def argument(self, field: Field, position: int) -> str:
        return "count"

    @classmethod
    def summary(cls, record: Repeat) -> tuple[str, str]:
        return "repeat", f"{record.count} times"


class IfOp(_ControlOp[If, Branch]):
    """A flag in memory is its one buf, and any other flag is its one val."""

    __slots__ = ()
    record_type, node_type = If, Branch
    stored_as = "if"
    body_names = ("then", "otherwise")

    def __init__(self, name: str | None, origin: Origin, in_memory: bool) -> None:
        super().__init__(name, origin, int(in_memory), int(not in_memory))

    @classmethod
    def blank(cls, record: If, device: Device) -> Self:
        return cls(record.name, record._core, is_operand(record.flag))

    def sort(self, flag: object) -> tuple[Sequence[object], Sequence[object]]:
        """Returns the bufs and the vals for a flag."""
        return [flag] * len(self.bufs), [flag] * len(self.vals)

    def read(self, record: If, table: Table, device: Device) -> None:
        self.bind(table, device._core.queue, *self.sort(record.flag))

    @staticmethod
    def bodies(record: If) -> Sequence[Iterable[Record]]:
        return record.then, () if record.otherwise is None else record.otherwise

    def to_record(self, present: Translate, bodies: list[list[Record]], common: Common) -> If:
        (flag,), (then, otherwise) = map(present, (*self.bufs, *self.vals)), bodies
        return If(flag, then, otherwise or (), **common)

    def _set_val(self, table: Table, position: int, value: object) -> None:
        self.packed[position] = table.derive(_truth, value)
        self.vals[position] = plain(value)

    def lower(self, values: Values, deps: tuple[int, ...], bodies: Bodies = ()) -> Branch:
        return Branch(*self._fields(values), bodies, deps)

    @staticmethod
    def passes(driver: backend.Device, node: Branch) -> Iterator[int]:
        taken = is_set(driver, node.bufs[0], node.flag_bytes) if node.bufs else any(node.vals)
        yield 0 if taken else 1

    def argument(self, field: Field, position: int) -> str:
        return "flag"

    @classmethod
    def summary(cls, record: If) -> tuple[str, str]:
        return "if" if is_operand(record.flag) else f"if {describe(record.flag)}", ""


def _flag_address(itemsize: int, span: Span) -> int:
    _, nbytes, _, _ = span
    if nbytes != itemsize:
        raise ArgumentError(f"expected a buffer with one element, got {nbytes // itemsize}")
    return arguments.aligned_address(itemsize, span)


def _pass_count(value: object) -> int:
    return min(as_count(value, "the number of passes"), NO_LIMIT)


def _truth(value: object) -> int:
    if not isinstance(number := plain(value), int | float):
        if is_operand(value):
            raise ArgumentError("it was recorded as a number, and cannot become a buffer")
        hint = "; upload it with device.asarray" if isinstance(value, np.ndarray) else ""
        raise ArgumentError(f"expected a real number or a buffer, got {describe(value)}{hint}")
    return int(number != 0)


def is_set(driver: backend.Device, address: int, nbytes: int) -> bool:
    """Reads a flag back, which waits for all the work so far."""
    flag = np.empty(nbytes, np.uint8)
    driver.download(flag, address)
    return any(flag.data)
