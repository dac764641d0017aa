"""Graphs that other libraries have captured, recognised without importing any of them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from devgraph.backend import (
    ArgumentError,
    DeviceError,
    ForeignGraph,
    Interop,
    StateError,
    UnsupportedError,
)
from devgraph.runtime.arguments import within
from devgraph.runtime.dlpack import as_address
from devgraph.runtime.layout import describe
from devgraph.runtime.memory import Lease
from devgraph.runtime.messages import refusal
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing.borrowing import holding


class Adopted(NamedTuple):
    """A foreign graph that is ready to run.

    Attributes:
        child: The backend's graph, if that can be a child node. `reason` says why it cannot.
        launch: Queues one run on its own.
        lease: Keeps the library's objects alive until the work that uses them has finished.
    """

    child: ForeignGraph | None
    reason: str | None
    launch: Callable[[], object]
    lease: Lease


def adopt(queue: Queue, graph: Any, owner: object) -> Adopted:
    interop = queue.driver.interop
    if interop is None:
        raise UnsupportedError(
            f"{queue.name} has no graphs in common with other libraries; "
            "call the library in add_external or add_host"
        )
    library = _library(graph)
    try:
        handles = _torch_handles(graph) if library == "torch" else _handles(queue, graph, owner)
    except (RuntimeError, AttributeError) as error:
        raise refusal(error, f"cannot read the graph: {error}") from error
    kept = _keep(queue, interop, handles) if any(handles) else None
    adopted, lease = kept.graph if kept else None, holding(queue, kept, graph, owner)
    if library != "torch":
        if adopted is None:
            raise ArgumentError("the graph is empty or has been closed: its handle is null")
        why, launch = adopted.why_not_child, adopted.launch
    else:
        launch = partial(_replay_torch, queue, graph)
        why = "was captured without keep_graph=True"
        if adopted is not None:
            why = adopted.why_not_child or _why_torch_must_replay(adopted, graph)
    if why is None:
        return Adopted(adopted, None, launch, lease)
    return Adopted(None, f"a foreign graph that {why} is launched between ours", launch, lease)


class _Kept:
    """A backend's graph. One that cannot be a child has only one executable, so nodes share it."""

    def __init__(self, queue: Queue, graph: ForeignGraph) -> None:
        self.graph, self._lease = graph, Lease(queue, graph.close)


def _keep(queue: Queue, interop: Interop, handles: tuple[int, int]) -> _Kept:
    queue.check()
    # The entry may be a closed graph's, whose handle is in new use. One wait releases that graph's
    # instantiation, and the next its nodes.
    for _ in range(2):
        if handles in queue.adopted and queue.pending and not queue.capture():
            queue.synchronize()
    with queue.lock:
        if (kept := queue.adopted.get(handles)) is not None:
            return kept  # type: ignore[no-any-return]
        try:
            graph = interop.adopt(*handles)
        except DeviceError:
            queue.synchronize()  # An executable of ours may be waiting to be released.
            try:
                graph = interop.adopt(*handles)
            except DeviceError as error:
                raise within("if the graph has an executable already, pass that", error) from None
        kept, (_, executable) = _Kept(queue, graph), handles
        if graph.why_not_child and not executable:
            queue.adopted[handles] = kept
        return kept


def _library(graph: object) -> str:
    """Returns the package that a graph's class, or a base of that, comes from."""
    for kind in type(graph).__mro__:
        for name in ("torch", "cupy", "cuda.core", "cuda.bindings", "rocm.bindings"):
            if f"{kind.__module__}.".startswith(f"{name}."):
                return name
    return ""


def _handles(queue: Queue, graph: Any, owner: object) -> tuple[int, int]:
    """Returns the handles of a graph's definition and of its executable, with 0 for a lack."""
    library, kind = _library(graph), type(graph).__name__
    family = queue.device._core.family
    if {"cuda": "cuda", "rocm": "hip"}.get(library.partition(".")[0], family) != family:
        raise ArgumentError(f"a graph of {library} cannot run on {queue.name}")
    if library == "cupy" and hasattr(graph, "graphExec"):
        return graph.graph, graph.graphExec
    if library == "cuda.core" and hasattr(graph, "is_building"):
        if graph.is_building:
            raise StateError("the graph is still being built; call its end_building() first")
        if not hasattr(type(graph), "graph_definition"):
            raise ArgumentError("this cuda.core hides a builder's graph; pass builder.complete()")
        return _handles(queue, graph.graph_definition, owner)
    if library == "cuda.core" and kind.startswith("Graph"):
        return _handles(queue, graph.handle, graph)
    if type(graph) is not int and not (library.endswith("bindings") and "graph" in kind.lower()):
        raise ArgumentError(
            "expected a graph of PyTorch, CuPy or cuda.core, or a vendor's handle, "
            f"got {describe(graph)}"
        )
    if owner is None:
        raise ArgumentError("a raw handle needs owner=, an object that keeps its graph alive")
    handle = as_address(int(graph), "a graph's handle")
    return (0, handle) if "Exec" in kind else (handle, 0)


def _torch_handles(graph: Any) -> tuple[int, int]:
    if not isinstance(graph, sys.modules["torch"].cuda.CUDAGraph):
        raise ArgumentError(f"expected a torch.cuda.CUDAGraph, got {describe(graph)}")
    graph.pool()  # This raises unless a capture has ended.
    try:
        definition, executable = graph.raw_cuda_graph(), graph.raw_cuda_graph_exec
    except (RuntimeError, AttributeError):  # It has not kept its graph, or PyTorch is before 2.9.
        return 0, 0
    with suppress(RuntimeError):
        return definition, executable()
    graph.instantiate()
    return definition, executable()


def _why_torch_must_replay(adopted: ForeignGraph, graph: Any) -> str | None:
    """Finds out whether a PyTorch graph draws random numbers, which PyTorch does not say.

    If it does, its `replay` starts by writing each generator's state to a tensor, and as a child it
    would repeat its numbers. So it is replayed once with its nodes off, and stopped at any write.
    """
    watcher: Any = sys.modules["torch"].utils._python_dispatch.TorchDispatchMode  # noqa: SLF001

    class Watcher(watcher):  # type: ignore[misc]
        _should_skip_dynamo = classmethod(lambda _: False)  # That would import PyTorch's compiler.

        def __torch_dispatch__(self, *call: object, **options: object) -> None:
            raise LookupError

    with adopted.muted() as muted, suppress(RuntimeError):
        try:
            if muted:
                with Watcher():
                    graph.replay()
                return None
        except LookupError:
            return "draws PyTorch's random numbers"
    return "may draw PyTorch's random numbers"


def _replay_torch(queue: Queue, graph: Any) -> None:
    cuda, interop, place = sys.modules["torch"].cuda, queue.driver.interop, queue.driver.info.dlpack
    assert interop is not None and place is not None
    with interop.lend() as stream:
        _, index = place
        ours = cuda.ExternalStream(stream, index) if stream > 1 else cuda.default_stream(index)
        with cuda.stream(ours):
            graph.replay()
