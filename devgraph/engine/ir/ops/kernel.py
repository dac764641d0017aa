"""A kernel launch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from devgraph import backend
from devgraph.backend import ArgumentError, Dims, Field, LaunchOptions
from devgraph.engine.ir.cells import Cell, Table, Values, values_of
from devgraph.engine.ir.ops.base import Common, Op, Origin, Record, Touch, Translate
from devgraph.engine.ir.views import Operand, span_of, usable
from devgraph.runtime import Device, Function, Local, arguments, launch
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.function import check_function
from devgraph.runtime.layout import describe
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import plain
from devgraph.runtime.specializations import assumed_address


@dataclass(slots=True)
class Kernel(Record):
    """A launch of `grid` work-groups with `block` work-items each.

    `bufs` are the kernel's global and constant pointers in declared order, and `vals` its other
    parameters in declared order. `block` may be left out if the kernel fixes it.
    """

    handle: Function
    grid: Any
    block: Any = None
    bufs: Sequence[Any] = ()
    vals: Sequence[Any] = ()
    _: KW_ONLY
    shared_bytes: int = 0
    cluster: Any = None
    attributes: Mapping[str, int] | None = None


class KernelOp(Op[Kernel, backend.Kernel]):
    __slots__ = ("function", "options", "sizes")
    record_type, node_type = Kernel, backend.Kernel
    colour = "#dbeafe"

    def __init__(self, name: str | None, origin: Origin, function: Function) -> None:
        core = function._core
        super().__init__(name, origin, len(core.pointers), len(core.values))
        self.function = function
        self.options: LaunchOptions = launch.NO_OPTIONS
        self.sizes: tuple[int | Cell, ...] = ()
        self.writes = core.writes

    def clone(self) -> Self:
        twin = super().clone()
        twin.function, twin.options, twin.sizes = self.function, self.options, self.sizes
        return twin

    @classmethod
    def blank(cls, record: Kernel, device: Device) -> Self:
        return cls(record.name, record._core, check_function(record.handle, device))

    def read(self, record: Kernel, table: Table, device: Device) -> None:
        core = self.function._core
        for what, given, wanted in (
            ("bufs", record.bufs, core.pointers),
            ("vals", record.vals, core.values),
        ):
            if not isinstance(given, (tuple, list)):
                raise ArgumentError(f"{what} must be a tuple, got {describe(given)}")
            if len(given) != len(wanted):
                declared = ", ".join(core.argument(each.argument) for each in wanted)
                raise ArgumentError(f"expected {len(wanted)} {what} [{declared}], got {len(given)}")
        self.options = launch.launch_options(
            device.name, device._core.info, record.shared_bytes, record.cluster, record.attributes
        )
        self.bind(table, core.queue, record.bufs, record.vals)
        self.set_dims(
            table, launch.three(record.grid, "grid") + launch.three(record.block, "block")
        )

    def to_record(self, present: Translate, bodies: object, common: Common) -> Kernel:
        grid, block = self._as_given(*present(self.dims))
        return Kernel(
            self.function,
            grid,
            block,
            tuple(map(present, self.given())),
            tuple(map(present, self.vals)),
            shared_bytes=self.options.shared_bytes,
            cluster=self.options.cluster,
            attributes=dict(self.options.attributes) or None,
            **common,
        )

    def _as_given(self, grid: Dims, block: Dims) -> tuple[Dims, Dims]:
        """Returns the user's grid and block, from those that the backend gets."""
        if settled := self.function._core.specialization:
            x, y, z = grid
            grid = x // settled.widening, y, z
        return grid, block

    def rebind(self, table: Table, queue: Queue, translate: Translate) -> None:
        super().rebind(table, queue, translate)
        self.set_dims(table, tuple(map(translate, self.sizes)))

    def given(self) -> Sequence[Operand | ReadOnly | None]:
        promised = self.function._core.writes & ~self.writes
        if not promised:
            return self.bufs
        return [ReadOnly(b) if promised >> place & 1 else b for place, b in enumerate(self.bufs)]

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        core = self.function._core
        if type(value) is ReadOnly:
            value = value.buffer
            self.writes &= ~(1 << position)
        elif self.writes != core.writes:
            self.writes |= core.writes & 1 << position
        if value is None:
            self.bufs[position], self.addresses[position] = None, 0
            return
        pointer = core.pointers[position]
        operand = usable(value, queue, False)
        arguments.check_dtype(pointer.dtypes, operand.dtype)
        if pointer.item_bytes:
            core.check_items(pointer.argument, operand.dtype, operand.shape)
        if pointer.assumed:
            address = table.derive(assumed_address, pointer.assumed, span_of(operand))
            self.bufs[position], self.addresses[position] = operand, address
        else:
            self._store(table, position, operand, pointer.align)

    def _set_val(self, table: Table, position: int, value: object) -> None:
        pack = self.function._core.values[position].pack
        if pack is None:
            self.packed[position] = table.derive(arguments.local_bytes, arguments.local_size(value))
        else:
            self.packed[position] = table.derive(pack, value)
        self.vals[position] = value if type(value) in (int, float, Cell, Local) else plain(value)

    def launch_sizes(self) -> tuple[int | Cell, ...]:
        return self.sizes

    def set_dims(self, table: Table, sizes: tuple[int | Cell, ...]) -> None:
        limits = self.function._core.dim_limits(self.options)
        self.dims = dims = table.derive(launch.launch_dims, limits, *sizes)
        if type(dims) is not Cell:
            grid, block = dims if limits.widening == 1 else self._as_given(*dims)
            sizes = grid + block
        self.sizes = sizes

    def finish(self, table: Table) -> None:
        core = self.function._core
        if core.may_exceed_local or self.options.shared_bytes:
            pairs = zip(self.packed, core.values, strict=True)
            self.check = table.derive(
                launch.check_local_total,
                core.max_local_bytes,
                core.info.local_bytes + self.options.shared_bytes,
                core.local_aligns,
                *(size for size, value in pairs if value.pack is None),
            )

    def touches(self) -> Iterator[Touch]:
        yield from super().touches()
        for name, variable, written in self.function._core.variables:
            yield name, variable, written, None

    def lower(self, values: Values, deps: tuple[int, ...], bodies: object = ()) -> backend.Kernel:
        assert self.dims is not None
        grid, block = values[self.dims.index] if type(self.dims) is Cell else self.dims
        bufs, vals = values_of(values, self.addresses), values_of(values, self.packed)
        core, options = self.function._core, self.options
        if core.specialization:
            options = core.specialization.complete(options)
        return backend.Kernel(core.info.handle, grid, block, bufs, vals, deps, options)

    def needs_open(self) -> object:
        return self.function._core.lease

    @staticmethod
    def declared_by(graphs: backend.Graphs) -> bool:
        return True

    @staticmethod
    def run(driver: backend.Device, node: backend.Kernel) -> None:
        if 0 not in node.grid:
            driver.launch(node)

    @property
    def title(self) -> str:
        return f"kernel {self.function.name}"

    def argument(self, field: Field, position: int) -> str:
        if field == "dims":
            return "launch size"
        core = self.function._core
        return core.argument((core.pointers if field == "buf" else core.values)[position].argument)

    @classmethod
    def summary(cls, record: Kernel) -> tuple[str, str]:
        return record.handle.name, f"grid {_text(record.grid)}, block {_text(record.block)}"


def _text(dims: Dims) -> str:
    return "x".join(map(str, dims)).removesuffix("x1").removesuffix("x1")
