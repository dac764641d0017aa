"""`vmap`: trace a function for one member of a batch, and ask each operation to do them all."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.lazy import graph
from devgraph.lazy.ops.creation import asarray
from devgraph.lazy.ops.manipulation import moveaxis
from devgraph.lazy.ops.rules import with_batch
from devgraph.lazy.trace.array import Array, operand
from devgraph.lazy.trace.containers import spread
from devgraph.lazy.trace.layout import as_axis, as_shape
from devgraph.lazy.transforms.differentiation import named
from devgraph.runtime import trees


class _Batch:
    """One call of a mapped function. The real array for a tracer has the batch axis first."""

    def __init__(self, name: str, axis_size: int | None) -> None:
        self.name = name
        self.trace = graph.Trace(name)
        self.values: dict[int, list[Array]] = {}
        self.sizes: dict[int, str] = {}
        """Each size of the batch that was seen, and where it was seen first."""
        if axis_size is not None:
            self.sizes[as_shape((axis_size,), f"{name}: axis_size")[0]] = "axis_size"

    def tracer(self, leaf: object, axis: Any, path: str) -> object:
        if leaf is None or axis is None:
            return leaf
        what = f"{self.name}: {path}"
        array = operand(leaf, what)
        axis = as_axis(axis, array.ndim, what)
        array = moveaxis(array, axis, 0) if axis else array
        self.sizes.setdefault(len(array), f"axis {axis} of {path}")
        tracer = self.trace.tracer(array, array.shape[1:])
        self.values[graph.id(tracer)] = [array]
        return tracer

    def size(self) -> int:
        if not self.sizes:
            raise ArgumentError(f"{self.name}: no argument is mapped; set in_axes or axis_size")
        if len(self.sizes) > 1:
            listed = ", ".join(f"{where} is {size}" for size, where in self.sizes.items())
            raise ArgumentError(f"{self.name}: the mapped axes disagree in size: {listed}")
        return next(iter(self.sizes))

    def value(self, array: Array) -> Array:
        outputs = self.values.get(graph.id(array))
        return outputs[graph.output_index(array)] if outputs else array

    def repeat(self, results: list[Array]) -> None:
        for array in self.trace.operations(results):
            primitive, given = graph.primitive(array), graph.inputs(array)
            assert primitive is not None
            inputs = [*map(self.value, given)]
            batched = [new.ndim > old.ndim for new, old in zip(inputs, given, strict=True)]
            self.values[graph.id(array)] = (
                [*primitive.vmap(inputs, batched)]
                if any(batched)
                else graph.from_primitive(primitive, inputs)
            )

    def result(self, leaf: Any, axis: Any, path: str) -> object:
        if not isinstance(leaf, Array):
            return leaf
        array = asarray(self.value(leaf), device=graph.device(leaf))
        batched = array.ndim > leaf.ndim
        if axis is None:
            if batched:
                raise ArgumentError(
                    f"{self.name}: out_axes is None for {path}, which depends on a mapped argument"
                )
            return array
        axis = as_axis(axis, leaf.ndim + 1, f"{self.name}: {path}")
        array = with_batch(array, batched, self.size())
        return moveaxis(array, 0, axis) if axis else array


def vmap(
    function: Callable[..., object],
    in_axes: object = 0,
    out_axes: object = 0,
    *,
    axis_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `function` to each slice of its arguments, and stacks the results.

    `in_axes` gives the axis to map over, or None for an argument that is passed whole. It is one
    value for all arguments, or is nested as they are. Keyword arguments are mapped over axis 0.
    `out_axes` says in the same way where that axis goes in the results.
    """
    name = named("vmap", function)

    @functools.wraps(function, updated=())
    def mapped(*args: object, **kwargs: object) -> Any:
        batch = _Batch(name, axis_size)

        def traced(tree: object, option: object, label: str) -> Any:
            leaves, structure = trees.flatten(tree)
            axes, paths = spread(f"{name}: in_axes", option, tree), trees.paths(structure, label)
            return trees.unflatten(structure, map(batch.tracer, leaves, axes, paths))

        args, kwargs = traced(args, in_axes, "args"), traced(kwargs, 0, "kwargs")
        batch.size()
        returned = batch.trace.run(lambda: function(*args, **kwargs))
        leaves, structure = trees.flatten(returned)
        axes, paths = (
            spread(f"{name}: out_axes", out_axes, returned),
            trees.paths(structure, "result"),
        )
        leaves = [
            leaf if leaf is None or axis is None else operand(leaf, f"{name}: {path}")
            for leaf, axis, path in zip(leaves, axes, paths, strict=True)
        ]
        batch.repeat([leaf for leaf in leaves if isinstance(leaf, Array)])
        return trees.unflatten(structure, map(batch.result, leaves, axes, paths))

    return mapped
