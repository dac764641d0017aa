"""HIP's graph node calls and their structs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass

from devgraph.backend import Copy, Field, UpdateRefused
from devgraph_gpu.driver import Entries
from devgraph_gpu.steps import Step, Write

# hipMemcpyKind, by whether the destination and the source are pinned.
_KINDS = {(True, True): 0, (False, True): 1, (True, False): 2, (False, False): 3}


class HipKernelParams(ctypes.Structure):
    """hipKernelNodeParams."""

    _fields_ = (
        ("block", c_uint32 * 3),
        ("extra", c_uint64),
        ("function", c_uint64),
        ("grid", c_uint32 * 3),
        ("pointers", c_uint64),
        ("shared_bytes", c_uint32),
    )


class HipMemsetParams(ctypes.Structure):
    """hipMemsetParams."""

    _fields_ = (
        ("dest", c_uint64),
        ("element_size", c_uint32),
        ("height", c_uint64),
        ("pitch", c_uint64),
        ("value", c_uint32),
        ("width", c_uint64),
    )


@dataclass(frozen=True, slots=True)
class _SameSide:
    """The runtime compares only the kind that it is told, so it would miss such a move."""

    is_pinned: Callable[[int], bool]
    pinned: bool

    def __call__(self, address: int) -> int:
        if self.is_pinned(address) != self.pinned:
            raise UpdateRefused("a copy node cannot move between pinned and device memory")
        return address


class HipCopyStep(Step):
    """A linear copy has no struct: a patch goes straight to the arguments of its update call."""

    __slots__ = ("_is_pinned", "_sides")

    def __init__(self, entries: Entries, copy: Copy, is_pinned: Callable[[int], bool]) -> None:
        self._is_pinned = is_pinned
        self._sides = is_pinned(copy.dest), is_pinned(copy.src)
        arguments = copy.dest, copy.src, copy.nbytes, _KINDS[self._sides]
        super().__init__(entries.add_copy, entries.update_copy, arguments)

    def writes(self, field: Field, position: int, row_arguments: int) -> Sequence[Write]:
        if field == "val":
            return ((None, row_arguments + 16),)
        return ((_SameSide(self._is_pinned, self._sides[position]), row_arguments + 8 * position),)


def find_entries(find: Callable[[str], int]) -> Entries:
    return Entries(
        exchange_capture_mode=find("hipThreadExchangeStreamCaptureMode"),
        launch_kernel=find("hipModuleLaunchKernel"),
        launch_graph=find("hipGraphLaunch"),
        add_kernel=find("hipGraphAddKernelNode"),
        add_copy=find("hipGraphAddMemcpyNode1D"),
        add_memset=find("hipGraphAddMemsetNode"),
        add_empty=find("hipGraphAddEmptyNode"),
        update_kernel=find("hipGraphExecKernelNodeSetParams"),
        update_copy=find("hipGraphExecMemcpyNodeSetParams1D"),
        update_memset=find("hipGraphExecMemsetNodeSetParams"),
        # Disabled nodes have lost edges, stayed off and deadlocked in released runtimes.
        set_enabled=0,
    )
