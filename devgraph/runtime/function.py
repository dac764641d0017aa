"""A program's kernels, and how to bind their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from devgraph import backend
from devgraph.backend import ArgumentError, LaunchOptions, Param, UnsupportedError
from devgraph.runtime.arguments import accepted_dtypes, item_bytes, odd_item_bytes, unknown
from devgraph.runtime.buffer import Buffer, as_host_array
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.launch import DimLimits
from devgraph.runtime.layout import DType, HostArray, describe
from devgraph.runtime.messages import warn
from devgraph.runtime.modules import Code
from devgraph.runtime.origins import ProgramSource
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import LAYOUT_ADVICE, Packer, param_packer
from devgraph.runtime.specializations import Assumed, Specialization

_T = TypeVar("_T")


class Pointer(NamedTuple):
    """How to bind one of a kernel's bufs. `item_bytes` is 0 if the dtypes say all that matters."""

    argument: int
    dtypes: tuple[DType | str, ...] | None
    align: int
    const: bool
    item_bytes: int
    assumed: Assumed | None


class Value(NamedTuple):
    """How to bind one of a kernel's vals. A local pointer has no packer."""

    argument: int
    pack: Packer | None


class ProgramVariable(NamedTuple):
    """A program's global variable, which each of its kernels is taken to use."""

    name: str
    buffer: Buffer
    written: bool


class FunctionCore:
    """What the other layers of devgraph see of a kernel.

    Attributes:
        code: Its program. The outline of a Python kernel has none.
        lease: Keeps the program loaded.
        writes: Has a bit set for each of `pointers` that is not const.
        may_exceed_local: Whether each launch's local memory must be added up and checked.
        specialization: What another library has settled for its kernel.
        origin: Its program's source, unless that came as a binary.
        derived: What `derive` has made, by the function that made it.
        axes: The user's axis for each of the device's.
    """

    axes: backend.Dims = (0, 1, 2)

    def __init__(
        self,
        device: PublicDevice,
        name: str,
        info: backend.KernelInfo,
        code: Code | None,
        variables: tuple[ProgramVariable, ...],
        specialization: Specialization | None = None,
        origin: ProgramSource | None = None,
    ) -> None:
        self.specialization, self.origin = specialization, origin
        self.derived: dict[object, object] = {}
        settled = specialization or Specialization()
        self.spreads_tuples = settled.spreads_tuples
        self.device, self.name, self.info = device, name, info
        self.code, self.variables = code, variables
        self.lease = code and code.lease
        self.queue: Queue = device._core.queue
        self.max_local_bytes: int = device.max_local_bytes
        self.pointers = tuple(
            Pointer(
                place,
                accepted_dtypes(param),
                max(param.align, 1),
                param.const,
                item_bytes(param),
                settled.pointers.get(place),
            )
            for place, param in enumerate(info.params)
            if param.kind == "buffer"
        )
        self.writes = sum((not p.const) << place for place, p in enumerate(self.pointers))
        self.values = tuple(
            Value(place, settled.packers.get(place) or param_packer(param))
            if param.kind == "value"
            else Value(place, None)
            for place, param in enumerate(info.params)
            if param.kind != "buffer"
        )
        self.local_aligns = tuple(max(p.align, 1) for p in info.params if p.kind == "local")
        limits = device._core.info
        self.may_exceed_local = bool(self.local_aligns) or info.local_bytes > limits.max_local_bytes
        self._limits = DimLimits(
            info.max_block,
            settled.block or info.required_block,
            limits.max_block,
            limits.max_grid,
            limits.max_groups,
            limits.max_items,
            widening=settled.widening,
        )

    def derive(self, make: Callable[[FunctionCore], _T]) -> _T:
        """Returns `make(self)`, and keeps it. If threads race, all get the first one's result."""
        if make not in self.derived:
            self.derived.setdefault(make, make(self))
        return cast(_T, self.derived[make])

    def dim_limits(self, options: LaunchOptions) -> DimLimits:
        """Takes the options that the user gave, and refuses any that the kernel has settled."""
        if self.specialization:
            options = self.specialization.complete(options)
        return self._limits._replace(cluster=options.cluster) if options.cluster else self._limits

    def keep_within(self, max_block: int, max_items: int) -> None:
        """Refuses launches with more work-items along one axis, of a group or in all."""
        x, y, z = (min(each, max_block) for each in self._limits.max_block)
        max_items = min(max_items, self._limits.max_items)
        self._limits = self._limits._replace(max_block=(x, y, z), max_items=max_items)

    def check_count(self, given: int) -> None:
        if given != len(self.info.params):
            declared = ", ".join(_declaration(param) for param in self.info.params)
            missing = f"; missing {self.argument(given)}" if given < len(self.info.params) else ""
            raise ArgumentError(
                f"expected {len(self.info.params)} arguments ({declared}), got {given}{missing}"
            )

    def argument(self, place: int) -> str:
        return f"argument {place} ({_declaration(self.info.params[place])})"

    def check_items(self, place: int, dtype: DType, shape: tuple[Any, ...]) -> None:
        """Warns if a buffer's items do not line up with what its pointer steps over."""
        size = self.info.params[place].size
        if found := odd_item_bytes(size, dtype, shape):
            warn(
                f"kernel {self.name}: {self.argument(place)} steps {size} bytes from item to "
                f"item, but the buffer's items have {found}. {LAYOUT_ADVICE}. If the layout is "
                "meant, pass a flat view of plain numbers, as from reshape(-1) or view('u1')"
            )

    def constants(self, constants: object) -> list[tuple[Buffer, HostArray]]:
        """Returns each named variable's leading bytes with the bytes to put there."""
        if not isinstance(constants, Mapping):
            raise ArgumentError(f"constants maps names to arrays, got {describe(constants)}")
        variables = {name: buffer for name, buffer, _ in self.variables}
        pairs = []
        for symbol, array in constants.items():
            if not variables:
                raise UnsupportedError(
                    f"cannot set constant {describe(symbol)}: on {self.device.name} this program "
                    "has no variables that can be set; that takes CUDA C++ with __constant__ data"
                )
            if symbol not in variables:
                raise ArgumentError(unknown("constant", symbol, variables))
            if not hasattr(array, "dtype"):
                raise ArgumentError(f"constant {symbol!r} takes an array, got {describe(array)}")
            data = as_host_array(array).reshape(-1).view(np.uint8)
            variable = variables[symbol]
            if data.size > variable.size:
                raise ArgumentError(
                    f"constant {symbol!r} holds {variable.size} bytes, got {data.size}"
                )
            pairs.append((variable[: data.size], data))
        return pairs


class Function:
    """A kernel of a program.

    Attributes:
        name: As written in the source.
        device: Where it runs.
        params: A `Param` for each parameter, with its `type`, `const` and `name`.
        max_block: The most work-items in one group.
    """

    def __init__(self, core: FunctionCore) -> None:
        self.name = core.name
        self.device = core.device
        self.params = core.info.params
        self.max_block = core.info.max_block
        self._core = core

    def __repr__(self) -> str:
        declared = ", ".join(map(_declaration, self.params))
        return f"<Function {self.name}({declared}) on {self.device.name}>"


def _declaration(param: Param) -> str:
    return f"{param.type} {param.name}" if param.name else param.type


def check_function(value: object, device: PublicDevice) -> Function:
    if not isinstance(value, Function):
        hint = "; decorate it with lang.kernel" * isinstance(value, FunctionType)
        raise ArgumentError(
            f"expected a kernel, as in program['name'], got {describe(value)}{hint}"
        )
    if value.device is not device:
        raise ArgumentError(
            f"kernel {value.name} was compiled for {value.device.name}, not for {device.name}"
        )
    return value
