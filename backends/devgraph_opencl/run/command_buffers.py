"""Replay through `cl_khr_command_buffer`."""

from __future__ import annotations

import ctypes
import struct

import pyopencl as cl

from devgraph.backend import SKIP
from devgraph_opencl import api
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.functions import OpenCLFunction
from devgraph_opencl.run.queues import OpenCLQueue
from devgraph_opencl.run.submitters import LoopSubmitter, TapeBuilder

# The extension's provisional revisions differ in their calls' arguments. PoCL 7.1 has the first of
# these, and Intel's CPU runtime the second.
_TESTED_REVISIONS = [(0, 9, 6), (1, 0, 0)]
_EXTENSIONS_WITH_VERSION = 0x1060
_CAPABILITIES, _CAN_SIMULTANEOUS_USE = 0x12A9, 1 << 2
_FLAGS, _SIMULTANEOUS_USE = 0x1293, 1


def has_command_buffers(device: cl.Device) -> bool:
    if "cl_khr_command_buffer" not in device.extensions.split():
        return False
    listing = api.query(api.device_info, device.int_ptr, _EXTENSIONS_WITH_VERSION)
    return any(
        name.partition(b"\0")[0] == b"cl_khr_command_buffer"
        and (version >> 22, version >> 12 & 0x3FF, version & 0xFFF) in _TESTED_REVISIONS
        for version, name in struct.iter_unpack("I64s", listing)
    ) and bool(
        api.query_int(api.device_info, device.int_ptr, _CAPABILITIES) & _CAN_SIMULTANEOUS_USE
    )


def can_record(commands: Commands) -> bool:
    """A command buffer cannot reach host memory."""
    return all(
        isinstance(kind, OpenCLFunction) or kind in (api.COPY, api.FILL) for kind in commands.kinds
    )


class CommandBufferSubmitter(LoopSubmitter):
    """Records again after each patch, since recorded arguments cannot be updated."""

    def __init__(self, queue: OpenCLQueue, commands: Commands) -> None:
        super().__init__(queue, commands)
        self._buffer = 0
        self._release = api.function(self._entry("clReleaseCommandBufferKHR"), 1)
        try:
            self.refresh()
        except BaseException:
            self.close()
            raise

    def _entry(self, name: str) -> int:
        return api.extension_address(self._queue.device.platform.int_ptr, name.encode())

    def refresh(self) -> None:
        self.close()
        # Without this flag, PoCL refuses a launch while an earlier one is pending, or just after.
        properties = (ctypes.c_uint64 * 3)(_FLAGS, _SIMULTANEOUS_USE, 0)
        create = api.maker("clCreateCommandBufferKHR", 3, self._entry("clCreateCommandBufferKHR"))
        self._buffer = create(1, ctypes.byref(ctypes.c_uint64(self._queue.handle)), properties)
        recorders = {
            api.LAUNCH: self._entry("clCommandNDRangeKernelKHR"),
            api.COPY: self._entry("clCommandCopyBufferKHR"),
            api.FILL: self._entry("clCommandFillBufferKHR"),
        }
        points = (ctypes.c_uint32 * len(self._commands))()
        builder = TapeBuilder()
        for row in range(len(self._commands)):
            call, _, *args = self._commands.tape.get(row)
            if call != SKIP:
                point = ctypes.addressof(points) + 4 * len(builder.rows)
                after = (1, point - 4) if builder.rows else (0, 0)
                builder.add(recorders[call], self._buffer, 0, 0, *args[:5], *after, point, 0)
        builder.add(self._entry("clFinalizeCommandBufferKHR"), self._buffer)
        if failed := builder.tape().runner()():
            raise api.tape_failure(failed, "recording a command buffer")
        enqueue = self._entry("clEnqueueCommandBufferKHR")
        self._install(TapeBuilder((enqueue, 0, 0, self._buffer, 0, 0, 0)))

    def close(self) -> None:
        buffer, self._buffer = self._buffer, 0
        if buffer:
            self._release(buffer)
