"""The recording context: a device whose work becomes nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Protocol

from devgraph.backend import StateError
from devgraph.builder.recorder import Node, Recorder
from devgraph.engine.ir.views import Operand, Root, View
from devgraph.engine.passes.accesses import fixed_range
from devgraph.runtime import Buffer, Device, Function
from devgraph.runtime.claims import Claims
from devgraph.runtime.layout import HostArray, as_dtype
from devgraph.runtime.outlines import GenericKernel


class _Builder(Protocol):
    """The methods of a `GraphBuilder` that record what a device can do."""

    @property
    def add_kernel(self) -> Callable[..., Node]: ...
    def add_copy(self, dest: Buffer, src: Buffer) -> Node: ...
    def add_memset(self, dest: Buffer, value: object) -> Node: ...


class RecordingContext(Device):
    """Has `Device`'s interface. Launches, copies and fills are recorded as a chain.

    Allocating and compiling pass through, and whatever would wait raises `StateError`.
    """

    def __init__(self, builder: _Builder, recorder: Recorder) -> None:
        vars(self).update(vars(recorder.device))
        self._builder, self._recorder = builder, recorder
        self._token = object()  # It stands for this context, without keeping it alive.

    def launch(
        self, kernel: Function | GenericKernel, /, *args: object, **settings: object
    ) -> None:
        self._record(self._builder.add_kernel, kernel, *args, **settings)

    def copy(self, dest: Buffer, src: Buffer) -> None:
        self._record(self._builder.add_copy, dest, src)

    def memset(self, dest: Buffer, value: object) -> None:
        self._record(self._builder.add_memset, dest, value)

    def event(self) -> NoReturn:
        raise _cannot("event")

    def wait(self, event: object) -> NoReturn:
        raise _cannot("wait")

    def synchronize(self) -> NoReturn:
        raise _cannot("synchronize")

    def on_stream(self, stream: object) -> NoReturn:
        raise _cannot("on_stream")

    def asarray(self, array: Any, dtype: Any = None) -> Any:
        is_view = isinstance(self._recorder.scope.unwrap(array), View)
        if is_view and (dtype is None or as_dtype(dtype) == array.dtype):
            return array
        return super().asarray(array, dtype)

    def _initialize(self, buffer: Buffer, host: HostArray) -> None:
        self.copy(buffer, self._recorder.snapshot(host))

    def _record(self, add: Callable[..., Node], /, *args: object, **settings: object) -> None:
        self._recorder.scope.check()
        node = self._recorder.chained([self._token], partial(add, *args, **settings))
        for _, operand, written, limit in node._core.touches():
            self._claim(operand, written, limit)

    def _claim(self, operand: Operand, written: bool, limit: int | None) -> None:
        recorder = self._recorder
        base = operand.root if isinstance(operand, View) else operand
        if isinstance(base, Root):
            if base.name is None:
                return
            assert isinstance(operand, View)
            base = recorder.values[base.name]
            operand = replace(operand, root=base)
        assert isinstance(base, Buffer)
        if recorder.claims is None:
            recorder.claims = Claims(recorder.queue.claims)
        recorder.claims.add(base._core.memory.lease, *fixed_range(operand, limit), written)

    def __repr__(self) -> str:
        return f"<recording context for {self.name}>"


def _cannot(call: str) -> StateError:
    return StateError(f"{call}() cannot be recorded: the work runs only when the graph is replayed")
