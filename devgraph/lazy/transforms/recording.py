"""Adding a compiled function's work to the user's own graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from devgraph.backend import ArgumentError, Error
from devgraph.builder import GraphBuilder, equal, maximum
from devgraph.builder.expressions import BufferExpr, Expr, derived
from devgraph.builder.operators import check_apart, checked_span
from devgraph.builder.recorder import Node
from devgraph.engine.ir.cells import Cell
from devgraph.engine.ir.views import Root, View, span_of
from devgraph.lazy.ops.creation import asarray
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, new, spec
from devgraph.lazy.trace.primitive import Type
from devgraph.lazy.trace.tracing import python_kind
from devgraph.lazy.transforms import evaluation
from devgraph.lazy.transforms.nodes import NodeWriter, compile_recipe
from devgraph.lazy.transforms.traced import Traced, varies
from devgraph.runtime import Buffer, trees
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.layout import Span, describe
from devgraph.runtime.sharing import tensors

Memory: TypeAlias = Buffer | BufferExpr

_ON_EXPRESSIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.eq: equal,
    operator.ne: lambda a, b: equal(equal(a, b), False),
    operator.abs: lambda a: maximum(a, -a) + 0,  # The sum turns -0.0 into 0.0.
    operator.and_: lambda a, b: derived(operator.and_, a, b),
    operator.or_: lambda a, b: derived(operator.or_, a, b),
    operator.xor: lambda a, b: derived(operator.xor, a, b),
}
"""Python's operators that a traced number has, and that a builder's expression refuses."""


def record(
    function: Callable[..., object],
    name: str,
    builder: GraphBuilder,
    call: object,
    out: object,
    fuse: bool,
) -> Node:
    """`call` holds the positional and the keyword arguments."""
    label = f"{name}.record"
    if not isinstance(builder, GraphBuilder):
        raise ArgumentError(f"{label}: expected a GraphBuilder first, got {describe(builder)}")
    device, (leaves, structure) = builder.device, trees.flatten(call)
    feeds: list[Any] = []
    for at, leaf in enumerate(leaves):
        leaves[at], feed = _argument(builder, label, leaf)
        if varies(leaves[at]):
            feeds.append(feed)
    traced = Traced(function, name, leaves, structure, device)
    dests = [_destination(builder, label, each) for each in _in_order(label, out, traced)]
    if len(dests) != len(traced.arrays):
        count = len(traced.arrays)
        raise ArgumentError(f"{label}: it returns {count} arrays, but out has {len(dests)} buffers")
    for place, (dest, result) in enumerate(zip(dests, traced.arrays, strict=True)):
        shape, dtype = type = _type(dest)
        flat = min(len(shape), result.ndim) <= 1 and type.size == result.size
        if dtype != result.dtype or not (flat or shape == result.shape):
            raise ArgumentError(
                f"{label}: result {place} is {result.dtype} of shape {result.shape}, "
                f"but its buffer in out is {dtype} of shape {shape}"
            )
    trace = traced.trace
    trace.derived = [(_ON_EXPRESSIONS.get(each, each), args) for each, args in trace.derived]
    feeds = trace.fill(feeds)
    recipe, captured = traced.recipe(device, [*filter(varies, leaves)], feeds, range(len(feeds)))
    for storage in captured:
        storage.expose()  # The graph reads it for good, so it can never be used for anything else.
    outputs, homes, late = _sort_out(builder, label, feeds, [*map(_flat, dests)])
    plan, program = compile_recipe(device, recipe, fuse, True, homes)
    writer = NodeWriter(builder, program, plan, lambda number: _flat(feeds[number]))
    return builder.region(lambda _: writer.record(outputs, late))


def _in_order(label: str, out: object, traced: Traced) -> list[object]:
    """The leaves of `out`. Those in a dict find their results by name, and others by position."""
    leaves, structure = trees.flatten(out)
    if not _has_names(structure):
        return leaves
    by_path = dict(zip(trees.paths(structure, "out"), leaves, strict=True))
    results = zip(trees.paths(traced.structure, "out"), traced.results, strict=True)
    wanted = [path for path, result in results if isinstance(result, Array)]
    if by_path.keys() != set(wanted):
        raise ArgumentError(f"{label}: expected {', '.join(wanted)}, got {', '.join(by_path)}")
    return [by_path[path] for path in wanted]


def _has_names(structure: trees.Structure) -> bool:
    return structure is not None and (structure[0] is dict or any(map(_has_names, structure[1])))


def _argument(builder: GraphBuilder, label: str, leaf: Any) -> tuple[object, object]:
    """What the function is traced with in place of `leaf`, and what the nodes get."""
    if isinstance(leaf, Array | np.ndarray):
        array = asarray(leaf, device=builder.device)
        return array, evaluation.storage_of(array).expose()
    if isinstance(leaf, Expr) and not python_kind(leaf.sample()):
        raise ArgumentError(f"{label}: {leaf!r} is {describe(leaf.sample())}, not one real number")
    if (
        memory := _memory(builder, label, leaf.buffer if type(leaf) is ReadOnly else leaf)
    ) is not None:
        return new(spec(_type(memory), builder.device)), memory
    return leaf, leaf.item() if isinstance(leaf, np.generic) else leaf


def _destination(builder: GraphBuilder, label: str, leaf: object) -> Memory:
    if isinstance(leaf, Array | np.ndarray) or (memory := _memory(builder, label, leaf)) is None:
        raise ArgumentError(
            f"{label}: out takes buffers, scratch and buffer parameters, got {describe(leaf)}"
        )
    return memory


def _memory(builder: GraphBuilder, label: str, leaf: object) -> Memory | None:
    try:
        memory = tensors.share_argument(builder.device._core.queue, leaf)
    except Error as error:
        raise within(label, error) from error.__cause__
    if not isinstance(memory, Buffer | BufferExpr):
        return None
    if memory.device is not builder.device:
        raise ArgumentError(f"{label}: {memory!r} is not on {builder.device.name}")
    return memory


def _type(memory: Memory) -> Type:
    """A parameter keeps the size that it has now: `_flat` makes any other an error at a patch."""
    sizes: Any = memory.shape
    shape: list[Any] = [size.sample() if type(size) is Expr else size for size in sizes]
    return Type(tuple(shape), dtypes.as_dtype(memory.dtype))


def _flat(feed: Any) -> Any:
    return feed.reshape(_type(feed).size) if isinstance(feed, Buffer | BufferExpr) else feed


def _sort_out(
    builder: GraphBuilder, label: str, feeds: Sequence[Any], dests: Sequence[Memory]
) -> tuple[list[Memory], dict[int, int], set[int]]:
    """Works out how each output can be written, given that it may share memory with an input.

    Returns the outputs; the feeds that are themselves an output, with its number; and the outputs
    that overlap inputs in another way, which are written last. Outputs get a check that refuses a
    patch which makes them overlap each other. Those that are written while inputs are still being
    read must stay apart from the inputs too.
    """
    scope = builder._core.scope
    table = scope.table
    inputs = {
        n: scope.unwrap(_flat(f)) for n, f in enumerate(feeds) if isinstance(f, Buffer | BufferExpr)
    }
    outputs = [scope.unwrap(dest) for dest in dests]

    def now(operand: Buffer | View) -> Any:
        span = span_of(operand)
        return table.values[span.index] if type(span) is Cell else span

    def meet(one: Buffer | View, other: Buffer | View) -> bool:
        # Scratch is not always checked at a patch, so a part that moves may be anywhere.
        may_move = (
            isinstance(one, View)
            and isinstance(other, View)
            and one.root is other.root
            and _is_scratch(one)
            and not (one.anchored and other.anchored)
        )
        return may_move or _overlap(now(one), now(other))

    homes, late = {}, set()
    for place, output in enumerate(outputs):
        if any(_overlap(now(output), now(other)) for other in outputs[:place]):
            raise ArgumentError(f"{label}: buffer {place} of out overlaps an earlier one")
        met = [number for number, each in inputs.items() if meet(each, output)]
        same = len(met) == 1 and span_of(inputs[met[0]]) == span_of(output)
        if same and inputs[met[0]].dtype == output.dtype:
            homes[met[0]] = place
            del inputs[met[0]]
        elif met:
            late.add(place)
    checked = list(dests)
    # Scratch can come to meet only a parameter, by being bound to it as an output of the graph.
    has_params = any(_is_parameter(each) for each in (*inputs.values(), *outputs))

    def may_meet(operand: Buffer | View) -> bool:
        return has_params or not _is_scratch(operand)

    def keep_apart(places: Iterable[int], others: Iterable[Buffer | View]) -> None:
        places = [place for place in places if may_meet(outputs[place])]
        spans = [span_of(outputs[place]) for place in places]
        spans += [span_of(each) for each in others if may_meet(each)]
        if type(check := table.derive(check_apart, label, len(places), *spans)) is Cell:
            for place, span in zip(places, spans, strict=False):
                cell, view = table.cell(checked_span, (check, span)), outputs[place]
                moved = replace(view, span=cell) if type(view) is View else View.whole(view, cell)
                checked[place] = BufferExpr(scope, moved)

    early = [place for place in range(len(outputs)) if place not in late]
    keep_apart(early, [*inputs.values(), *(outputs[place] for place in late)])
    keep_apart(late, [])
    return checked, homes, late


def _is_scratch(operand: Buffer | View) -> bool:
    return isinstance(operand, View) and type(operand.root) is Root and operand.root.name is None


def _is_parameter(operand: Buffer | View) -> bool:
    return isinstance(operand, View) and type(operand.root) is Root and not _is_scratch(operand)


def _overlap(one: Span, other: Span) -> bool:
    (start, nbytes, _, _), (other_start, other_bytes, _, _) = one, other
    return max(start, other_start) < min(start + nbytes, other_start + other_bytes)
