"""How a value that can be patched gets into a merged kernel: as some of its arguments.

An *encoder* turns a site's value into those arguments. It raises `UpdateRefused` for a value that
the plan did not allow for, and the graph is then built again. Equal encoders share their work.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from devgraph.backend import Dims, UpdateRefused

_OUTGROWN = "a value is beyond what a merged kernel was planned for"


class Encoder(Hashable, Protocol):
    def __call__(self, value: Any, /) -> Sequence[int]: ...


class Argument(NamedTuple):
    """A pointer ("buf") or a word ("val") of a merged kernel.

    Attributes:
        source: A cell's index, an edited `Site`, or a name for an allocation that stays in place.
        part: Its place among the results of `encoder`.
    """

    field: Literal["buf", "val"]
    source: Hashable
    encoder: Encoder | None
    part: int


@dataclass(frozen=True, slots=True)
class Address:
    align: int

    def __call__(self, address: int, /) -> Sequence[int]:
        if address % self.align:
            raise UpdateRefused(_OUTGROWN)
        return (address,)


@dataclass(frozen=True, slots=True)
class Packed:
    """Bytes. With `within`, they are an integer that decides how long a loop runs."""

    within: range | None = None
    signed: bool = False

    def __call__(self, data: bytes, /) -> Sequence[int]:
        if self.within and int.from_bytes(data, "little", signed=self.signed) not in self.within:
            raise UpdateRefused(_OUTGROWN)
        return [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]


@dataclass(frozen=True, slots=True)
class Launch:
    """A grid and a block, as the work-items along each axis."""

    most: Dims
    block: Dims

    def __call__(self, dims: tuple[Dims, Dims], /) -> Sequence[int]:
        (x, y, z), block = dims
        size = x * block[0], y * block[1], z * block[2]
        most = self.most
        if block != self.block or size[0] > most[0] or size[1] > most[1] or size[2] > most[2]:
            raise UpdateRefused(_OUTGROWN)
        return size if all(size) else (0, 0, 0)  # A kernel for flat launches reads only x.


@dataclass(frozen=True, slots=True)
class Count:
    """The size of a fill or a copy, as work-items that each take `unit` of it."""

    most: int
    unit: int

    def __call__(self, size: int, /) -> Sequence[int]:
        if size % self.unit or size > self.most * self.unit:
            raise UpdateRefused(_OUTGROWN)
        return (size // self.unit,)
