"""What a front end hands to the compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from devgraph.backend import Dims, Param


class TileUse(NamedTuple):
    """What the work-items touch of one buffer.

    Attributes:
        item_bytes: The size of the element at a work-item's global id, if it touches only that.
        common_bytes: Otherwise, the bytes at the buffer's start that any of them may read.
    """

    item_bytes: int
    common_bytes: int
    written: bool


@dataclass(frozen=True, slots=True)
class EntryPoint:
    """A kernel. That at index N of a program is exported as `dg_entry_N`.

    Attributes:
        params: None if only the compiler knows them; `dg_params_N` then holds their codes.
        loops: Whether a work-item's time can depend much on the arguments.
        footprints: For an element-wise kernel, one for each buffer.
    """

    name: str
    params: tuple[Param, ...] | None
    loops: bool
    required_block: Dims | None = None
    local_bytes: int = 0
    param_names: tuple[str | None, ...] = ()
    footprints: tuple[TileUse, ...] | None = None


@dataclass(frozen=True, slots=True)
class Translation:
    """C++ text that needs no other file.

    Attributes:
        expanded: The source with its includes and defines resolved, from which to build it again.
        variables: The name of each row of `dg_variables`, and whether kernels only read it.
        may_fuse: Whether the source lets an option fuse products into sums.
        unchecked_division: Whether the text may divide integers without looking at the divisor.
    """

    text: str
    expanded: str
    entries: tuple[EntryPoint, ...]
    variables: tuple[tuple[str, bool], ...] = ()
    may_fuse: bool = True
    unchecked_division: bool = False
