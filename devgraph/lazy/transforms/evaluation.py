"""Computing pending arrays outside `lazy.compile`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devgraph.backend import ArgumentError, DeviceError
from devgraph.backend.locks import ReentrantLock
from devgraph.lazy import graph
from devgraph.lazy.codegen.lowering import RecipeWriter
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.trace.array import Array, Spec, spec
from devgraph.lazy.trace.foreign import host_array
from devgraph.lazy.trace.layout import Layout
from devgraph.lazy.trace.primitive import ViewPrimitive
from devgraph.lazy.trace.storage import Storage
from devgraph.lazy.transforms.cache import Cache
from devgraph.lazy.transforms.recipe_graph import Feed, RecipeGraph, check_not_captured
from devgraph.runtime import Buffer, Device, trees
from devgraph.runtime import device as default_device
from devgraph.runtime.claims import ClaimedError

_STEP_BYTES = 1024
"""Host memory that a cached graph takes for each step of its recipe."""

_MAX_KEPT = 8
"""How many arrays one evaluation may keep unasked. Unlike scratch, they share no memory."""

_graphs: Cache[RecipeGraph] = Cache(max_entries=256, max_weight=128 << 20)

lock = ReentrantLock()
"""Held to walk a graph of arrays, or to mark part of it evaluated. Never held to compile."""


def eval(*arrays: Any) -> None:
    """Compute `arrays` together and wait for them. They may be inside lists, tuples and dicts."""
    if len(arrays) == 1 and type(arrays[0]) is Array and arrays[0]._core.storage is not None:
        _wait(arrays[0]._core.spec.device, arrays)
        return
    leaves, _ = trees.flatten(arrays)
    for leaf in leaves:
        if not isinstance(leaf, Array | int | float | None):
            raise ArgumentError(f"lazy.eval: expected arrays, got {type(leaf).__name__}")
    # The tracers of `grad` are computed when they are read, and not before.
    given = [a for a in leaves if isinstance(a, Array) and not ((t := a._core.trace) and t.read)]
    evaluate(given)
    for device in {array.device for array in given}:
        _wait(device, [array for array in given if array.device is device])


def _wait(device: Any, arrays: Sequence[Array]) -> None:
    try:
        device.synchronize()
    except DeviceError as error:
        _fail(arrays, error)
        raise


def storage_of(array: Array, home: Device | None = None) -> Storage:
    evaluate([array], home)
    assert array._core.storage is not None
    return array._core.storage


def download(array: Array) -> NDArray[Any]:
    while (trace := array._core.trace) and trace.read:
        array = trace.read(array)
    if (host := _on_host(array)) is not None:
        return host.copy()
    buffer = storage_of(array).buffer
    try:
        flat = buffer.numpy()
    except DeviceError as error:
        _fail([array], error)
        raise
    layout = array._core.spec.layout
    if layout.in_order:
        return flat.reshape(layout.shape)
    strides = [stride * flat.itemsize for stride in layout.strides]
    view = np.ndarray(layout.shape, flat.dtype, flat, layout.offset * flat.itemsize, strides)
    return host_array(view, None, own=True)


def _on_host(array: Array) -> NDArray[Any] | None:
    core = array._core
    return np.asarray(core.scalar) if isinstance(core.scalar, np.generic) else core.host


def evaluate(arrays: Sequence[Array], home: Device | None = None) -> None:
    """Queue the work for `arrays`. Those for which no device was named go to `home`."""
    pending: dict[Device, list[Array]] = {}
    for array in arrays:
        if array._core.storage is None:
            array._core.raise_if_failed()
            if array._core.trace is not None:
                raise array._core.trace.no_value()
            home = home or next((a.device for a in arrays if a._core.spec.placed), None)
            device = array._core.spec.device or home or default_device()
            pending.setdefault(device, []).append(array)
    for device, group in pending.items():
        check_not_captured(device)
        _evaluate_on(device, group)


def _evaluate_on(device: Device, arrays: Sequence[Array]) -> None:
    try:
        _run(device, arrays)
    except ClaimedError:
        raise  # Nothing has failed: the arrays can be computed once the graph is built.
    except Exception as error:
        if len(arrays) == 1:
            _fail([arrays[0], _base(arrays[0])], error)
            raise
    else:
        return
    # One at a time, so that only those which depend on the cause fail for good.
    for array in arrays:
        _evaluate_on(device, [array])


def _fail(arrays: Sequence[Array], error: Exception) -> None:
    with lock:
        for array in arrays:
            # An array that a pending one merely views keeps the value that it already has.
            if array is arrays[0] or isinstance(error, DeviceError) or array._core.storage is None:
                if array._core.error is None:
                    array._core.error, array._core.origin = error, error.__traceback__
                array._core.storage = None


def _run(device: Device, arrays: Sequence[Array]) -> None:
    feeds: list[Feed] = []
    known: set[int] = set()
    held: list[Storage] = []  # Until the launch is queued, so that no input's buffer is lent out.

    def leaf(writer: RecipeWriter, array: Array) -> Use | None:
        if isinstance(array._core.scalar, np.generic):
            # Other numbers are arguments, so that a new value needs no new kernel.
            if array.dtype.kind in "biu" and abs(array._core.scalar.item()) <= 2:
                return writer.literal(array._core.scalar)
            feeds.append(array._core.scalar.item())
            return writer.parameter(len(feeds) - 1, array.dtype)
        if not settle(array, device, known):
            return None
        assert array._core.storage is not None
        feeds.append(buffer_on(array, device))
        held.append(array._core.storage)
        return writer.input(len(feeds) - 1, array)

    with lock:
        roots, writer = _roots(arrays, device), RecipeWriter(leaf)
        recipe = writer.write(roots) if roots else None
        # A custom call may read any Buffer, so its results are as changeable as a wrapped one.
        if recipe and (parts := writer.partly_read()) and not recipe.has_custom_call:
            roots = _roots([*roots, *_worth_keeping(parts, held, device)], device)
            recipe = writer.write(roots)
    results: list[Storage] = []
    if recipe is not None:
        recipe_graph = _graphs.get((device, recipe))
        if recipe_graph is None or recipe_graph.states.why_stale():
            _graphs.drop((device, recipe))
            recipe_graph = RecipeGraph(device, recipe, feeds, len(feeds))
            weight = recipe_graph.kept_bytes + _STEP_BYTES * len(recipe.steps)
            _graphs.put((device, recipe), recipe_graph, weight)
        try:
            results = recipe_graph.run(feeds)
        finally:
            recipe_graph.let_go()
    with lock:
        _commit(device, roots, results)
        for array in arrays:
            settle(array, device)


def _roots(arrays: Sequence[Array], device: Device) -> list[Array]:
    """What kernels must write for `arrays`. An operation comes whole, with all of its outputs."""
    bases = [base for base in map(_base, arrays) if not settle(base, device)]
    return list({id(each): each for base in bases for each in graph.siblings(base)}.values())


def _worth_keeping(
    parts: list[tuple[Array, int]], inputs: Sequence[Storage], device: Device
) -> list[Array]:
    """Of arrays that are computed whole to read a part, those that later parts will want too.

    Otherwise a loop over the rows of a pending array would compute all of it for each row.
    """
    # A wrapped Buffer is read again at each evaluation, so nothing that it feeds may be kept.
    if any(storage.may_change for storage in inputs):
        return []
    if not device._core.info.float64:
        parts = [(array, size) for array, size in parts if array.dtype != np.float64]
    again = [array for array, _ in parts if array._core.partly_read]
    likely = [
        array for array, size in parts if not array._core.partly_read and 2 * size <= array.size
    ]
    for array, _ in parts:
        array._core.partly_read = True
    return (again + likely)[:_MAX_KEPT]


def _commit(device: Device, roots: Sequence[Array], results: Sequence[Storage]) -> None:
    for at, (root, storage) in enumerate(zip(roots, results, strict=True)):
        application = root._core.application
        if application is not None and application.outputs and not application.results:
            # All the outputs are noted in one step, so after an interrupt `settle` finds the rest.
            application.specs = [_moved(each, device) for each in application.specs]
            application.results = results[at : at + len(application.outputs)]
        if root._core.storage is None:
            _attach(root, storage, device)


def _moved(old: Spec, device: Device) -> Spec:
    return spec(old.type, device, old.placed, old.layout.strides)


def _attach(array: Array, storage: Storage, device: Device) -> None:
    core = array._core
    core.spec = _moved(core.spec, device)
    core.storage, core.host = storage, None
    if core.application is not None:
        core.application.let_go()


def _viewed(array: Array) -> tuple[Array, Layout] | None:
    """What a pending view shows, and its layout there."""
    application = array._core.application
    if application is None or not isinstance(primitive := application.primitive, ViewPrimitive):
        return None
    (source,) = application.inputs
    layout = primitive.view(source._core.spec.layout)
    return None if layout is None else (source, layout)


def _base(array: Array) -> Array:
    while viewed := _viewed(array):
        array, _ = viewed
    return array


def settle(array: Array, device: Device, pending: set[int] | None = None) -> bool:
    """Give `array` its storage if that takes no kernel, and say whether it has one.

    `pending` remembers the views that cannot be settled, so that a chain is walked once.
    """
    views: list[tuple[Array, Layout]] = []
    pending = set() if pending is None else pending
    while array._core.storage is None and id(array) not in pending:
        array._core.raise_if_failed()
        if (host := _on_host(array)) is not None:
            _attach(array, Storage(device.asarray(host.reshape(-1))), device)
        elif (application := array._core.application) and application.results:
            storage = application.results[array._core.index]
            _attach(array, storage, storage.buffer.device)
        elif viewed := _viewed(array):
            source, layout = viewed
            views.append((array, layout))
            array = source
        else:
            break
    if array._core.storage is None:
        pending.update(id(view) for view, _ in views)
        return False
    storage, owner = array._core.storage, array.device
    for view, layout in reversed(views):
        storage = storage.window(*layout.extent)
        _attach(view, storage, owner)
    return True


def buffer_on(array: Array, device: Device) -> Buffer:
    """The buffer of an evaluated array, copied if it went to another device for lack of one."""
    assert array._core.storage is not None
    return device.asarray(array._core.storage.buffer)
