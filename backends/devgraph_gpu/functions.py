"""A loaded kernel, and the memory that holds its arguments."""

from __future__ import annotations

import struct
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import cast

from devgraph.backend import Copy, Kernel, Param, address_of

_LOCAL_ALIGN = 16
_Vals = Sequence[bytes | int]


class GpuFunction:
    """The `handle` of a kernel.

    Arguments go to the driver as an array of pointers to them, the one form that both vendors read
    alike. One launch's memory holds that array, then the bufs, then the vals.

    The array leaves out the parameters whose places are in `omitted`. It ends with the addresses of
    `null_pointers` null pointers, which all lie in one word after the vals.

    Attributes:
        layout: Packs that memory.
        offsets: Where each parameter that the driver gets is in it, in declared order.
        buf_offsets: Where each buf is in it.
        val_offsets: Where each val is in it.
        local_aligns: For each `__local` pointer, by its position among the vals, its alignment.
        before: Copies that precede each launch, and `after` those that follow it. They give a
            template specialization that was compiled apart the variables of its program.
    """

    def __init__(
        self,
        handle: int,
        params: Sequence[Param],
        omitted: Collection[int] = (),
        null_pointers: int = 0,
    ) -> None:
        self.handle = handle
        self.before: tuple[Copy, ...] = ()
        self.after: tuple[Copy, ...] = ()
        vals = [param for param in params if param.kind != "buffer"]
        self.local_aligns = {
            position: max(param.align, _LOCAL_ALIGN)
            for position, param in enumerate(vals)
            if param.kind == "local"
        }
        passed = len(params) - len(omitted) + null_pointers
        layout = f"{passed}Q"
        self.buf_offsets: list[int] = []
        self.val_offsets: list[int] = []
        for _ in range(len(params) - len(vals)):
            self.buf_offsets.append(8 * (passed + len(self.buf_offsets)))
        layout += f"{len(self.buf_offsets)}Q"
        for param in vals:
            self.val_offsets.append(struct.calcsize(layout))
            layout += "I0Q" if param.kind == "local" else f"{param.size}s0Q"
        self.layout = struct.Struct(layout + "8x" * bool(null_pointers))
        bufs_left, vals_left = iter(self.buf_offsets), iter(self.val_offsets)
        offsets = [next(bufs_left if p.kind == "buffer" else vals_left) for p in params]
        self.offsets = [offset for place, offset in enumerate(offsets) if place not in omitted]
        self.offsets += [struct.calcsize(layout)] * null_pointers

    @cached_property
    def eager(self) -> GpuArguments:
        """The arguments of eager launches. The driver copies them during the call."""
        return GpuArguments(self)

    def place_locals(self, vals: _Vals, shared_bytes: int) -> tuple[_Vals, int]:
        """Returns vals with offsets for the sizes of `__local` memory, and the dynamic bytes."""
        if not self.local_aligns:
            return vals, shared_bytes
        placed = list(vals)
        for position, align in self.local_aligns.items():
            if nbytes := cast(int, vals[position]):
                placed[position] = offset = shared_bytes + -shared_bytes % align
                shared_bytes = offset + nbytes
        return placed, shared_bytes


class GpuArguments:
    """One set of a kernel's arguments. `address` is what the driver takes as `kernelParams`."""

    __slots__ = ("_memory", "address", "function")

    def __init__(self, function: GpuFunction) -> None:
        self.function = function
        self._memory = bytearray(max(function.layout.size, 8))
        self.address = address_of(self._memory)

    def write(self, kernel: Kernel) -> int:
        """Stores a launch's arguments, and returns its bytes of dynamic shared memory."""
        function, address = self.function, self.address
        vals, shared_bytes = function.place_locals(kernel.vals, kernel.options.shared_bytes)
        pointers = [address + offset for offset in function.offsets]
        function.layout.pack_into(self._memory, 0, *pointers, *kernel.bufs, *vals)
        return shared_bytes
