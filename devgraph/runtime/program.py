"""Compiled programs and their kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from devgraph import backend
from devgraph.backend import ArgumentError, LaunchOptions, Param, UnsupportedError
from devgraph.backend.locks import ReentrantLock
from devgraph.runtime import binary
from devgraph.runtime.arguments import accepted_dtypes, item_bytes, odd_item_bytes, unknown
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.launch import DimLimits
from devgraph.runtime.layout import DType, as_host_array, describe
from devgraph.runtime.memory import Lease, Memory
from devgraph.runtime.messages import bad_input, warn
from devgraph.runtime.scalars import LAYOUT_ADVICE, Packer, param_packer

if TYPE_CHECKING:
    from devgraph.runtime.frontend import Device


class Pointer(NamedTuple):
    """How to bind one of a kernel's bufs. `item_bytes` is 0 if the dtypes say all that matters."""

    argument: int
    dtypes: tuple[DType, ...] | None
    align: int
    const: bool
    item_bytes: int


class Value(NamedTuple):
    """How to bind one of a kernel's vals. A local pointer has no packer."""

    argument: int
    pack: Packer | None


class Function:
    """A kernel of a program.

    Attributes:
        name: As written in the source.
        device: Where it runs.
        params: A `Param` for each parameter, with its `type`, `const` and `name`.
        max_block: The most work-items in one group.
    """

    def __init__(self, program: Program, name: str, info: backend.KernelInfo) -> None:
        self.name = name
        self.device = program.device
        self.params = info.params
        self.max_block = info.max_block
        self._info = info
        self._lease = program._lease
        self._variables = program._variables
        self._written = program._written
        self._pointers = tuple(
            Pointer(
                place, accepted_dtypes(param), max(param.align, 1), param.const, item_bytes(param)
            )
            for place, param in enumerate(info.params)
            if param.kind == "buffer"
        )
        self._writes = sum((not p.const) << place for place, p in enumerate(self._pointers))
        self._values = tuple(
            Value(place, param_packer(param) if param.kind == "value" else None)
            for place, param in enumerate(info.params)
            if param.kind != "buffer"
        )
        self._local_aligns = tuple(max(p.align, 1) for p in info.params if p.kind == "local")
        limits = self.device._info
        self._may_exceed_local = (
            bool(self._local_aligns) or info.local_bytes > limits.max_local_bytes
        )
        self._limits = DimLimits(
            info.max_block,
            info.required_block,
            limits.max_block,
            limits.max_grid,
            limits.max_groups,
            limits.max_items,
        )

    def _dim_limits(self, options: LaunchOptions) -> DimLimits:
        return self._limits._replace(cluster=options.cluster) if options.cluster else self._limits

    def _check_count(self, given: int) -> None:
        if given != len(self.params):
            declared = ", ".join(_declaration(param) for param in self.params)
            missing = f"; missing {self._argument(given)}" if given < len(self.params) else ""
            raise ArgumentError(
                f"expected {len(self.params)} arguments ({declared}), got {given}{missing}"
            )

    def _argument(self, place: int) -> str:
        return f"argument {place} ({_declaration(self.params[place])})"

    def _check_items(self, place: int, dtype: DType, shape: tuple[Any, ...]) -> None:
        """Warns if a buffer's items do not line up with what its pointer steps over."""
        size = self.params[place].size
        if found := odd_item_bytes(size, dtype, shape):
            warn(
                f"kernel {self.name}: {self._argument(place)} steps {size} bytes from item to "
                f"item, but the buffer's items have {found}. {LAYOUT_ADVICE}. If the layout is "
                "meant, pass a flat view of plain numbers, as from reshape(-1) or view('u1')"
            )

    def _constants(self, constants: Any) -> list[tuple[Buffer, np.ndarray[Any, Any]]]:
        """Returns each named variable's leading bytes with the bytes to put there."""
        if not isinstance(constants, Mapping):
            raise ArgumentError(f"constants maps names to arrays, got {describe(constants)}")
        pairs = []
        for symbol, array in constants.items():
            if not self._variables:
                raise UnsupportedError(
                    f"cannot set constant {describe(symbol)}: on {self.device.name} this program "
                    "has no variables that can be set; that takes CUDA C++ with __constant__ data"
                )
            if symbol not in self._variables:
                raise ArgumentError(unknown("constant", symbol, self._variables))
            if not hasattr(array, "dtype"):
                raise ArgumentError(f"constant {symbol!r} takes an array, got {describe(array)}")
            data = as_host_array(array).reshape(-1).view(np.uint8)
            variable = self._variables[symbol]
            if data.size > variable.size:
                raise ArgumentError(
                    f"constant {symbol!r} holds {variable.size} bytes, got {data.size}"
                )
            pairs.append((variable[: data.size], data))
        return pairs

    def __repr__(self) -> str:
        declared = ", ".join(_declaration(param) for param in self.params)
        return f"<Function {self.name}({declared}) on {self.device.name}>"


def _declaration(param: Param) -> str:
    return f"{param.type} {param.name}" if param.name else param.type


def check_function(value: Any, device: Device) -> Function:
    if not isinstance(value, Function):
        raise ArgumentError(f"expected a kernel, as in program['name'], got {describe(value)}")
    if value.device is not device:
        raise ArgumentError(
            f"kernel {value.name} was compiled for {value.device.name}, not for {device.name}"
        )
    return value


class Program:
    """Compiled kernels, by name: `program["saxpy"]`, or `program["scale<float>"]` for a template.

    Iterating gives the names.
    """

    def __init__(self, device: Device, module: backend.Module) -> None:
        self.device = device
        self._module = module
        self._lease = Lease(device._queue, module.close)
        self._lock = ReentrantLock()
        memory = Memory(device._queue, self._lease, borrowed=True)
        self._variables = {
            name: device._wrap(memory, variable.address, (variable.nbytes,), np.dtype(np.uint8))
            for name, variable in module.variables.items()
        }
        self._written = {name for name, found in module.variables.items() if not found.const}
        self._functions = {
            name: Function(self, name, info) for name, info in module.kernels.items()
        }

    def __getitem__(self, name: str) -> Function:
        if not isinstance(name, str):
            raise ArgumentError(f"a kernel's name is a str, got {describe(name)}")
        if name not in self._functions:
            self.device._queue.check()
            with self._lock:
                if name not in self._functions:
                    info = self._module.specialize(name)
                    if info is None:
                        raise bad_input(KeyError, unknown("kernel", name, self._functions))
                    self._functions[name] = Function(self, name, info)
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._functions))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._functions

    def __len__(self) -> int:
        return len(self._functions)

    @property
    def binary(self) -> bytes:
        """The compiled program with its signatures, for `Device.load`."""
        self.device._queue.check()
        with self._lock:
            signatures = {name: function.params for name, function in self._functions.items()}
            return binary.pack(self.device._backend, signatures, self._module.image())

    def __repr__(self) -> str:
        return f"<Program [{', '.join(self._functions)}] on {self.device.name}>"
