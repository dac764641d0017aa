"""A merged loop, whose kernel the engine launches once for each batch of passes."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from devgraph import backend
from devgraph.engine.ir.ops.base import Op
from devgraph.engine.ir.ops.control import is_set

pack_word = struct.Struct("<Q").pack


class Batched(NamedTuple):
    """Only merging makes one, and no backend gets it.

    `bufs` and `vals` replace the kernel's own. Buf 1 is the flag, if `flag_bytes` is not 0. Val 0
    is the most passes in all, where the kernel takes the most for one launch.
    """

    kernel: backend.Kernel
    bufs: tuple[int, ...]
    vals: tuple[Any, ...]
    flag_bytes: int
    batch: int
    deps: tuple[int, ...]


class BatchedOp(Op[Any, Batched]):
    __slots__ = ()
    node_type = Batched
    why_eager = "the engine launches a merged loop once for each batch of passes"

    @staticmethod
    def run(driver: backend.Device, node: Batched) -> None:
        left, *others = node.vals
        while left:
            passes = min(left, node.batch)
            driver.launch(node.kernel._replace(bufs=node.bufs, vals=(pack_word(passes), *others)))
            left -= passes
            if left and not node.flag_bytes:
                driver.fence().wait()  # Ctrl-C could not take back what is queued.
            elif left and not is_set(driver, node.bufs[1], node.flag_bytes):
                return
