"""A kernel function: its `cl_kernel` objects, their arguments, and eager launches."""

from __future__ import annotations

import struct

from devgraph.backend import MOVE, Dims, Kernel, Param, Tape, address_of, scatterer
from devgraph_opencl import api
from devgraph_opencl.run.memory import OpenCLMemory
from devgraph_opencl.run.queues import OpenCLQueue

DIMS_BYTES = 48
EVENT_POSITION = 8  # Among the arguments of clEnqueueNDRangeKernel.
_pack_dims = struct.Struct("6Q").pack


def pack_dims(grid: Dims, block: Dims) -> bytes:
    """Returns the global size and the local size."""
    x, y, z = block
    return _pack_dims(grid[0] * x, grid[1] * y, grid[2] * z, x, y, z)


def local_size(nbytes: int) -> int:
    """OpenCL refuses a `__local` argument of no bytes."""
    return nbytes or 1


class OpenCLFunction:
    """The handle in a `Kernel` record.

    After the user's parameters, a kernel with buffers takes a struct of their byte offsets.

    Attributes:
        buf_args, val_args: The argument index of each of a record's bufs and vals.
        state_bytes: The size of the dims and the offsets, together.
        has_run: Whether a launch is known to have succeeded.
    """

    def __init__(self, name: str, program: int, symbol: str, params: tuple[Param, ...]) -> None:
        self.name = name
        self.params = params
        self.buf_args = [at for at, param in enumerate(params) if param.kind == "buffer"]
        self.val_args = [at for at, param in enumerate(params) if param.kind != "buffer"]
        self.state_bytes = DIMS_BYTES + 8 * len(self.buf_args)
        self.has_run = False
        self._program = program
        self._symbol = symbol.encode()
        self._made: list[int] = []
        self._spare: list[int] = []
        self._has_locals = any(param.kind == "local" for param in params)
        self._prepare()

    def _prepare(self) -> None:
        """Lays out memory for dims, offsets, mems and vals, and the calls that pass them on."""
        count = len(self.buf_args)
        vals = [self.params[at] for at in self.val_args]
        codes = "".join("Q" if val.kind == "local" else f"{val.size}s" for val in vals)
        layout = struct.Struct(f"={DIMS_BYTES}s{2 * count}Q{codes}")
        self._pack = layout.pack_into
        self._staged = bytearray(layout.size)
        dims = address_of(self._staged)
        argument = dims + self.state_bytes

        tape = Tape(2 * len(self.params) + 2)
        rows: list[tuple[int, ...]] = []
        for at in self.buf_args + self.val_args:
            param = self.params[at]
            size = param.size if param.kind == "value" else 8
            if param.kind == "local":
                rows.append((MOVE, tape.argument_address(len(rows) + 1, 2), argument, size))
            rows.append((api.SET_ARG, 0, at, size, 0 if param.kind == "local" else argument))
            argument += size
        if count:
            rows.append((api.SET_ARG, 0, len(self.params), 8 * count, dims + DIMS_BYTES))
        for row, call in enumerate(rows):
            tape.set(row, *call)
        last = len(rows)
        tape.set(last, api.LAUNCH, 0, 0, 3, 0, dims, dims + DIMS_BYTES // 2, 0, 0, 0)

        setting = [row for row, (function, *_) in enumerate(rows) if function == api.SET_ARG]
        kernels = [tape.argument_address(row, 0) for row in setting]
        self._choose_kernel = scatterer([*kernels, tape.argument_address(last, 1)])
        self._choose_queue = scatterer([tape.argument_address(last, 0)])
        self._event_argument = tape.argument_address(last, EVENT_POSITION)
        self._set_args = tape.runner(0, last)
        self._set_args_and_launch = tape.runner(0, last + 1)

    def take(self) -> int:
        """Returns a `cl_kernel` that is the caller's alone, until `give_back`."""
        if self._spare:
            return self._spare.pop()
        self._made.append(api.create_kernel(self._program, self._symbol))
        return self._made[-1]

    def give_back(self, kernel: int) -> None:
        self._spare.append(kernel)

    def bind(self, kernel: int, record: Kernel, memory: OpenCLMemory) -> bytearray:
        """Sets all arguments of a `cl_kernel`, and returns the record's dims and offsets."""
        self._stage(kernel, record, memory)
        if failed := self._set_args():
            raise api.tape_failure(failed, f"setting an argument of {self.name}")
        return self._staged[: self.state_bytes]

    def launch(self, queue: OpenCLQueue, record: Kernel, memory: OpenCLMemory) -> None:
        kernel = self.take()
        self._stage(kernel, record, memory)
        self._choose_queue(queue.handle)
        if self.has_run:
            failed = self._set_args_and_launch()
        else:
            watched = {self: self._event_argument}
            failed = queue.first_launches.watch(watched, self._set_args_and_launch)
        self._spare.append(kernel)
        if failed:
            raise api.tape_failure(failed, f"launching {self.name}")

    def close(self) -> None:
        # PoCL finds a kernel by walking a list that starts with the newest.
        self._spare.clear()
        while self._made:
            api.release_kernel(self._made.pop())

    def _stage(self, kernel: int, record: Kernel, memory: OpenCLMemory) -> None:
        mems, offsets = [], []
        for address in record.bufs:
            mem, offset = memory.locate(address)
            mems.append(mem)
            offsets.append(offset)
        vals = record.vals
        if self._has_locals:
            vals = tuple(local_size(val) if isinstance(val, int) else val for val in vals)
        self._pack(self._staged, 0, pack_dims(record.grid, record.block), *offsets, *mems, *vals)
        self._choose_kernel(kernel)
