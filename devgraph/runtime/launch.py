"""The checks on a launch's size and options, shared by eager calls, recording and patching."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

from devgraph.backend import ArgumentError, DeviceInfo, Dims, LaunchOptions, UnsupportedError
from devgraph.runtime.layout import as_count, as_int, describe
from devgraph.runtime.messages import bad_input

_T = TypeVar("_T")
NO_OPTIONS = LaunchOptions()


class DimLimits(NamedTuple):
    """What one kernel accepts on one device.

    `widening` is the number of work-groups that run for each one along x in the user's grid.
    """

    max_block_items: int
    required_block: Dims | None
    max_block: Dims
    max_grid: Dims
    max_groups: int
    max_items: int
    cluster: Dims | None = None
    widening: int = 1


def three(value: object, what: str) -> tuple[Any, ...]:
    """Pads a size to three entries. One that was left out is None along each axis."""
    if type(value) is int:
        return value, 1, 1
    if not isinstance(value, (tuple, list)):
        return (None, None, None) if value is None else (value, 1, 1)
    if not 1 <= len(value) <= 3:
        raise ArgumentError(f"{what} is an int or up to three, got {describe(value)}")
    return (*value, 1, 1)[:3]


def flattened(args: tuple[object, ...]) -> tuple[object, ...]:
    """Returns arguments with the items of each tuple in its place, as Triton passes them."""
    return tuple(
        item for arg in args for item in (flattened(arg) if isinstance(arg, tuple) else (arg,))
    )


def remembered(check: Callable[..., _T]) -> Callable[..., _T]:
    """Caches a check's results. An argument that cannot be hashed goes to the check itself."""
    cached = lru_cache(maxsize=1024, typed=True)(check)

    @wraps(check)
    def checked(*args: object) -> _T:
        try:
            return cached(*args)
        except ArgumentError:
            raise
        except TypeError:
            return check(*args)

    return checked


@remembered
def launch_dims(limits: DimLimits, *sizes: object) -> tuple[Dims, Dims]:
    """Returns the `(grid, block)` that a backend gets, from the user's six entries."""
    x, y, z = _dims(sizes[:3], "grid")
    grid = x * limits.widening, y, z
    if any(size is not None for size in sizes[3:]):
        block = _dims(sizes[3:], "block")
    elif limits.required_block:
        block = limits.required_block
    else:
        raise ArgumentError("this kernel does not fix its block, so the launch needs block=")
    if 0 in block:
        raise ArgumentError(f"block {block} needs at least one work-item along each axis")
    if math.prod(block) > limits.max_block_items:
        raise ArgumentError(
            f"block {block} has {math.prod(block)} work-items, "
            f"and the limit is {limits.max_block_items}"
        )
    if limits.required_block not in (None, block):
        raise ArgumentError(f"the kernel requires block {limits.required_block}, got {block}")
    for axis in range(3):
        if block[axis] > limits.max_block[axis]:
            raise ArgumentError(f"block {block} is past the limit of {limits.max_block}")
        if grid[axis] > limits.max_grid[axis]:
            raise ArgumentError(f"grid {grid} is past the limit of {limits.max_grid}")
        if grid[axis] * block[axis] > limits.max_items:
            raise ArgumentError(
                f"grid {grid} times block {block} is past the limit of "
                f"{limits.max_items} work-items along an axis"
            )
        if limits.cluster and grid[axis] % limits.cluster[axis]:
            raise ArgumentError(f"grid {grid} is not a multiple of cluster {limits.cluster}")
    if math.prod(grid) > limits.max_groups:
        raise ArgumentError(
            f"grid {grid} has {math.prod(grid)} work-groups, and the limit is {limits.max_groups}"
        )
    if math.prod(grid) * math.prod(block) >= 2**63:
        raise ArgumentError(f"grid {grid} times block {block} is past the limit of 2**63 in all")
    return grid, block


def _dims(sizes: tuple[Any, ...], what: str) -> Dims:
    x, y, z = (as_count(size, what) for size in sizes)
    return x, y, z


def check_local_total(limit: int, fixed: int, aligns: tuple[int, ...], *sizes: int) -> int:
    """Returns one group's local memory in bytes: the fixed part, then each `Local`, aligned."""
    total = fixed
    for align, size in zip(aligns, sizes, strict=True):
        total += -total % align + size
    if total > limit:
        raise ArgumentError(f"a group needs {total} bytes of local memory; the limit is {limit}")
    return total


def launch_options(
    device: str, info: DeviceInfo, shared_bytes: object, cluster: object, attributes: object
) -> LaunchOptions:
    shared = 0 if shared_bytes is None else as_count(shared_bytes, "shared_bytes")
    if not shared and cluster is None and attributes is None:
        return NO_OPTIONS
    if shared and not info.shared_bytes:
        raise UnsupportedError(f"{device} has no shared_bytes; pass Local to a __local pointer")
    if cluster is not None:
        if not info.max_cluster:
            raise UnsupportedError(f"{device} has no cluster launches")
        cluster = _dims(three(cluster, "cluster"), "cluster")
        if not 1 <= math.prod(cluster) <= info.max_cluster:
            raise ArgumentError(f"cluster {cluster} must have 1 to {info.max_cluster} work-groups")
    if not isinstance(attributes, Mapping | None):
        raise ArgumentError(f"attributes maps names to ints, got {describe(attributes)}")
    settings = []
    for name, value in (attributes or {}).items():
        if name not in info.attributes:
            offered = ", ".join(sorted(info.attributes)) or "none"
            raise UnsupportedError(
                f"{device} has no launch attribute {describe(name)}; it has: {offered}"
            )
        number = int(value) if isinstance(value, bool) else as_int(value, f"attribute {name!r}")
        if not -(2**31) <= number < 2**31:
            raise bad_input(OverflowError, f"attribute {name!r} must fit 32 bits, got {number}")
        settings.append((name, number))
    return LaunchOptions(shared, cluster, tuple(sorted(settings)))
