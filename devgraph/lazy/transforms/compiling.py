"""`lazy.compile`: trace a function once for each kind of call, and replay it as one graph."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.backend.locks import ReentrantLock
from devgraph.builder import Graph
from devgraph.lazy import graph
from devgraph.lazy.codegen.recipe import RecipeWriter, Use
from devgraph.lazy.trace.array import (
    Array,
    common_device,
    new,
    operand,
    placeholder,
    spec,
    traced_scalar,
)
from devgraph.lazy.trace.dtypes import as_dtype
from devgraph.lazy.trace.foreign import is_tensor
from devgraph.lazy.trace.layout import as_int
from devgraph.lazy.trace.storage import Storage
from devgraph.lazy.trace.tracing import Number, Trace, clock, running
from devgraph.lazy.transforms import evaluation
from devgraph.lazy.transforms.recipe_graph import Feed, RecipeGraph
from devgraph.runtime import Device, trees
from devgraph.runtime import device as default_device
from devgraph.runtime.keys import by_name, key_of
from devgraph.runtime.layout import as_flag, describe

_MAX_SHORTCUTS = 1024
_VARYING = (Array, float, np.number, np.bool_)


class Lowered(NamedTuple):
    """What a call runs, to look at. Its bindings belong to the compiled function."""

    graph: Graph
    source: str


class _Key(NamedTuple):
    """What tells variants apart. Those of one `kind` share a trace."""

    kind: Hashable
    strides: Hashable


class _Traced:
    """The results of calling a function with a placeholder for each argument that may vary."""

    def __init__(
        self,
        function: Callable[..., object],
        name: str,
        leaves: Sequence[object],
        structure: trees.Structure,
        device: Device | None,
    ) -> None:
        self.trace = Trace(name, sum(map(_varies, leaves)), operand)
        self.placeholders: list[Array | Number] = []
        given = [self._stand_in(leaf, device) if _varies(leaf) else leaf for leaf in leaves]
        args, kwargs = trees.unflatten(structure, iter(given))
        returned = self.trace.run(lambda: function(*args, **kwargs))
        self.results, self.structure = trees.flatten(returned)
        self.arrays = [result for result in self.results if isinstance(result, Array)]
        for result in self.results:
            if isinstance(result, Number) and result.trace is not self.trace:
                raise result.trace.no_value()
            if not isinstance(result, Array | Number | int | float | str | np.generic | None):
                raise ArgumentError(
                    f"lazy.compile: {name} must return arrays and numbers, perhaps inside tuples, "
                    f"lists and dicts, but returned a {type(result).__name__}"
                )
        self.device = device or common_device(name, self.arrays)

    def _stand_in(self, leaf: object, device: Device | None) -> Array | Number:
        number = Number(self.trace, len(self.placeholders))
        stand_in: Array | Number = number
        if isinstance(leaf, Array):
            stand_in = placeholder(spec(leaf._core.spec.type, device), self.trace)
        elif isinstance(leaf, np.generic):
            stand_in = traced_scalar(number, as_dtype(leaf.dtype))
        self.placeholders.append(stand_in)
        return stand_in


class _Variant:
    """A trace, compiled for one device and for the strides of the arguments."""

    def __init__(
        self,
        traced: _Traced,
        device: Device,
        given: Sequence[Any],
        feeds: list[Feed],
        fuse: bool,
        merge: bool,
    ) -> None:
        self.traced = traced
        self.used = next(clock)
        trace = traced.trace
        places = {id(stand_in): feed for feed, stand_in in enumerate(traced.placeholders)}
        feeds = trace.fill(feeds)
        variable = len(feeds)
        self.captured: list[Storage | None] = []
        """Held so that their buffers are never lent to another result."""

        def leaf(writer: RecipeWriter, array: Array) -> Use | None:
            if array._core.trace is not None and array._core.trace is not trace:
                raise array._core.trace.no_value()
            if isinstance(array._core.scalar, Number):
                return writer.parameter(array._core.scalar.feed, array.dtype)
            if array._core.scalar is not None:
                return writer.literal(array._core.scalar)
            if id(array) in places:
                return writer.input(places[id(array)], given[places[id(array)]])
            application = array._core.application
            if application and application.primitive and application.time > trace.start:
                return None
            # The function found this array outside itself, so it is computed just once.
            evaluation.evaluate([array], device)
            self.captured.append(array._core.storage)
            feeds.append(evaluation.buffer_on(array, device))
            return writer.input(len(feeds) - 1, array)

        recipe = RecipeWriter(leaf).write(traced.arrays)
        self.recipe_graph = RecipeGraph(
            device, recipe, feeds, variable, fuse=fuse, merge=merge, hot=True
        )
        placed = traced.device is not None
        self.specs = [spec(array._core.spec.type, device, placed) for array in traced.arrays]
        self.single = traced.structure is None and bool(traced.arrays)

    def run(self, feeds: list[Feed]) -> Any:
        self.used = next(clock)
        traced = self.traced
        if traced.trace.derived:
            feeds = traced.trace.fill(feeds)
        if self.single:
            return new(self.specs[0], self.recipe_graph.run(feeds)[0])
        arrays = map(new, self.specs, self.recipe_graph.run(feeds))
        results = (
            next(arrays) if isinstance(r, Array) else feeds[r.feed] if isinstance(r, Number) else r
            for r in traced.results
        )
        return trees.unflatten(traced.structure, results)


def _varies(leaf: object) -> bool:
    return isinstance(leaf, _VARYING)


def _kind(leaf: object) -> tuple[object, ...]:
    """What a trace depends on in one argument."""
    if isinstance(leaf, Array):
        return leaf._core.spec.type
    if _varies(leaf):
        return (type(leaf),)
    if type(leaf) is Number:
        raise leaf.trace.no_value()
    # The constant itself is here so that it must be hashable, and equal by its own rules too.
    return key_of(leaf), leaf


def _feed(leaf: Any, device: Device) -> Feed:
    if isinstance(leaf, Array):
        return evaluation.buffer_on(leaf, device)
    number: float = leaf.item() if isinstance(leaf, np.generic) else leaf
    return number


class Compiled:
    """What `lazy.compile` returns. Threads may share it."""

    def __init__(
        self, function: Callable[..., object], fuse: bool, max_traces: int, merge: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._fuse = fuse
        self._merge = merge
        self._max_traces = max_traces
        self._variants: dict[_Key, _Variant] = {}
        self._shortcuts: dict[tuple[object, ...], _Variant] = {}
        """The same variants, for plain calls, under keys that are quick to make."""
        self._lock = ReentrantLock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickles by name where a decorator took the function's own. Traces are left behind."""
        arguments = self._function, self._fuse, self._max_traces, self._merge
        return by_name(self) or (Compiled, arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key: list[object] = []
        feeds: list[Feed] = []
        for arg in args:
            kind = type(arg)
            if kind is Array and (storage := (core := arg._core).storage) is not None:
                key.append(core.spec)
                feeds.append(storage.buffer)
            elif kind is float:
                key.append(float)
                feeds.append(arg)
            elif kind is int:
                key.append(arg)
            else:
                return self._call(args, kwargs)
        if kwargs:
            return self._call(args, kwargs)
        variant = self._shortcuts.get(tuple(key))
        return variant.run(feeds) if variant else self._call(args, kwargs, tuple(key))

    def lower(self, /, *args: object, **kwargs: object) -> Lowered:
        """The graph and the OpenCL C that a call with these arguments runs."""
        variant, _, _ = self._prepare(*trees.flatten((args, kwargs)))
        return Lowered(variant.recipe_graph.graph, variant.recipe_graph.source)

    def _call(
        self,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        shortcut: tuple[object, ...] | None = None,
    ) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        if running.trace or any(isinstance(a, Array) and graph.is_tracer(a) for a in leaves):
            args, kwargs = trees.unflatten(structure, iter(self._converted(leaves)))
            return self._function(*args, **kwargs)
        variant, feeds, arrays = self._prepare(leaves, structure)
        if shortcut is not None and all(a.device is variant.recipe_graph.device for a in arrays):
            with self._lock:
                if len(self._shortcuts) >= _MAX_SHORTCUTS:
                    self._shortcuts.clear()
                if variant in self._variants.values():
                    self._shortcuts[shortcut] = variant
        return variant.run(feeds)

    def _converted(self, leaves: Sequence[object]) -> list[object]:
        """Makes arrays of NumPy arrays, buffers and other libraries' tensors."""
        return [
            leaf if type(leaf) is Array or not is_tensor(leaf) else operand(leaf, self._name)
            for leaf in leaves
        ]

    def _prepare(
        self, leaves: Sequence[object], structure: trees.Structure
    ) -> tuple[_Variant, list[Feed], list[Array]]:
        """The variant for a call, its feeds, and the arrays that own the buffers among them."""
        leaves = self._converted(leaves)
        given = [leaf for leaf in leaves if _varies(leaf)]
        arrays = [leaf for leaf in given if isinstance(leaf, Array)]
        placed = common_device(self._name, arrays)
        kind = (structure, placed, *map(_kind, leaves))
        try:
            hash(kind)
        except TypeError as error:
            raise ArgumentError(
                f"lazy.compile: an argument of {self._name} that is not an array or a float is a "
                f"constant of the trace, and must be hashable: {error}"
            ) from None
        key = _Key(kind, tuple([array._core.spec.layout.strides for array in arrays]))
        variant = self._variants.get(key) or self._compile(key, leaves, structure, placed)
        device = variant.recipe_graph.device
        evaluation.evaluate(arrays, device)
        return variant, [_feed(leaf, device) for leaf in given], arrays

    def _compile(
        self,
        key: _Key,
        leaves: Sequence[object],
        structure: trees.Structure,
        placed: Device | None,
    ) -> _Variant:
        with self._lock:
            if key in self._variants:
                return self._variants[key]
            similar = (v.traced for (kind, _), v in self._variants.items() if kind == key.kind)
            traced = next(similar, None) or _Traced(
                self._function, self._name, leaves, structure, placed
            )
            device = traced.device or default_device()
            given = [leaf for leaf in leaves if _varies(leaf)]
            evaluation.evaluate([leaf for leaf in given if isinstance(leaf, Array)], device)
            feeds = [_feed(leaf, device) for leaf in given]
            variant = _Variant(traced, device, given, feeds, self._fuse, self._merge)
            if len(self._variants) >= self._max_traces:
                del self._variants[min(self._variants, key=lambda old: self._variants[old].used)]
                self._shortcuts.clear()
            self._variants[key] = variant
            return variant


@overload
def compile(
    function: Callable[..., object],
    /,
    *,
    fuse: bool = ...,
    merge: bool = ...,
    max_traces: int = ...,
) -> Compiled: ...
@overload
def compile(
    *, fuse: bool = ..., merge: bool = ..., max_traces: int = ...
) -> Callable[[Callable[..., object]], Compiled]: ...
def compile(
    function: Callable[..., object] | None = None,
    /,
    *,
    fuse: bool = True,
    merge: bool = False,
    max_traces: int = 64,
) -> Any:
    """Trace `function` once for each set of dtypes and shapes, and replay it as one graph.

    Arrays, Python floats and NumPy scalars, also inside tuples, lists and dicts, may change from
    call to call. Any other argument is a constant, and each value of it gets its own trace. The
    `max_traces` that were used last are kept. With `fuse=False` each operation is its own kernel.
    With `merge=True` the graph's kernels are merged into fewer launches, with the same results.
    """
    if as_int(max_traces, "lazy.compile: max_traces") < 1:
        raise ArgumentError(
            f"lazy.compile: expected max_traces of 1 or more, got {describe(max_traces)}"
        )
    merge = as_flag(merge, "lazy.compile: merge")
    if function is None:
        return functools.partial(compile, fuse=fuse, merge=merge, max_traces=max_traces)
    if not callable(function):
        raise ArgumentError(f"lazy.compile: expected a function, got {type(function).__name__}")
    return Compiled(function, fuse, max_traces, merge)
