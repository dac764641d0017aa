"""Launching by `size`: which kernel runs, and in what groups.

A kernel that can be masked always is, so that its results cannot depend on whether `block` happens
to divide `size`. Any other runs as it is, and needs whole groups.
"""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any, NamedTuple

from devgraph.backend import ArgumentError, Dims, LaunchOptions
from devgraph.runtime import launch
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.launch import DimLimits
from devgraph.runtime.layout import as_count

_UNREAD = "came as a binary, or from a source that devgraph cannot read"
_GROUP_ITEMS, _ROW_ITEMS = 256, 64
_pack = struct.Struct("<Q").pack


class Sizing(NamedTuple):
    """How one kernel is launched by size.

    Attributes:
        masked: The kernel that runs in its place. It takes the size as three more vals.
        why_not: Without one, the reason, which completes "this kernel ...".
        any_block: Whether no choice of block can change what it does.
        takes_shared: Whether `masked` takes `shared_bytes` as a val, before the size.
        by_size: False for a Python kernel's launch by grid, where `masked` is just what runs.
    """

    masked: FunctionCore | None
    why_not: str = ""
    any_block: bool = False
    takes_shared: bool = False
    by_size: bool = True

    @property
    def takes_size(self) -> bool:
        return self.by_size and not self.why_not

    def limits(self, function: FunctionCore, options: LaunchOptions) -> DimLimits:
        limits = function.dim_limits(options)
        if self.masked and self.masked.info.max_block < limits.max_block_items:
            return limits._replace(max_block_items=self.masked.info.max_block)
        return limits

    def block(self, limits: DimLimits, size: tuple[Any, ...]) -> tuple[int | None, ...]:
        """Returns the block of a launch that names none, or None along each axis."""
        if limits.required_block or not self.any_block:
            return None, None, None
        most = _GROUP_ITEMS
        return _chosen_block(
            limits, *[n if type(n) is int and 0 < n < most else most for n in size]
        )

    def shared_vals(self, options: LaunchOptions) -> list[bytes | int]:
        return [max(options.shared_bytes, 1)] if self.takes_shared else []

    def options(self, given: LaunchOptions) -> LaunchOptions:
        """Returns the options of a launch of `masked`."""
        return given._replace(shared_bytes=0) if self.takes_shared else given


def sizing_of(function: FunctionCore) -> Sizing:
    """The first call for a kernel compiles, so it should come without the device's lock."""
    return function.derive(_sizing)


def _sizing(function: FunctionCore) -> Sizing:
    if function.origin is None:
        return Sizing(None, _UNREAD)
    from devgraph.compiler.analyses.calls import CallGraph
    from devgraph.compiler.rewrites import masking
    from devgraph.compiler.rewrites.global_ids import with_global_ids
    from devgraph.runtime.rewriting import REFUSALS, kernel_ir

    if (read := kernel_ir(function)) is None:
        return Sizing(None, _UNREAD)
    unit = with_global_ids(read.unit)
    kernel = unit.functions[read.kernel.name]
    if why := masking.why_unmaskable(unit, kernel):
        return Sizing(None, why)
    if read.source.language == "cuda" and "assert" in CallGraph(unit).builtins[kernel.name]:
        return Sizing(None, "has an assert, which its guarded form would lose")
    try:
        masked = read.compile(masking.masked(unit, kernel))
    except REFUSALS as error:
        return Sizing(None, f"does not compile with a guard added ({error})")
    return Sizing(masked, "", not masking.uses_group(unit, kernel), kernel.takes_shared)


@lru_cache(maxsize=256)
def _chosen_block(limits: DimLimits, *size: int) -> Dims:
    """Gives powers of two, since some drivers compile a kernel again for each new block."""
    block = [1, 1, 1]
    for axis, most in ((0, _ROW_ITEMS), (1, _GROUP_ITEMS), (2, _GROUP_ITEMS), (0, _GROUP_ITEMS)):
        while (
            block[axis] < size[axis]
            and 2 * block[axis] <= min(most, limits.max_block[axis])
            and 2 * block[0] * block[1] * block[2] <= min(_GROUP_ITEMS, limits.max_block_items)
        ):
            block[axis] *= 2
    return block[0], block[1], block[2]


@launch.remembered
def sized_dims(limits: DimLimits, why_whole: str, *sizes: object) -> tuple[Dims, Dims]:
    """Returns the `(grid, block)` that a backend gets, from the entries of `size` and `block`.

    With `why_whole`, which is `Sizing.why_not`, the block must divide the size.
    """
    size = tuple(as_count(entry, "size") for entry in sizes[:3])
    if sizes[3] is None and not limits.required_block:
        why = why_whole or "uses its work-group"
        raise ArgumentError(f"this kernel {why}, so a launch by size needs block=")
    _, block = launch.launch_dims(limits._replace(cluster=None), 0, 0, 0, *sizes[3:])
    if why_whole and 0 not in size and any(n % b for n, b in zip(size, block, strict=True)):
        raise ArgumentError(f"this kernel {why_whole}, so block {block} must divide size {size}")
    return launch.launch_dims(
        limits, *(-(-n // b) for n, b in zip(size, block, strict=True)), *block
    )


def packed_size(entry: object) -> bytes:
    """Returns an entry of `size` as the masked kernel takes it. `sized_dims` checks its range."""
    return _pack(min(as_count(entry, "size"), 2**63))


def check_one_of(grid: object, size: object) -> None:
    if (grid is None) is (size is None):
        raise ArgumentError("a launch takes either grid=, in work-groups, or size=, in work-items")
