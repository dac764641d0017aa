"""A node list as a tape of enqueue calls, which holds the graph's whole present state."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Sequence

from devgraph.backend import SKIP, Copy, Kernel, Memset, Node, Tape, address_of
from devgraph_opencl import api
from devgraph_opencl.run.fills import OpenCLFills, is_native
from devgraph_opencl.run.functions import DIMS_BYTES, EVENT_POSITION, OpenCLFunction
from devgraph_opencl.run.memory import OpenCLMemory, is_pinned

# What a row does: the address of the driver's function, or for a launch the kernel's function.
Kind = int | OpenCLFunction


def copy_calls(dest: int, src: int) -> tuple[int, ...]:
    """Returns the functions that a copy takes, in order."""
    if is_pinned(src):
        return (api.WRITE, api.READ) if is_pinned(dest) else (api.WRITE,)
    return (api.READ,) if is_pinned(dest) else (api.COPY,)


def copy_args(memory: OpenCLMemory, call: int, dest: int, src: int, nbytes: int) -> tuple[int, ...]:
    """Returns the arguments of one of `copy_calls`, after the queue."""
    if call == api.COPY:
        (src_mem, src_offset), (dest_mem, dest_offset) = memory.locate(src), memory.locate(dest)
        return src_mem, dest_mem, src_offset, dest_offset, nbytes, 0, 0, 0
    device, host = (dest, src) if call == api.WRITE else (dest if is_pinned(src) else src, dest)
    mem, offset = memory.staging(device)
    return mem, 0, offset, nbytes, host, 0, 0, 0


class Commands:
    """Each launch has a `cl_kernel` of its own, so a replay sets no argument.

    A row's first argument is its queue. A row of size zero is `SKIP` and keeps its arguments.

    Attributes:
        first: Each node's first row, and then the number of rows.
        kinds: For each row, its kernel's `OpenCLFunction`, or else the function that it calls.
        kernels: For each row, its `cl_kernel` or 0.
        states: For each row, the address of a kernel's dims and offsets, or of a fill's pattern.
        periods: The length of each `Memset` node's pattern.
    """

    def __init__(
        self, nodes: Sequence[Node], queue: int, memory: OpenCLMemory, fills: OpenCLFills
    ) -> None:
        self.memory = memory
        self.first = array("I", [0])
        self.kinds: list[Kind] = []
        self.periods: dict[int, int] = {}
        records, state_bytes = self._lower(nodes, fills)
        self.tape = Tape(len(records) or 1)
        self.kernels = array("Q")
        self.states = array("Q")
        self._states = bytearray(state_bytes or 1)
        try:
            self._write(records, queue)
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return self.first[-1]

    def rows(self, node: int) -> range:
        return range(self.first[node], self.first[node + 1])

    def untried(self) -> dict[OpenCLFunction, int]:
        """Returns the kernels that have yet to run once, each with one launch's event argument."""
        wanted = {
            kind for kind in self.kinds if isinstance(kind, OpenCLFunction) and not kind.has_run
        }
        arguments = {}
        for row, kind in enumerate(self.kinds):
            if not wanted:
                break
            if isinstance(kind, OpenCLFunction) and kind in wanted:
                arguments[kind] = self.tape.argument_address(row, EVENT_POSITION)
                call, *_ = self.tape.get(row)
                if call != SKIP:
                    wanted.remove(kind)
        return arguments

    def describe(self, row_address: int) -> str:
        """Names the row whose `function_address` a failed `RUN` has stored."""
        start = self.tape.function_address(0)
        row = (row_address - start) // (self.tape.function_address(1) - start)
        kind = self.kinds[row]
        what = "a memset" if kind == api.FILL else "a copy" if isinstance(kind, int) else kind.name
        return f"launching node {bisect_right(self.first, row) - 1} ({what})"

    def close(self) -> None:
        # Taken first: a kernel that was given back twice would be shared by two later graphs.
        kernels, self.kernels = self.kernels, array("Q")
        for kind, kernel in zip(self.kinds, kernels, strict=False):
            if isinstance(kind, OpenCLFunction):
                kind.give_back(kernel)

    def _lower(self, nodes: Sequence[Node], fills: OpenCLFills) -> tuple[list[Node], int]:
        """Returns a record for each row, and the size of all their states."""
        records: list[Node] = []
        kinds = self.kinds
        state_bytes = 0
        for index, node in enumerate(nodes):
            if isinstance(node, Kernel):
                records.append(node)
                kinds.append(node.handle)
                state_bytes += node.handle.state_bytes
            elif isinstance(node, Copy):
                calls = copy_calls(node.dest, node.src)
                records += [node] * len(calls)
                kinds += calls
            elif isinstance(node, Memset):
                self.periods[index] = len(node.pattern)
                if is_native(node.dest, len(node.pattern)):
                    records.append(node)
                    kinds.append(api.FILL)
                    state_bytes += _padded(len(node.pattern))
                else:
                    for kernel in fills.kernels(node):
                        records.append(kernel)
                        kinds.append(kernel.handle)
                        state_bytes += kernel.handle.state_bytes
            self.first.append(len(records))
        return records, state_bytes

    def _write(self, records: list[Node], queue: int) -> None:
        memory, write, states = self.memory, self.tape.set, self._states
        base = address_of(states)
        used = 0
        for row, (kind, record) in enumerate(zip(self.kinds, records, strict=True)):
            state = base + used
            self.states.append(state)
            if isinstance(record, Kernel):
                function: OpenCLFunction = record.handle
                kernel = function.take()
                self.kernels.append(kernel)
                states[used : used + function.state_bytes] = function.bind(kernel, record, memory)
                used += function.state_bytes
                call = SKIP if 0 in record.grid else api.LAUNCH
                write(row, call, queue, kernel, 3, 0, state, state + DIMS_BYTES // 2, 0, 0, 0)
                continue
            self.kernels.append(0)
            if isinstance(record, Memset):
                period = len(record.pattern)
                states[used : used + period] = record.pattern
                used += _padded(period)
                mem, offset = memory.locate(record.dest)
                nbytes = period * record.repeats
                call = api.FILL if nbytes else SKIP
                write(row, call, queue, mem, state, period, offset, nbytes, 0, 0, 0)
            elif isinstance(record, Copy) and isinstance(kind, int):
                args = copy_args(memory, kind, record.dest, record.src, record.nbytes)
                write(row, kind if record.nbytes else SKIP, queue, *args)


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % 8
