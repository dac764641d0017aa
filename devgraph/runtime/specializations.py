"""What another library has settled for a kernel, and the checks that hold each launch to it.

Eager calls, recording and patching share these checks. The cures that they name are Triton's, as
no other library that devgraph knows compiles a kernel for the values of its arguments.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from devgraph.backend import ArgumentError, Dims, LaunchOptions
from devgraph.runtime.arguments import aligned_address
from devgraph.runtime.layout import Span, describe
from devgraph.runtime.scalars import Packer, plain


class Assumed(NamedTuple):
    """What a binary assumes of one pointer. `cure` says how to compile it without assumptions.

    Attributes:
        align: The alignment of its elements.
        multiple: What its address is a multiple of.
        small: Whether offsets from it fit 31 bits.
        null: Whether it was compiled away as None.
    """

    cure: str
    align: int = 1
    multiple: int = 1
    small: bool = False
    null: bool = False


@dataclass(frozen=True, slots=True)
class Specialization:
    """All that is settled for one kernel.

    Attributes:
        block: The only block that it takes. A kernel with one also has fixed shared memory and a
            fixed cluster.
        options: What each launch gets besides the user's own options.
        widening: The number of work-groups that run for each one along x in the user's grid.
        pointers: With `packers`, the checks of its parameters, by their places.
        spreads_tuples: Whether each item of a tuple is an argument.
    """

    block: Dims | None = None
    options: LaunchOptions = field(default_factory=LaunchOptions)
    widening: int = 1
    pointers: Mapping[int, Assumed] = field(default_factory=dict)
    packers: Mapping[int, Packer] = field(default_factory=dict)
    spreads_tuples: bool = False

    def complete(self, given: LaunchOptions) -> LaunchOptions:
        """Returns the options of a launch, given the user's."""
        own = self.options
        if self.block:
            if given.shared_bytes or given.cluster:
                raise ArgumentError(
                    "the kernel fixes its shared memory and its cluster; "
                    "leave out shared_bytes= and cluster="
                )
            if not given.attributes:
                return own
            given = own._replace(attributes=given.attributes)
        attributes = dict(given.attributes)
        for name, value in own.attributes:
            if attributes.setdefault(name, value) != value:
                raise ArgumentError(f"the kernel needs attribute {name!r} to be {value}")
        return given._replace(attributes=tuple(sorted(attributes.items())))


def assumed_address(assumed: Assumed, span: Span) -> int:
    """Returns the address of a view that keeps to what the binary assumes."""
    cure, align, multiple, small, null = assumed
    address, nbytes, _, _ = span
    if null:
        raise ArgumentError(
            "the kernel was compiled for None here, got a buffer; compile it again with a tensor"
        )
    if address % multiple:
        raise ArgumentError(
            f"the kernel was compiled for an address that is a multiple of {multiple}, and the "
            f"view starts {address % multiple} bytes past one; {cure}"
        )
    if small and nbytes >= 2**31:
        raise ArgumentError(
            f"the kernel was compiled for a buffer below 2 GiB, got {nbytes:,} bytes; {cure}"
        )
    return aligned_address(align, span)


def pack_constant(constant: float, size: int, cure: str, value: object) -> bytes:
    """Packs a number that was compiled in. The kernel never sees the bytes."""
    number = plain(value)
    kinds = (int, float) if isinstance(constant, float) else int
    if not isinstance(number, kinds) or number != constant:
        raise ArgumentError(
            f"the kernel was compiled for the value {constant}, got {describe(value)}; {cure}"
        )
    return bytes(size)


def pack_integer(pack: Packer, multiple: int, cure: str, value: Any) -> bytes:
    """Packs an integer that must fit its width and be a multiple of `multiple`."""
    try:
        packed = pack(value)
    except OverflowError as error:
        error.args = (f"{error}; compile the kernel for a wider type, as with `: tl.int64`",)
        raise
    if int(value) % multiple:
        raise ArgumentError(
            f"the kernel was compiled for a multiple of {multiple}, got {value}; {cure}"
        )
    return packed
