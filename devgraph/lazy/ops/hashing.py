"""The hash function that random numbers are made from."""

from __future__ import annotations

from dataclasses import dataclass

from devgraph.lazy.ops.elementwise import Elementwise
from devgraph.lazy.trace.dtypes import UINT64, DType, as_dtype

UINT32 = as_dtype("uint32")


@dataclass(frozen=True)
class Threefry(Elementwise):
    """Threefry-2x32 with 20 rounds. Inputs: the two words of a key, and a counter.

    The counter and the result hold two words each, the first in the high half. With `folded`, the
    result is instead the exclusive or of its two words.
    """

    folded: bool
    arity = 3

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        return (UINT32, UINT32, UINT64, UINT32 if self.folded else UINT64)
