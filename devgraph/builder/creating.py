"""`Graph.create`: recording through a function, once per key."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import NamedTuple

from devgraph.backend import ArgumentError
from devgraph.builder import keys
from devgraph.builder.builder import GraphBuilder
from devgraph.builder.cache import GraphCache
from devgraph.builder.graph import Graph, bindings_of
from devgraph.builder.recorder import Recorder, call_recording
from devgraph.engine.ir.recording import Bound, check_device
from devgraph.engine.replay.bindings import Bindings
from devgraph.engine.replay.instance import Instance
from devgraph.runtime import Buffer, Device, trees
from devgraph.runtime.layout import as_flag, describe
from devgraph.runtime.outlines import States


class _Template(NamedTuple):
    """A cache entry: the shared instance, and the values of the parameters that `record` made.

    Attributes:
        states: What each Python kernel in it had captured. The key has only those that it can see.
    """

    instance: Instance
    defaults: Bound
    states: States

    def why_stale(self) -> str | None:
        return self.states.why_stale()


def create(
    device: Device,
    record: Callable[..., object],
    /,
    *inputs: object,
    cache: GraphCache | None = None,
    merge: bool = False,
) -> Graph:
    """Returns the graph of `record(builder, *inputs)`, which is called only on a cache miss.

    Buffers among the inputs become parameters, named after `record`'s arguments. Each result has
    its own bindings and scratch outputs.
    """
    check_device(device)
    if not isinstance(cache, GraphCache | None):
        raise ArgumentError(f"cache must be a GraphCache, got {describe(cache)}")
    parts, buffers = keys.make_key(record, inputs)
    if merge is not False and as_flag(merge, "merge"):
        parts.append(("merge", True))
    if cache is None:
        return _record(device, record, inputs, merge)
    key = keys.GraphKey((*parts, ("device", device)))

    def exact_key() -> keys.GraphKey:
        return keys.GraphKey((*key, keys.identities(record, inputs)))

    template = cache._core.find(key, exact_key, _Template.why_stale)
    if template is None:
        with States() as states:
            graph = _record(device, record, inputs, merge)
        bindings = bindings_of(graph)
        named = {name: value for name, value in bindings.values.items() if isinstance(name, str)}
        mine = _Template(
            bindings.instance, {n: v for n, v in named.items() if n not in buffers}, states
        )
        bindings.shared = True
        template = cache._core.insert(exact_key() if bindings.instance.turn else key, mine)
        if template is mine:
            return graph
    return Graph(Bindings(template.instance, template.defaults | buffers, shared=True))


Graph.create = staticmethod(create)


def _record(
    device: Device, record: Callable[..., object], inputs: tuple[object, ...], merge: bool
) -> Graph:
    _check_arity(record, len(inputs))
    builder = GraphBuilder(device)
    try:
        arguments = []
        for name, value in zip(keys.input_names(record, len(inputs)), inputs, strict=True):
            arguments.append(_parametrise(builder._core, name, value))
        call_recording(record, builder, *arguments)
        return builder.build(merge=merge)
    finally:
        builder._core.spend()


def _check_arity(record: Callable[..., object], count: int) -> None:
    try:
        signature = inspect.signature(record, follow_wrapped=False)
    except ValueError:
        return
    try:
        signature.bind(*range(count + 1))
    except TypeError:
        raise ArgumentError(f"record{signature} cannot take a builder and {count} inputs") from None


def _parametrise(recorder: Recorder, name: str, value: object) -> object:
    """Returns an input with parameters in place of its buffers."""
    leaves, structure = keys.split(name, value)
    params = {
        path: recorder.param(path, leaf, resizable=False)
        for path, leaf in leaves.items()
        if isinstance(leaf, Buffer)
    }
    if structure is not None:
        names = (path if path in params else None for path in leaves)
        recorder.recording.groups[name] = trees.unflatten(structure, names, list)
    return trees.unflatten(structure, iter((leaves | params).values()))
