"""The public device: memory, programs and eager work."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from devgraph import backend
from devgraph.backend import ArgumentError, Error, UnsupportedError
from devgraph.runtime import dlpack, eager, layout, modules, transfer
from devgraph.runtime.arguments import TensorGiven, check_buffer, within
from devgraph.runtime.buffer import Buffer, as_host_array, new_buffer, wrap
from devgraph.runtime.events import Event
from devgraph.runtime.function import Function, check_function
from devgraph.runtime.launch import flattened, launch_options
from devgraph.runtime.layout import HostArray
from devgraph.runtime.messages import using_file
from devgraph.runtime.origins import ProgramSource
from devgraph.runtime.outlines import GenericKernel, OutlinedFunction, eager_launch
from devgraph.runtime.program import Program
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing import borrowing, calls, kernels, tensors
from devgraph.runtime.sizing import check_one_of, sizing_of
from devgraph.runtime.sources import make_source


@dataclass(slots=True, eq=False)
class DeviceCore:
    """What the other layers of devgraph see of a device. A recording context shares it.

    Attributes:
        device: The real device, which buffers and programs belong to.
        family: Its backend's name.
    """

    device: Device
    family: str
    info: backend.DeviceInfo
    queue: Queue


class Device:
    """A device with one in-order queue, which eager calls and replays share.

    Attributes:
        name: Such as "opencl:0".
        kind: "gpu", "cpu" or "accelerator".
        description: The product and its driver.
        languages: What `compile` takes.
        max_local_bytes: The local memory of one work-group.
        max_param_bytes: The size of all parameters of one kernel.
    """

    def __init__(self, family: str, index: int, driver: backend.Device) -> None:
        self.name = f"{family}:{index}"
        self.kind = driver.info.kind
        self.description = driver.info.description
        self.languages = driver.info.languages
        self.max_local_bytes = driver.info.max_local_bytes
        self.max_param_bytes = driver.info.max_param_bytes
        self._core = DeviceCore(self, family, driver.info, Queue(self.name, driver))
        self._core.queue.device = self
        self._checks = eager.debug_mode() == "check"

    def empty(self, shape: int | Iterable[int], dtype: object = np.float32) -> Buffer:
        """Returns a buffer with undefined contents."""
        return new_buffer(self, layout.as_shape(shape), layout.as_dtype(dtype), pinned=False)

    def zeros(self, shape: int | Iterable[int], dtype: object = np.float32) -> Buffer:
        """Returns a buffer of zeros."""
        buffer = self.empty(shape, dtype)
        self.memset(buffer, 0)
        return buffer

    def pinned(self, shape: int | Iterable[int], dtype: object = np.float32) -> Buffer:
        """Returns zeroed host memory for copies and host steps. `np.asarray` is a live view."""
        buffer = new_buffer(self, layout.as_shape(shape), layout.as_dtype(dtype), pinned=True)
        np.asarray(buffer).reshape(-1).view(np.uint8).fill(0)
        return buffer

    def asarray(self, array: Any, dtype: Any = None) -> Buffer:
        """Returns a copy of `array` on the device. A buffer that is already there is returned."""
        if isinstance(array, Buffer):
            array._core.check_open()
            if dtype is not None and layout.as_dtype(dtype) != array.dtype:
                raise ArgumentError(f"asarray cannot convert {array!r} to {np.dtype(dtype)}")
            if array._core.memory.queue is self._core.queue and not array._core.memory.pinned:
                return array
            buffer = self.empty(array.shape, array.dtype)
            self.copy(buffer, array)
            return buffer
        host = as_host_array(array, dtype)
        buffer = self.empty(host.shape, host.dtype)
        self._initialize(buffer, host)
        return buffer

    def from_dlpack(self, tensor: object) -> Buffer:
        """Returns a buffer that shares a contiguous tensor's memory and keeps the tensor alive."""
        # Another library's bfloat16 arrives as uint16, but ours keeps its dtype.
        is_ours = isinstance(tensor, Buffer) or tensors.is_lazy(tensor)
        memory, address, shape, dtype = borrowing.borrow(self._core.queue, tensor, bits=not is_ours)
        return wrap(self, memory, address, shape, dtype)

    def compile(
        self,
        source: str | os.PathLike[str],
        *,
        language: str | None = None,
        defines: Mapping[str, Any] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] | None = None,
        options: Iterable[str] | None = None,
        kernels: Iterable[str] | None = None,
    ) -> Program:
        """Compiles source text or a file.

        The language is OpenCL C unless it is named, the file ends in ".cu", or the device has
        only languages of its own. With `kernels`, only those and what they reach are compiled.
        """
        self._core.queue.check()
        text = make_source(
            self.name, self.languages, source, language, defines, include_dirs, options, kernels
        )
        origin = ProgramSource(text)
        return Program(self._core.device, modules.compile_for(self, text), origin=origin)

    def load(self, binary: object, *, signatures: Mapping[str, Any] | None = None) -> Program:
        """Loads a `Program.binary`, or a vendor's PTX, cubin or code object with `signatures`.

        It also takes a compiled Triton kernel, a CuPy `RawKernel`, and a `Kernel` or an
        `ObjectCode` of cuda.core.

        A signature is a C parameter list: `{"scale": "float *y, float a, int n"}`.
        A binary is machine code, so load only what you trust.
        """
        core, queue = self._core, self._core.queue
        queue.check()
        if (program := queue.with_room(kernels.load, core.device, binary, signatures)) is not None:
            return program
        if isinstance(binary, os.PathLike):
            with using_file("read", os.fsdecode(binary)):
                binary = Path(os.fsdecode(binary)).read_bytes()
        module = queue.with_room(modules.load_module, core.family, queue.driver, binary, signatures)
        return Program(self._core.device, module)

    def launch(
        self,
        kernel: Function | GenericKernel,
        /,
        *args: object,
        grid: object = None,
        block: object = None,
        size: object = None,
        shared_bytes: int = 0,
        cluster: object = None,
        attributes: Mapping[str, int] | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        """Queues a kernel: `grid` counts work-groups and `block` work-items per group.

        In place of `grid`, `size` gives the exact number of work-items.
        """
        if type(kernel) is not Function and isinstance(kernel, GenericKernel | OutlinedFunction):
            name, size, sized = kernel.name, None, size
            try:
                self._core.queue.check()
                how = launch_options(self.name, self._core.info, shared_bytes, cluster, attributes)
                kernel, args, grid, block = eager_launch(
                    kernel, self, args, grid, block, sized, how
                )
            except Error as error:
                within(f"kernel {name}", error)
                raise
        kernel = check_function(kernel, self)
        queue = self._core.queue
        try:
            options = launch_options(self.name, self._core.info, shared_bytes, cluster, attributes)
            launched = kernel._core
            if size is not None or grid is None:
                check_one_of(grid, size)
                launched = sizing_of(launched).masked or launched
            if self._checks:
                from devgraph.runtime import checking

                queue.check()
                checking.checked_twin(launched, False)
            with queue.lock:
                queue.check()
                record = eager.kernel_record(kernel._core, args, grid, block, size, options)
                if constants is not None:
                    for variable, data in kernel._core.constants(constants):
                        variable.write(data)
                if queue.borrowers:
                    calls.keep_if_captured(queue, flattened(args), launched.lease)
                if 0 in record.grid:
                    return
                if self._checks and not queue.capture():
                    return checking.launch_checked(kernel._core, launched, args, record)
                queue.driver.launch(record)
            return
        except TensorGiven:
            pass
        except Error as error:
            within(f"kernel {kernel.name}", error)
            raise
        again = partial(self.launch, kernel, grid=grid, block=block, size=size, cluster=cluster)
        again = partial(
            again, shared_bytes=shared_bytes, attributes=attributes, constants=constants
        )
        core = kernel._core
        calls.call_with_tensors(
            queue,
            again,
            flattened(args) if core.spreads_tuples else args,
            {pointer.argument: not pointer.const for pointer in core.pointers},
            lambda place: f"kernel {kernel.name}: {core.argument(place)}",
        )

    def copy(self, dest: Any, src: Any) -> None:
        """Queues a copy between buffers of equal dtype and size, on any devices or pinned."""
        queue = self._core.queue
        for role, buffer in (("dest", dest), ("src", src)):
            try:
                check_buffer(buffer, None)
            except TensorGiven:
                break
            except Error as error:
                raise within(f"copy: {role}", error) from None
        else:
            if queue.borrowers:
                calls.keep_if_captured(queue, (dest, src))
            transfer.copy(queue, dest, src)
            return
        name = ("copy: dest", "copy: src").__getitem__
        calls.call_with_tensors(queue, self.copy, (dest, src), {0: True, 1: False}, name)

    def memset(self, dest: Any, value: object) -> None:
        """Queues setting every element of `dest` to `value`."""
        queue = self._core.queue
        try:
            if queue.borrowers:
                calls.keep_if_captured(queue, (dest,))
            eager.fill(queue, dest, value)
            return
        except TensorGiven:
            pass
        except Error as error:
            within("memset", error)
            raise
        calls.call_with_tensors(
            queue, self.memset, (dest, value), {0: True}, lambda _: "memset: dest"
        )

    def event(self) -> Event:
        """Marks the work so far."""
        return Event(self._core.queue)

    def wait(self, event: Event) -> None:
        """Makes this device's later work follow an event of any device."""
        if not isinstance(event, Event):
            raise ArgumentError(f"wait takes an event, got {layout.describe(event)}")
        event._core.precede(self._core.queue)

    def synchronize(self) -> None:
        """Returns when all work so far has finished."""
        self._core.queue.synchronize()

    def on_stream(self, stream: object) -> AbstractContextManager[None]:
        """Within `with`, puts this thread's work on a foreign stream, in order with the rest.

        `stream` is the vendor's handle as an int, or an object with `__cuda_stream__`. If it is
        capturing another library's graph, launches, copies, fills and replays join that graph.
        """
        queue = self._core.queue
        queue.check()
        if hasattr(stream, "__cuda_stream__"):
            stream = stream.__cuda_stream__()[1]
        try:
            return queue.borrowing(queue.driver.on_stream(dlpack.as_address(stream)))
        except UnsupportedError as error:
            raise within(f"on_stream: {self.name}", error) from None

    def _initialize(self, buffer: Buffer, host: HostArray) -> None:
        buffer._core.transfer(host, write=True)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(f"a device cannot be pickled or copied; pass its name, {self.name!r}")

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.description}>"
