"""A call of a Python function that queues another library's work on the device's stream."""

from __future__ import annotations

from dataclasses import dataclass

from devgraph.backend import UnsupportedError
from devgraph.engine.ir.cells import Values, values_of
from devgraph.engine.ir.ops.base import Memo, Present
from devgraph.engine.ir.ops.host import Host, HostNode, HostOp
from devgraph.runtime import Device
from devgraph.runtime.buffer import view_of
from devgraph.runtime.queue import Queue


@dataclass(slots=True)
class External(Host):
    """Calls `function(stream, *args)`, which queues its work on that stream."""


class ExternalNode(HostNode):
    __slots__ = ()


class ExternalOp(HostOp):
    """A step that gets buffers as they are, and for which nothing waits."""

    __slots__ = ()
    record_type, node_type = External, ExternalNode
    noun = "external step"
    why_eager = "external steps run in Python, so the engine drives the work around them"

    @staticmethod
    def check_device(device: Device) -> None:
        if device._core.info.dlpack is None:
            raise UnsupportedError(
                f"{device.name} cannot share memory with other libraries; use add_host, whose "
                "function gets NumPy arrays"
            )

    def call(self, queue: Queue, values: Values, bindings: Present, memo: Memo) -> None:
        args = list(values_of(values, self._args))
        for place, buffer in zip(self.places["buf"], map(bindings.present, self.bufs), strict=True):
            # A view, so that the function cannot close the graph's memory.
            core = buffer._core
            args[place] = view_of(buffer, core.span, core.shape, core.dtype)
        interop = queue.driver.interop
        if interop is not None and queue.borrowers:
            with interop.lend() as lent:
                self.function(lent, *args)
            return
        with queue.lock:
            stream = queue.driver.stream()
        if stream is None and not queue.synchronous:
            queue.synchronize()
        self.function(stream, *args)
