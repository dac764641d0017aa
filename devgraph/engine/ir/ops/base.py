"""What all kinds of node have, and the rules that each kind's class gives.

A node has three forms. Its *record* is what users give to `devgraph.build` and get from
`graph.nodes`. Its *op* is what the engine works on, with checked arguments that may be cells. Its
*lowered node* is the plain data that a backend gets. No other module asks which kind an op is.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypedDict, TypeVar

from devgraph import backend
from devgraph.backend import ArgumentError, Dims, Error, Field, UnsupportedError
from devgraph.engine.ir.cells import Cell, Table, Values
from devgraph.engine.ir.views import Operand, View
from devgraph.runtime import Device, arguments
from devgraph.runtime.arguments import ReadOnly, TensorGiven, within
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.layout import Span, describe
from devgraph.runtime.messages import OWN_MODULES
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing import tensors

Origin = tuple[str, int]
"""The file and line that recorded a node."""

Touch = tuple[int | str, Operand, bool, int | None]
"""One use of memory, as `(position, operand, written, limit)`.

The position is among the op's `bufs`, or is the name of a program's variable. Only the first
`limit` bytes are used, or all of them if it is None.
"""

Translate = Callable[[Any], Any]
"""Returns an argument with its cells and views replaced, and anything else unchanged."""


Edit = tuple[Field, int, object]
"""The field and position of one of a node's sites, and its new value or its new cell."""

Bodies = Sequence[Sequence[backend.Node]]
"""An op's blocks, lowered."""

Entries = tuple[int | Cell | None, ...]
"""A launch's grid, size or block along each axis. A block that was left out has None."""

Memo = dict[object, Any]
"""What host steps prepare once and use in many calls, by op. An edit empties it."""


class Present(Protocol):
    def present(self, item: object) -> Any:
        """A `Translate` that gives a cell's present value, and the buffer that a view now is."""


def caller() -> Origin:
    """Returns the file and line of the nearest caller outside devgraph."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(OWN_MODULES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def is_zero(size: object) -> bool:
    """Whether a count, or a `(grid, block)`, leaves a node with nothing to do."""
    if type(size) is tuple:
        grid, _ = size
        return 0 in grid
    return not size


@dataclass(slots=True)
class Record:
    """What all nodes have.

    Attributes:
        deps: Indices of the nodes that this one follows. None infers them from byte ranges.
        name: For messages, drawings and profiles.
        check_races: False lets this node be unordered with nodes that it conflicts with.
    """

    _: KW_ONLY
    deps: Sequence[int] | None = None
    name: str | None = None
    check_races: bool = True
    _core: Origin = field(default_factory=caller, repr=False, compare=False)


class Common(TypedDict):
    """The keywords that every record takes."""

    deps: Sequence[int]
    name: str | None
    check_races: bool
    _core: Origin


_R = TypeVar("_R", bound=Record)
_N = TypeVar("_N")


class Op(Generic[_R, _N]):
    """One checked node. A subclass is a kind of node, and defining it makes that kind known.

    An op does not change once it is in a block. An edit replaces it with a clone.

    Attributes:
        bufs: With `vals`, the arguments as they were given. `set_buf` and `set_val` count in them.
        writes: Has bit `position` set for each of `bufs` that is written.
        addresses: With `packed` and `dims`, what the backend gets for bufs, vals and launch size.
        check: The cell of a check across several arguments, whose result no backend needs.
        blocks: The blocks that it owns. Its parent sees their accesses as its own.
        deps: The predecessors that were named.
        infer_before: Edges to conflicting ops below this index are inferred.
        checked: Whether conflicts with later ops, and earlier ones not inferred, are races.
    """

    __slots__ = (
        "addresses",
        "blocks",
        "bufs",
        "check",
        "checked",
        "deps",
        "dims",
        "infer_before",
        "name",
        "origin",
        "packed",
        "vals",
        "writes",
    )
    record_type: ClassVar[type[Record]]
    node_type: ClassVar[type]
    """The lowered node's class. One that holds lowered blocks lists them in a field, `bodies`.

    The cycle collector cannot see a backend's graphs, so a node that a backend gets must hold
    nothing that leads to the graph. Kinds that share a class share the rules that take only a node.
    """
    body_names: ClassVar[tuple[str, ...]] = ()
    """What drawings call each of its blocks."""
    on_host: ClassVar[bool] = False
    """Whether it runs through `call`. Its lowered node then has the op as its one val."""
    keeps_order: ClassVar[bool] = False
    """Whether it follows the earlier ops that have this too, whatever they touch."""
    why_eager: ClassVar[str | None] = None
    """Words for `stats.reason` where it is not declared, in place of the usual ones."""
    is_dispatch: ClassVar[bool] = False
    """Whether `stats.dispatches` counts it."""
    stored_as: ClassVar[str | None] = None
    """Its name in a stored graph, where its record's fields follow. None if it cannot be stored."""
    colour: ClassVar[str] = "#f3f4f6"
    takes_pinned: ClassVar[bool] = False
    """Whether its bufs may be pinned host memory."""
    size_position: ClassVar[int | None] = None
    """The lowered val that is 0 when there is nothing to do."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "record_type" in vars(cls):  # Without one, it is a base that several kinds share.
            _KINDS[cls.record_type] = _KINDS[cls.node_type] = cls
        elif "node_type" in vars(cls):
            _KINDS[cls.node_type] = cls

    def __init__(self, name: str | None, origin: Origin, bufs: int = 0, vals: int = 0) -> None:
        self.name = name
        self.origin = origin
        self.bufs: list[Operand | None] = [None] * bufs
        self.addresses: list[int | Cell] = [0] * bufs
        self.vals: list[object] = [None] * vals
        self.packed: list[bytes | int | Cell] = [0] * vals
        self.dims: tuple[Dims, Dims] | Cell | None = None
        self.check: object = None
        self.blocks: tuple[Block, ...] = ()
        self.writes = 0
        self.deps: tuple[int, ...] = ()
        self.infer_before = 0
        self.checked = True

    def clone(self) -> Self:
        """Returns a copy. A kind with attributes of its own extends this."""
        twin = object.__new__(type(self))
        twin.name, twin.origin, twin.writes = self.name, self.origin, self.writes
        twin.deps, twin.infer_before, twin.checked = self.deps, self.infer_before, self.checked
        twin.bufs, twin.addresses, twin.blocks = self.bufs[:], self.addresses[:], self.blocks
        twin.vals, twin.packed = self.vals[:], self.packed[:]
        twin.dims, twin.check = self.dims, self.check
        return twin

    # Its record.

    @staticmethod
    def resolved(record: _R, device: Device) -> _R:
        """Returns the record that `blank` and `read` get in place of the user's."""
        return record

    @classmethod
    def blank(cls, record: _R, device: Device) -> Self:
        """Returns the op for a record, still without its arguments."""
        return cls(record.name, record._core)

    def read(self, record: _R, table: Table, device: Device) -> None:
        """Checks and stores a record's arguments."""

    @staticmethod
    def bodies(record: _R) -> Sequence[Iterable[Record]]:
        """Returns the lists of records that become `blocks`."""
        return ()

    def to_record(self, present: Translate, bodies: list[list[Record]], common: Common) -> _R:
        """Returns its record, with the values that `present` gives for cells and views."""
        raise NotImplementedError

    def as_recorded(self, common: Common) -> _R:
        """Returns a record with its cells and views in it and empty bodies, which `read` takes."""
        return self.to_record(lambda item: item, [[] for _ in self.blocks], common)

    # Its arguments.

    def bind(
        self, table: Table, queue: Queue, bufs: Iterable[object], vals: Iterable[object]
    ) -> None:
        """Checks and stores all arguments."""
        for position, value in enumerate(bufs):
            self.set_buf(table, queue, position, value)
        for position, value in enumerate(vals):
            self.set_val(table, position, value)
        self.finish(table)

    def rebind(self, table: Table, queue: Queue, translate: Translate) -> None:
        """Moves a clone into another recording, and checks its arguments afresh there."""
        self.bind(table, queue, map(translate, self.given()), map(translate, self.vals))

    def given(self) -> Sequence[Operand | ReadOnly | None]:
        """Returns `bufs` as `set_buf` would take them again."""
        return self.bufs

    def set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        try:
            try:
                return self._set_buf(table, queue, position, value)
            except TensorGiven:
                pass
            self._set_buf(table, queue, position, tensors.share_argument(queue, value))
            if self.writes >> position & 1 and tensors.is_lazy(value):
                raise tensors.immutable_error()
        except Error as error:
            raise within(self.argument("buf", position), error) from error.__cause__

    def set_val(self, table: Table, position: int, value: object) -> None:
        try:
            self._set_val(table, position, value)
        except Error as error:
            raise within(self.argument("val", position), error) from error.__cause__

    def launch_sizes(self) -> tuple[str, Entries, Entries]:
        """Returns "grid" or "size", the three entries of that, and the three of the block."""
        raise ArgumentError("only a kernel has launch dims")

    def choose(self, grid: object, size: object) -> Entries:
        """Makes it a launch by whichever of the two is given, and returns that one's entries."""
        raise NotImplementedError

    def set_dims(self, table: Table, sizes: Entries) -> None:
        """Takes the entries of the grid or the size, and then those of the block."""
        raise NotImplementedError

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        raise NotImplementedError

    def _set_val(self, table: Table, position: int, value: object) -> None:
        raise NotImplementedError

    def _store(self, table: Table, position: int, operand: Operand, align: int) -> None:
        if type(operand) is View:
            self.addresses[position] = table.cell(arguments.aligned_address, (align, operand.span))
        else:
            self.addresses[position] = arguments.aligned_address(align, operand._core.span)
        self.bufs[position] = operand

    def finish(self, table: Table) -> None:
        """Makes the checks that involve several arguments."""

    def refit(self, table: Table) -> dict[int, object]:
        """Like `finish`, after an edit. Returns new values for cells that the op alone uses."""
        self.finish(table)
        return {}

    def sources(self) -> dict[int, object]:
        """Returns the value of each source cell that `refit` has made."""
        return {}

    def clearance(self, moving: Collection[int]) -> tuple[Cell, Cell, list[Span]] | None:
        """Returns `(cell, span, others)` if one of its cells rarely needs evaluating.

        That cell must stay the same while `span`, one of the `moving` cells, keeps its size and
        overlaps none of `others`.
        """
        return None

    # Its accesses and sites.

    def touches(self) -> Iterator[Touch]:
        """Yields the memory that it uses itself, without that of its blocks."""
        for position, operand in enumerate(self.bufs):
            if operand is not None:
                yield position, operand, bool(self.writes >> position & 1), None

    def resized(self, old: Self) -> Iterable[int]:
        """Returns the positions at which an edit has changed the limit of a touch."""
        return ()

    def sites(self) -> Iterator[tuple[Field, int, object]]:
        """Yields the field and position of each site, with its fixed value or its cell."""
        for position, address in enumerate(self.addresses):
            yield "buf", position, address
        for position, packed in enumerate(self.packed):
            yield "val", position, packed
        if self.dims is not None:
            yield "dims", 0, self.dims

    def changed_sites(self, old: Self, moved: list[int], own: dict[int, object]) -> list[Edit]:
        """Returns the sites that an edit has changed.

        `moved` are the positions of the bufs that lie elsewhere, and `own` is from `refit`.
        """
        sites: list[Edit] = []
        for position in moved:
            sites.append(("buf", position, self.addresses[position]))
        for position, packed in enumerate(self.packed):
            if packed != old.packed[position]:
                sites.append(("val", position, packed))
            elif moved and type(packed) is Cell and packed.index in own:
                sites.append(("val", position, own[packed.index]))
        if self.dims != old.dims:
            sites.append(("dims", 0, self.dims))
        return sites

    # Its lowered node.

    def lower(self, values: Values, deps: tuple[int, ...], bodies: Bodies = ()) -> _N:
        """Returns its lowered node, given each of its blocks already lowered."""
        raise NotImplementedError

    def has_no_work(self, values: Values) -> bool:
        """Whether its grid, or the val at `size_position`, is zero."""
        size: object = self.dims
        if size is None:
            size = 1 if self.size_position is None else self.packed[self.size_position]
        return is_zero(values[size.index] if type(size) is Cell else size)

    def kernels(self) -> tuple[FunctionCore, FunctionCore] | None:
        """For a launch, returns the kernel that it was given, and the one that runs."""
        return None

    def needs_open(self) -> object:
        """Returns what must stay alive, besides memory, for as long as a backend holds the node."""
        return None

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        """Whether a backend's graphs take this kind. If not, the engine uses a rule below."""
        return False

    @classmethod
    def why_undeclared(cls, node: _N) -> str:
        """Returns the words for `stats.reason` where a node is not declared."""
        return cls.why_eager or f"the backend's graphs have no {type(node).__name__} nodes"

    @staticmethod
    def run(driver: backend.Device, node: _N) -> None:
        """Queues a lowered node's work with eager calls."""
        raise NotImplementedError

    @staticmethod
    def passes(driver: backend.Device, node: _N) -> Iterator[int]:
        """For a kind with blocks: yields the index of the one to run next, until there is none."""
        raise NotImplementedError

    def call(self, queue: Queue, values: Values, bindings: Present, memo: Memo) -> None:
        """For a kind that is `on_host`: does its work, without the device's lock."""
        raise NotImplementedError

    # Its description.

    @property
    def title(self) -> str:
        return self.record_type.__name__.lower()

    def label(self, index: int) -> str:
        """Names the node in a message."""
        name = "" if not isinstance(self.name, str) else f" {self.name!r}"
        file, line = self.origin
        return f"node {index}{name} ({self.title}, recorded at {file}:{line})"

    def argument(self, field: Field, position: int) -> str:
        """Names one of the node's arguments in a message."""
        raise NotImplementedError

    @classmethod
    def summary(cls, record: _R) -> tuple[str, str]:
        """Returns what a listed node does, and its size, for drawings and profiles."""
        return cls.record_type.__name__.lower(), ""


AnyOp = Op[Any, Any]

Block = list[AnyOp]
"""Ops in recorded order. `deps` and `infer_before` count within one block."""

_KINDS: dict[type, type[AnyOp]] = {}


def kind_of_record(record: object) -> type[AnyOp]:
    if isinstance(record, Record):
        for base in type(record).__mro__:
            if base in _KINDS:
                return _KINDS[base]
    raise ArgumentError(f"expected a node, such as a Kernel or a Copy, got {describe(record)}")


def stored_kinds() -> dict[str, type[AnyOp]]:
    return {kind.stored_as: kind for kind in _KINDS.values() if kind.stored_as}


def kind_of_node(node_type: type) -> type[AnyOp]:
    if node_type not in _KINDS:
        raise UnsupportedError(f"the engine has no rules for a node of type {node_type.__name__}")
    return _KINDS[node_type]
