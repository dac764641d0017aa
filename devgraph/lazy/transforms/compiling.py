"""`lazy.compile`: trace a function once for each kind of call, and replay it as one graph."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.backend.locks import ReentrantLock
from devgraph.builder import Graph, GraphBuilder
from devgraph.builder.recorder import Node
from devgraph.lazy import graph
from devgraph.lazy.trace.array import (
    Array,
    common_device,
    new,
    operand,
    spec,
)
from devgraph.lazy.trace.foreign import is_tensor
from devgraph.lazy.trace.layout import as_int
from devgraph.lazy.trace.tracing import Number, clock, running
from devgraph.lazy.transforms import donation, evaluation, recording, shortcut
from devgraph.lazy.transforms.recipe_graph import Feed, RecipeGraph
from devgraph.lazy.transforms.shortcut import MISS, Function
from devgraph.lazy.transforms.traced import Traced, argument_kind, varies
from devgraph.runtime import Device, trees
from devgraph.runtime import device as default_device
from devgraph.runtime.keys import by_name
from devgraph.runtime.layout import as_flag, describe

_MAX_QUICK_KEYS = 1024


class Lowered(NamedTuple):
    """What a call runs, to look at. Its bindings belong to the compiled function."""

    graph: Graph
    source: str


class _Key(NamedTuple):
    """What tells variants apart. Those of one `kind` share a trace."""

    kind: Hashable
    strides: Hashable


class _Variant:
    """A trace, compiled for one device and for the strides of the arguments.

    `places` says which of a call's leaves each feed is, and `donated` says so of the feeds that are
    donated arrays.
    """

    def __init__(
        self,
        traced: Traced,
        device: Device,
        leaves: Sequence[Any],
        named: Container[int],
        fuse: bool,
        merge: bool,
    ) -> None:
        self.traced = traced
        self.places = [at for at, leaf in enumerate(leaves) if varies(leaf)]
        self.donated = donated = {
            feed: at
            for feed, at in enumerate(self.places)
            if at in named and type(leaves[at]) is Array
        }
        given = [leaves[at] for at in self.places]
        evaluation.evaluate([leaf for leaf in given if type(leaf) is Array], device)
        self.used = next(clock)
        feeds = traced.trace.fill(_feed(leaf, device) for leaf in given)
        variable = len(feeds)
        recipe, self.captured = traced.recipe(device, given, feeds, donated)
        self.recipe_graph = RecipeGraph(
            device, recipe, feeds, variable, fuse=fuse, merge=merge, hot=True, donated=donated
        )
        placed = traced.device is not None
        self.specs = [spec(array._core.spec.type, device, placed) for array in traced.arrays]
        self.single = traced.structure is None and bool(traced.arrays) and not donated
        self.only_arrays = len(traced.arrays) == len(traced.results)
        self.shortcut: tuple[Function, Function] | None = None
        """What flattens the arguments of a call, and what runs it. See `shortcut`."""
        self.uploads: dict[int, Function] = {}
        """For each leaf that was a NumPy array lately, what makes an array of the next one."""

    def run(self, feeds: list[Feed], leaves: Sequence[Any]) -> Any:
        self.used = next(clock)
        traced = self.traced
        if traced.trace.derived:
            feeds = traced.trace.fill(feeds)
        if self.single:
            return new(self.specs[0], self.recipe_graph.run(feeds)[0])
        if self.donated:
            donated = {feed: leaves[place] for feed, place in self.donated.items()}
            storages = donation.run(self.recipe_graph, feeds, donated, traced.trace.name)
        else:
            storages = self.recipe_graph.run(feeds)
        arrays = map(new, self.specs, storages)
        if self.only_arrays:
            return trees.unflatten(traced.structure, arrays)
        results = (
            next(arrays) if isinstance(r, Array) else feeds[r.feed] if isinstance(r, Number) else r
            for r in traced.results
        )
        return trees.unflatten(traced.structure, results)


class _Recent(NamedTuple):
    """The last call that could take a shortcut. `kinds` are those of its leaves."""

    variant: _Variant
    structure: trees.Structure
    flatten: Function
    run: Function
    kinds: list[object]


def _kinds(leaves: Sequence[object]) -> list[object]:
    return [a._core.spec if type(a) is Array else argument_kind(a) for a in leaves]


def _feed(leaf: Any, device: Device) -> Feed:
    if isinstance(leaf, Array):
        return evaluation.buffer_on(leaf, device)
    number: float = leaf.item() if isinstance(leaf, np.generic) else leaf
    return number


class Compiled:
    """What `lazy.compile` returns. Threads may share it."""

    def __init__(
        self,
        function: Callable[..., object],
        fuse: bool,
        max_traces: int,
        merge: bool = False,
        donate: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._fuse = fuse
        self._merge = merge
        self._donate = donation.checked_names(function, donate)
        self._max_traces = max_traces
        self._variants: dict[_Key, _Variant] = {}
        self._by_quick_key: dict[tuple[object, ...], _Variant] = {}
        """The same variants, under keys that are quick to make."""
        self._recent: _Recent | None = None
        self._lock = ReentrantLock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickles by name where a decorator took the function's own. Traces are left behind."""
        arguments = self._function, self._fuse, self._max_traces, self._merge, self._donate
        return by_name(self) or (Compiled, arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._donate:  # The variables below would count as sharing an argument's memory.
            return self._call(args, kwargs)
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
        variant = self._by_quick_key.get(tuple(key))
        return variant.run(feeds, args) if variant else self._call(args, kwargs, tuple(key))

    def lower(self, /, *args: object, **kwargs: object) -> Lowered:
        """The graph and the OpenCL C that a call with these arguments runs. It donates nothing."""
        leaves, structure = trees.flatten((args, kwargs))
        recipe_graph = self._variant(self._converted(leaves), structure).recipe_graph
        return Lowered(recipe_graph.graph, recipe_graph.source)

    def record(
        self, builder: GraphBuilder, /, *args: object, out: object, **kwargs: object
    ) -> Node:
        """Adds the function's work to a builder, and returns a node that follows all of it.

        Buffers, scratch and parameters stand for its arrays and numbers. Its results are written
        to `out`, which is one of those buffers or a sequence of them.
        """
        return recording.record(
            self._function, self._name, builder, (args, kwargs), out, self._fuse
        )

    def _call(
        self,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        plain: tuple[object, ...] | None = None,
    ) -> Any:
        """A call of any kind. `plain` is the key under which `__call__` would find it."""
        variant: _Variant | None
        leaves = None
        if (recent := self._recent) and not running.trace:
            variant, structure, flatten, run, kinds = recent
            if leaves := flatten((args, kwargs)):
                for at, upload in variant.uploads.items():
                    if isinstance(leaves[at], np.ndarray):
                        leaves[at] = upload(leaves[at])
                    else:  # Parameters often start on the host, and do not come from there again.
                        variant.uploads = {}
                if (result := run(leaves, kinds)) is not MISS:
                    variant.used = next(clock)
                    return result
        if not leaves or any(isinstance(leaf, (tuple, list, dict)) for leaf in leaves):
            leaves, structure = trees.flatten((args, kwargs))
        on_host = [at for at, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
        leaves = self._converted(leaves)
        pending = [leaf for leaf in leaves if type(leaf) is Array and leaf._core.storage is None]
        if running.trace or any(map(graph.is_tracer, pending)):
            args, kwargs = trees.unflatten(structure, iter(leaves))
            return self._function(*args, **kwargs)
        key = (structure, *_kinds(leaves))
        try:
            variant = self._by_quick_key.get(key)
        except TypeError:
            variant = None  # `_variant` says which argument is not hashable.
        repeated = variant is not None
        if variant is None:
            variant = self._variant(leaves, structure)
            self._add_quick_key(key, variant)
        device = variant.recipe_graph.device
        if plain is not None and all(a.device is device for a in leaves if type(a) is Array):
            self._add_quick_key(plain, variant)
        if pending:
            evaluation.evaluate(pending, device)
        # Writing a shortcut takes a while, so a call that is made only once gets none.
        if repeated and all(a._core.spec.device is device for a in leaves if type(a) is Array):
            if variant.shortcut is None:
                parts = variant.traced, variant.recipe_graph, variant.specs, leaves, variant.donated
                variant.shortcut = shortcut.flattener(structure), shortcut.runner(*parts)
            if added := [at for at in on_host if at not in variant.uploads]:
                # Another thread may be reading the old dict.
                variant.uploads = variant.uploads | {
                    at: shortcut.uploader(leaves[at]._core.spec, device) for at in added
                }
            flatten, run = variant.shortcut
            kinds, variant.used = _kinds(leaves), next(clock)
            self._recent = _Recent(variant, structure, flatten, run, kinds)
            if (result := run(leaves, kinds)) is not MISS:
                return result
        # A model has hundreds of arrays, so the usual case calls no function.
        feeds = [
            a._core.storage.buffer  # type: ignore[union-attr]
            if type(a) is Array and a._core.spec.device is device
            else _feed(a, device)
            for a in map(leaves.__getitem__, variant.places)
        ]
        return variant.run(feeds, leaves)

    def _add_quick_key(self, key: tuple[object, ...], variant: _Variant) -> None:
        with self._lock:
            if len(self._by_quick_key) >= _MAX_QUICK_KEYS:
                self._by_quick_key.clear()
            if variant in self._variants.values():
                self._by_quick_key[key] = variant

    def _converted(self, leaves: Sequence[object]) -> list[Any]:
        """Makes arrays of NumPy arrays, buffers and other libraries' tensors."""
        return [
            leaf if type(leaf) is Array or not is_tensor(leaf) else operand(leaf, self._name)
            for leaf in leaves
        ]

    def _variant(self, leaves: Sequence[object], structure: trees.Structure) -> _Variant:
        arrays = [leaf for leaf in leaves if isinstance(leaf, Array)]
        placed = common_device(self._name, arrays)
        kind = (structure, placed, *map(argument_kind, leaves))
        try:
            hash(kind)
        except TypeError as error:
            raise ArgumentError(
                f"lazy.compile: an argument of {self._name} that is not an array or a float is a "
                f"constant of the trace, and must be hashable: {error}"
            ) from None
        key = _Key(kind, tuple([array._core.spec.layout.strides for array in arrays]))
        return self._variants.get(key) or self._compile(key, leaves, structure, placed)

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
            traced = next(similar, None) or Traced(
                self._function, self._name, leaves, structure, placed
            )
            device = traced.device or default_device()
            named = donation.leaves_of(self._function, self._donate, structure, len(leaves))
            variant = _Variant(traced, device, leaves, named, self._fuse, self._merge)
            if len(self._variants) >= self._max_traces:
                del self._variants[min(self._variants, key=lambda old: self._variants[old].used)]
                self._by_quick_key.clear()
                self._recent = None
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
    donate: str | Sequence[str] = ...,
) -> Compiled: ...
@overload
def compile(
    *, fuse: bool = ..., merge: bool = ..., max_traces: int = ..., donate: str | Sequence[str] = ...
) -> Callable[[Callable[..., object]], Compiled]: ...
def compile(
    function: Callable[..., object] | None = None,
    /,
    *,
    fuse: bool = True,
    merge: bool = False,
    max_traces: int = 64,
    donate: str | Sequence[str] = (),
) -> Any:
    """Trace `function` once for each set of dtypes and shapes, and replay it as one graph.

    Arrays, Python floats and NumPy scalars, also inside tuples, lists and dicts, may change from
    call to call. Any other argument is a constant, and each value of it gets its own trace. The
    `max_traces` that were used last are kept. With `fuse=False` each operation is its own kernel.
    With `merge=True` the graph's kernels are merged into fewer launches, with the same results.
    `donate` names arguments whose memory the results may take. A call uses their arrays up.
    """
    if as_int(max_traces, "lazy.compile: max_traces") < 1:
        raise ArgumentError(
            f"lazy.compile: expected max_traces of 1 or more, got {describe(max_traces)}"
        )
    merge = as_flag(merge, "lazy.compile: merge")
    if function is None:
        return functools.partial(
            compile, fuse=fuse, merge=merge, max_traces=max_traces, donate=donate
        )
    if not callable(function):
        raise ArgumentError(f"lazy.compile: expected a function, got {type(function).__name__}")
    return Compiled(function, fuse, max_traces, merge, donate)
