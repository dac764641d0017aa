"""Launching kernels that devgraph writes itself, for the types of a call's arguments.

An *outline* is such a kernel before it is compiled. It has the parameters that the user sees. What
is compiled for it also takes the lengths of its arrays, may have two axes exchanged, and differs
between launches by grid and by size.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from operator import call
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from devgraph.backend import ArgumentError, Dims, Error, KernelInfo, LaunchOptions, UnsupportedError
from devgraph.runtime import launch
from devgraph.runtime.arguments import ReadOnly, check_buffer, is_tensor, within
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.function import Function, FunctionCore, check_function
from devgraph.runtime.launch import DimLimits
from devgraph.runtime.layout import DType, Symbolic, as_count, describe
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import plain
from devgraph.runtime.sharing import tensors
from devgraph.runtime.sizing import Sizing, check_one_of, sized_dims

_T = TypeVar("_T")


class ArrayKind(NamedTuple):
    dtype: DType
    rank: int

    def __str__(self) -> str:
        return f"a buffer of {self.dtype} with {self.rank} ax{'i' if self.rank == 1 else 'e'}s"


_array_kind = lru_cache(maxsize=256)(ArrayKind)

Kind = ArrayKind | type | DType | None
"""What a kernel is compiled for: an array's kind, `int`, `float`, `bool`, or a struct's dtype."""


class Layout(NamedTuple):
    """How a launch of an outline becomes one of its compiled kernel.

    Attributes:
        arrays: What each buf must be.
        lengths: The place among the bufs and the axis of each length that follows the vals.
        axes: The user's axis for each of the device's. It is its own inverse.
    """

    arrays: tuple[ArrayKind | None, ...]
    lengths: tuple[tuple[int, int], ...]
    axes: Dims


class Versions(Protocol):
    def specialize(self, on: Any, args: Sequence[object]) -> tuple[Function, tuple[object, ...]]:
        """Returns the outline for a device and these arguments, and them with those it captures."""

    def arranged(self, bufs: Sequence[object], vals: Sequence[object]) -> list[object]:
        """Returns a record's bufs and vals in declared order."""

    def state(self) -> Hashable:
        """Returns a key for all that the kernel takes from outside."""


class GenericKernel:
    """The base of a kernel that has an outline for each device and set of argument types."""

    name: str
    _core: Versions
    __wrapped__: Callable[..., object]


class States:
    """What the kernels that are recorded in a `with` block capture when it ends.

    A cache keeps it with the graph. It also covers the builders that the block makes for itself,
    and the graphs that the block gets from other caches.
    """

    def __init__(self) -> None:
        self._states: dict[GenericKernel, Hashable] = {}

    def __enter__(self) -> Self:
        self._token = _recorded.set(self._states)
        return self

    def __exit__(self, *_: object) -> None:
        _recorded.reset(self._token)
        for kernel in self._states:
            self._states[kernel] = kernel._core.state()
            note_recorded(kernel)

    def why_stale(self) -> str | None:
        """Also counts its kernels as recorded in any block that is open."""
        for kernel, state in self._states.items():
            note_recorded(kernel)
            if kernel._core.state() != state:
                return f"something that kernel {kernel.name} captures has changed"
        return None


_recorded: ContextVar[dict[GenericKernel, Hashable] | None] = ContextVar("recorded", default=None)


def note_recorded(kernel: GenericKernel) -> None:
    if (states := _recorded.get()) is not None:
        states[kernel] = None


def kind_of(value: Any, queue: Queue) -> Kind:
    if type(value) is Buffer:
        return _array_kind(value._core.dtype, len(value._core.shape))
    if type(value) in (float, int, bool):
        return type(value)
    if type(value) is ReadOnly:
        value = value.buffer
    if isinstance(value, Symbolic):
        value = value.sample()
    elif is_tensor(value):
        value = tensors.share(queue, value)
    if isinstance(value, Buffer | Symbolic) or (isinstance(value, np.ndarray) and value.ndim):
        return ArrayKind(value.dtype, len(value.shape))  # type: ignore[union-attr]
    if (number := plain(value)) is None:
        return None
    if isinstance(number, np.void):
        return number.dtype
    for kind in (bool, int, float):
        if isinstance(number, kind):
            return kind
    raise ArgumentError(
        f"expected a buffer, a real number or a structured scalar, got {describe(value)}; a Python "
        "kernel can capture tuples, functions and dtypes, but not take them as arguments"
    )


class Outline(FunctionCore):
    """Its `info` has no handle. `compile` gives the kernels that run."""

    def __init__(self, device: PublicDevice, name: str, info: KernelInfo, layout: Layout) -> None:
        super().__init__(device, name, info, None, ())
        self.arrays, self.lengths, self.axes = layout
        self._variants: dict[bool, Sizing] = {}

    def compile(self, by_size: bool) -> Sizing:
        """Its `masked` is always set, but has a mask only if it `takes_size`."""
        raise NotImplementedError

    def variant(self, by_size: bool) -> Sizing:
        """The first call compiles, so it should come without the device's lock."""
        if by_size not in self._variants:
            self._variants.setdefault(by_size, self.compile(by_size))
        return self._variants[by_size]

    def check_array(self, position: int, array: Any) -> None:
        given = None if array is None else ArrayKind(array.dtype, len(array.shape))
        if given != (wanted := self.arrays[position]):
            raise ArgumentError(f"the kernel was compiled for {wanted} here, got {given}")

    def dims(
        self,
        derive: Callable[..., _T],
        how: Sizing,
        options: LaunchOptions,
        extent: Sequence[Any],
        block: Sequence[Any],
    ) -> _T:
        """Returns the device's `(grid, block)`, through `derive`, from the user's entries."""
        assert how.masked
        if options.cluster and self.axes[0]:
            raise UnsupportedError("this kernel's axes are exchanged, so it takes no cluster=")
        limits = how.masked.dim_limits(options)
        if is_free := how.by_size and how.any_block and all(entry is None for entry in block):
            block = exchanged(self.axes, how.block(limits, exchanged(self.axes, extent)))
        why_whole = how.why_not if how.by_size else None
        return derive(_exchanged_dims, limits, self.axes, why_whole, is_free, *extent, *block)


def exchanged(axes: Dims, entries: Sequence[_T]) -> tuple[_T, _T, _T]:
    """Turns entries in the user's order into the device's, or back."""
    return entries[axes[0]], entries[axes[1]], entries[axes[2]]


@launch.remembered
def _exchanged_dims(
    limits: DimLimits, axes: Dims, why_whole: str | None, is_free: bool, *sizes: object
) -> tuple[Dims, Dims]:
    """Checks the entries in the user's order, so that messages have it too.

    With `is_free`, devgraph chose the block, and may change it.
    """
    own = limits._replace(
        max_block=exchanged(axes, limits.max_block), max_grid=exchanged(axes, limits.max_grid)
    )
    if is_free:
        sizes = *sizes[:3], *_reaching(own, axes[0], sizes[:3], sizes[3:])
    if why_whole is None:
        grid, block = launch.launch_dims(own, *sizes)
    else:
        grid, block = sized_dims(own, why_whole, *sizes)
    return exchanged(axes, grid), exchanged(axes, block)


def _reaching(
    limits: DimLimits, inner: int, size: Sequence[object], chosen: Sequence[Any]
) -> list[int]:
    """Trades the block's width on the inner axis for length on any axis with too many groups."""
    block = list(chosen)
    for axis in {0, 1, 2} - {inner}:
        count = as_count(size[axis], "size")
        while count > block[axis] * limits.max_grid[axis]:
            if block[inner] == 1 or 2 * block[axis] > limits.max_block[axis]:
                break
            block[axis], block[inner] = 2 * block[axis], block[inner] // 2
    return block


class OutlinedFunction(Function):
    """A Python kernel for one set of argument types, as `graph.nodes` gives it."""

    _core: Outline


def eager_launch(
    kernel: object,
    device: PublicDevice,
    args: tuple[object, ...],
    grid: object,
    block: object,
    size: object,
    options: LaunchOptions,
) -> tuple[Function, tuple[object, ...], Dims, Dims]:
    """Returns the compiled kernel, with the arguments, grid and block that it takes."""
    is_generic = isinstance(kernel, GenericKernel)
    if isinstance(kernel, GenericKernel):
        kernel, args = kernel._core.specialize(device, args)
    core = check_function(kernel, device)._core
    assert isinstance(core, Outline)
    core.check_count(len(args))
    check_one_of(grid, size)
    arrays = []
    for position, pointer in enumerate(core.pointers):
        given: Any = args[pointer.argument]
        if not (is_generic and type(given) is Buffer):
            try:
                given = given.buffer if type(given) is ReadOnly else given
                if given is not None:
                    given = check_buffer(tensors.share_argument(core.queue, given), core.queue)
                core.check_array(position, given)
            except Error as error:
                raise within(core.argument(pointer.argument), error) from error.__cause__
        arrays.append(given)
    by_size = size is not None
    extent = launch.three(size, "size") if by_size else launch.three(grid, "grid")
    entries = *extent, *launch.three(block, "block")
    function, sizes, groups, items = _eager_plan(core, by_size, options, *entries)
    lengths = [arrays[position].shape[axis] for position, axis in core.lengths]
    return function, (*args, *lengths, *sizes), groups, items


@launch.remembered
def _eager_plan(
    core: Outline, by_size: bool, options: LaunchOptions, *entries: object
) -> tuple[Function, tuple[object, ...], Dims, Dims]:
    """Returns the compiled kernel, the size if it takes that, and its grid and block."""
    how = core.variant(by_size)
    groups, items = core.dims(call, how, options, entries[:3], entries[3:])
    assert how.masked
    sizes = exchanged(core.axes, entries) if how.takes_size else ()
    return Function(how.masked), sizes, groups, items
