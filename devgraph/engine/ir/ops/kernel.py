"""A kernel launch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self, cast

from devgraph import backend
from devgraph.backend import ArgumentError, Dims, Field, LaunchOptions
from devgraph.engine.ir.cells import Cell, Table, Values, values_of
from devgraph.engine.ir.ops.base import Common, Entries, Op, Origin, Record, Touch, Translate
from devgraph.engine.ir.views import Operand, span_of, usable
from devgraph.runtime import Device, Function, Local, arguments, launch, sizing
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.function import FunctionCore, check_function
from devgraph.runtime.layout import as_count, describe
from devgraph.runtime.outlines import GenericKernel, Outline, exchanged, note_recorded
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import plain
from devgraph.runtime.specializations import assumed_address


@dataclass(slots=True)
class Kernel(Record):
    """A launch of `grid` work-groups with `block` work-items each, or of `size` work-items.

    `bufs` are the kernel's global and constant pointers in declared order, and `vals` its other
    parameters in declared order. `block` may be left out if the kernel fixes it.
    """

    handle: Function | GenericKernel
    grid: Any = None
    block: Any = None
    bufs: Sequence[Any] = ()
    vals: Sequence[Any] = ()
    _: KW_ONLY
    shared_bytes: int = 0
    cluster: Any = None
    attributes: Mapping[str, int] | None = None
    size: Any = None


class KernelOp(Op[Kernel, backend.Kernel]):
    """A launch by size has a `sizing`. If that masks it, `packed` ends with the mask's own vals."""

    __slots__ = ("function", "options", "sizes", "sizing")
    record_type, node_type = Kernel, backend.Kernel
    is_dispatch = True
    stored_as = "kernel"
    colour = "#dbeafe"

    def __init__(self, name: str | None, origin: Origin, function: Function) -> None:
        core = function._core
        super().__init__(name, origin, len(core.pointers), len(core.values))
        self.function = function
        self.options: LaunchOptions = launch.NO_OPTIONS
        self.sizes: Entries = ()
        self.sizing: sizing.Sizing | None = None
        self.writes = core.writes

    def clone(self) -> Self:
        twin = super().clone()
        twin.function, twin.options, twin.sizes = self.function, self.options, self.sizes
        twin.sizing = self.sizing
        return twin

    @staticmethod
    def resolved(record: Kernel, device: Device) -> Kernel:
        """Returns a record with an outline, and all its arguments, in place of a Python kernel."""
        if not isinstance(kernel := record.handle, GenericKernel):
            return record
        if not all(isinstance(given, tuple | list) for given in (record.bufs, record.vals)):
            raise ArgumentError("bufs and vals must be tuples")
        note_recorded(kernel)
        function, args = kernel._core.specialize(
            device, kernel._core.arranged(record.bufs, record.vals)
        )
        bufs = [args[pointer.argument] for pointer in function._core.pointers]
        vals = [args[value.argument] for value in function._core.values]
        return replace(record, handle=function, bufs=bufs, vals=vals)

    @classmethod
    def blank(cls, record: Kernel, device: Device) -> Self:
        function = check_function(record.handle, device)
        return cast(Self, kernel_op(record.name, record._core, function))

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
        extent = self.choose(record.grid, record.size)
        self.set_dims(table, extent + launch.three(record.block, "block"))

    def to_record(self, present: Translate, bodies: object, common: Common) -> Kernel:
        grid, block = self._as_given(*present(self.dims))
        extent = tuple(int(present(n)) for n in self.sizes[:3]) if self.by_size else grid
        return self._record(present, extent, block, common)

    def as_recorded(self, common: Common) -> Kernel:
        return self._record(lambda item: item, self.sizes[:3], self.sizes[3:], common)

    def _record(
        self, present: Translate, extent: Entries, block: Entries, common: Common
    ) -> Kernel:
        return Kernel(
            self.function,
            None if self.by_size else extent,
            block,
            tuple(map(present, self.given())),
            tuple(map(present, self.vals)),
            shared_bytes=self.options.shared_bytes,
            cluster=self.options.cluster,
            attributes=dict(self.options.attributes) or None,
            size=extent if self.by_size else None,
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

    @property
    def launched(self) -> FunctionCore:
        """The kernel that its lowered node runs."""
        return (self.sizing and self.sizing.masked) or self.function._core

    @property
    def by_size(self) -> bool:
        return self.sizing is not None and self.sizing.by_size

    def launch_sizes(self) -> tuple[str, Entries, Entries]:
        return "size" if self.by_size else "grid", self.sizes[:3], self.sizes[3:]

    def choose(self, grid: object, size: object) -> Entries:
        if size is None and grid is not None:
            if self.sizing:
                self.sizing = None
                del self.packed[len(self.vals) :]
            return launch.three(grid, "grid")
        sizing.check_one_of(grid, size)
        self.sizing = sizing.sizing_of(self.function._core)
        return launch.three(size, "size")

    def set_dims(self, table: Table, sizes: Entries) -> None:
        if self.sizing:
            return self._set_size(table, self.sizing, sizes[:3], sizes[3:])
        limits = self.function._core.dim_limits(self.options)
        self.dims = dims = table.derive(launch.launch_dims, limits, *sizes)
        if type(dims) is not Cell:
            grid, block = dims if limits.widening == 1 else self._as_given(*dims)
            sizes = grid + block
        self.sizes = sizes

    def _set_size(self, table: Table, how: sizing.Sizing, size: Entries, block: Entries) -> None:
        limits = how.limits(self.function._core, self.options)
        size = tuple(n if type(n) is Cell else as_count(n, "size") for n in size)
        block = tuple(n if n is None or type(n) is Cell else as_count(n, "block") for n in block)
        chosen = how.block(limits, size) if block == (None, None, None) else block
        self.dims = table.derive(sizing.sized_dims, limits, how.why_not, *size, *chosen)
        self.sizes = size + block
        if how.masked:
            packed = [table.derive(sizing.packed_size, n) for n in size]
            self.packed[len(self.vals) :] = *how.shared_vals(self.options), *packed

    def finish(self, table: Table) -> None:
        core = self.function._core
        if core.may_exceed_local or self.options.shared_bytes:
            pairs = zip(self.packed, core.values, strict=False)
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
        elif self.sizing:
            core, options = self.launched, self.sizing.options(options)
        return backend.Kernel(core.info.handle, grid, block, bufs, vals, deps, options)

    def kernels(self) -> tuple[FunctionCore, FunctionCore]:
        return self.function._core, self.launched

    def needs_open(self) -> object:
        return self.launched.lease if self.sizing else self.function._core.lease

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
        if field == "dims" or (field == "val" and position >= len(self.vals)):
            return "launch size"
        core = self.function._core
        return core.argument((core.pointers if field == "buf" else core.values)[position].argument)

    @classmethod
    def summary(cls, record: Kernel) -> tuple[str, str]:
        extent = f"size {_text(record.size)}" if record.size else f"grid {_text(record.grid)}"
        return record.handle.name, f"{extent}, block {_text(record.block)}"


class OutlinedOp(KernelOp):
    """A launch of a Python kernel. In `packed`, the lengths of its arrays follow the vals.

    It has a `sizing` by grid too, since that holds the kernel that runs.
    """

    __slots__ = ()

    def __init__(self, name: str | None, origin: Origin, function: Function) -> None:
        super().__init__(name, origin, function)
        self.packed += [b""] * len(self._outline.lengths)

    @property
    def _outline(self) -> Outline:
        return cast(Outline, self.function._core)

    def _as_given(self, grid: Dims, block: Dims) -> tuple[Dims, Dims]:
        return exchanged(self._outline.axes, grid), exchanged(self._outline.axes, block)

    def _set_buf(self, table: Table, queue: Queue, position: int, value: object) -> None:
        super()._set_buf(table, queue, position, value)
        self._outline.check_array(position, operand := self.bufs[position])
        for place, (owner, axis) in enumerate(self._outline.lengths, len(self.vals)):
            if owner == position and operand is not None:
                self.packed[place] = table.derive(sizing.packed_size, operand.shape[axis])

    def choose(self, grid: object, size: object) -> Entries:
        sizing.check_one_of(grid, size)
        self.sizing = self._outline.variant(size is not None)
        return launch.three(size, "size") if self.by_size else launch.three(grid, "grid")

    def set_dims(self, table: Table, sizes: Entries) -> None:
        outline, how, what = self._outline, self.sizing, "size" if self.by_size else "grid"
        assert how
        extent = tuple(n if type(n) is Cell else as_count(n, what) for n in sizes[:3])
        block = tuple(
            n if n is None or type(n) is Cell else as_count(n, "block") for n in sizes[3:]
        )
        self.dims = outline.dims(table.derive, how, self.options, extent, block)
        self.sizes = extent + block
        del self.packed[len(self.vals) + len(outline.lengths) :]
        if how.takes_size:
            size = exchanged(outline.axes, extent)
            self.packed += [table.derive(sizing.packed_size, n) for n in size]


def kernel_op(name: str | None, origin: Origin, function: Function) -> KernelOp:
    return (OutlinedOp if isinstance(function._core, Outline) else KernelOp)(name, origin, function)


def _text(dims: Dims) -> str:
    return "x".join(map(str, dims)).removesuffix("x1").removesuffix("x1")
