"""Running a function on placeholders, and the recipe for what it returns."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.builder.expressions import Expr
from devgraph.lazy.codegen.lowering import RecipeWriter
from devgraph.lazy.codegen.recipe import Recipe, Use
from devgraph.lazy.trace.array import (
    Array,
    common_device,
    operand,
    placeholder,
    refuse_symbolic,
    spec,
    traced_scalar,
)
from devgraph.lazy.trace.dtypes import as_dtype
from devgraph.lazy.trace.storage import Storage
from devgraph.lazy.trace.tracing import Number, Trace
from devgraph.lazy.transforms import evaluation
from devgraph.runtime import Device, trees
from devgraph.runtime.keys import key_of

_VARYING = (Array, float, np.generic, Expr)


def varies(leaf: object) -> bool:
    """Whether an argument may have another value when the trace is replayed."""
    return isinstance(leaf, _VARYING) and not isinstance(leaf, np.flexible | np.datetime64)


def argument_kind(leaf: object) -> tuple[object, ...]:
    """What a trace depends on in one argument."""
    if isinstance(leaf, Array):
        return leaf._core.spec.type
    refuse_symbolic("lazy.compile", leaf)
    if varies(leaf):
        return (type(leaf),)
    if type(leaf) is Number:
        raise leaf.trace.no_value()
    # The constant itself is here so that it must be hashable, and equal by its own rules too.
    return key_of(leaf), leaf


class Traced:
    """The results of calling a function with a placeholder for each argument that may vary."""

    def __init__(
        self,
        function: Callable[..., object],
        name: str,
        leaves: Sequence[object],
        structure: trees.Structure,
        device: Device | None,
    ) -> None:
        self.trace = Trace(name, sum(map(varies, leaves)), operand)
        self.placeholders: list[Array | Number] = []
        given = [self._stand_in(leaf, device) if varies(leaf) else leaf for leaf in leaves]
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
        elif isinstance(leaf, Expr):
            number.kind = type(leaf.sample())
        self.placeholders.append(stand_in)
        return stand_in

    def recipe(
        self, device: Device, given: Sequence[Any], feeds: list[Any], lent: Container[int]
    ) -> tuple[Recipe, list[Storage]]:
        """The recipe for the strides of the arguments `given`, and the arrays that it captures.

        The buffers of those are added to `feeds`. Whoever runs it must hold their storage.
        """
        trace = self.trace
        places = {id(stand_in): feed for feed, stand_in in enumerate(self.placeholders)}
        captured: list[Storage] = []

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
            captured.append(evaluation.storage_of(array, device))
            feeds.append(evaluation.buffer_on(array, device))
            return writer.input(len(feeds) - 1, array)

        return RecipeWriter(leaf).write(self.arrays, lent), captured
