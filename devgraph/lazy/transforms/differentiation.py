"""`grad`, `vjp` and `jvp`: trace a function, and ask each of its operations for its derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from devgraph.backend import ArgumentError, StateError
from devgraph.lazy import graph
from devgraph.lazy.ops import reductions
from devgraph.lazy.ops.creation import asarray, full_like
from devgraph.lazy.ops.manipulation import StopGradient, reshape
from devgraph.lazy.ops.rules import fitted
from devgraph.lazy.trace.array import Array, operand
from devgraph.lazy.trace.containers import leaves_like
from devgraph.lazy.trace.dtypes import kind_of
from devgraph.lazy.trace.foreign import is_tensor
from devgraph.lazy.trace.layout import Ints, as_ints
from devgraph.lazy.trace.primitive import Type
from devgraph.runtime import trees
from devgraph.runtime.layout import as_flag, describe

_Key: TypeAlias = tuple[int, int]
"""Names an array of the trace."""


def _key(array: Array) -> _Key:
    return graph.id(array), graph.output_index(array)


class _Step(NamedTuple):
    """An operation on the real arguments. An input or output has a key if it has a derivative."""

    primitive: graph.Primitive
    inputs: list[Array]
    outputs: list[Array]
    sources: list[_Key | None]
    targets: list[_Key | None]


class _Ends(NamedTuple):
    """The arguments or the results of a function, as leaves. A leaf that is None stays so."""

    name: str
    structure: trees.Structure
    arrays: list[Array | None]
    keys: list[_Key | None]

    def tree(self) -> Any:
        return trees.unflatten(self.structure, iter(self.arrays))

    def seeds(self, what: str, tree: object) -> dict[_Key, Array]:
        """The user's tangents or cotangents, once checked. None stands for zeros."""
        leaves = leaves_like(f"{what} must be arranged as the {self.name}", tree, self.structure)
        found: dict[_Key, Array] = {}
        for at, (leaf, like, key) in enumerate(zip(leaves, self.arrays, self.keys, strict=True)):
            if leaf is None or like is None or kind_of(like.dtype) != "f":
                continue
            array = operand(leaf, what, like.dtype)
            if (array.shape, array.dtype) != (like.shape, like.dtype):
                raise ArgumentError(
                    f"{what} must match {trees.paths(self.structure, self.name)[at]}, which is "
                    f"{like.dtype} of shape {like.shape}, got {array.dtype} of shape {array.shape}"
                )
            if key is not None:
                _add(found, key, full_like(like, array))
        return found

    def derivatives(self, found: dict[_Key, Array]) -> Any:
        leaves = (
            None if like is None else full_like(like, 0 if key is None else found.get(key, 0))
            for like, key in zip(self.arrays, self.keys, strict=True)
        )
        return trees.unflatten(self.structure, leaves)


def _add(sums: dict[_Key, Array], key: _Key, term: Array) -> None:
    sums[key] = sums[key] + term if key in sums else term


class _Recorder:
    """Traces a function, and repeats each of its operations on the real arguments."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.trace = graph.Trace(name, self._read)
        self.values: dict[_Key, Array] = {}
        self.varied: set[_Key] = set()
        """The arrays whose derivative may be other than zero."""
        self.steps: list[_Step] = []

    def tracer(self, primal: Array) -> Array:
        tracer = self.trace.tracer(primal)
        self.values[_key(tracer)] = primal
        if primal.size:
            self.varied.add(_key(tracer))
        return tracer

    def repeat(self, results: Sequence[Array]) -> None:
        for array in self.trace.operations(results):
            primitive, given = graph.primitive(array), graph.inputs(array)
            assert primitive is not None
            inputs, sources = [*map(self.value, given)], [*map(self.source, given)]
            outputs = graph.from_primitive(primitive, inputs)
            keys = [(graph.id(array), index) for index in range(len(outputs))]
            self.values.update(zip(keys, outputs, strict=True))
            types = [Type(output.shape, output.dtype) for output in outputs]
            if any(marks := primitive.carries([*map(bool, sources)], types)):
                targets = [key if mark else None for key, mark in zip(keys, marks, strict=True)]
                self.varied.update(filter(None, targets))
                self.steps.append(_Step(primitive, inputs, outputs, sources, targets))

    def value(self, array: Array) -> Array:
        return self.values.get(_key(array), array)

    def source(self, array: Array) -> _Key | None:
        return key if (key := _key(array)) in self.varied else None

    def result(self, leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        return asarray(self.value(leaf), device=graph.device(leaf))

    def ends(self, name: str, structure: trees.Structure, arrays: list[Array | None]) -> _Ends:
        keys = [None if array is None else self.source(array) for array in arrays]
        return _Ends(name, structure, [*map(self.result, arrays)], keys)

    def _read(self, array: Array) -> Array:
        self.repeat([array])
        if self.source(array):
            raise StateError(
                f"{self.name}: reading this tracer as a plain number would lose its derivative. "
                "Compute with lazy's functions, or read lazy.stop_gradient of it"
            )
        value: Array = self.result(array)
        return value


class _Tape:
    """The operations through which a derivative passes in `function(*primals)`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        primals: dict[int, object],
        has_aux: bool,
    ) -> None:
        """`primals` holds the arguments by their numbers, which errors quote."""
        recorder = _Recorder(name)
        leaves, structure = trees.flatten(primals)
        tracers: list[Array | None] = []
        for leaf, path in zip(leaves, trees.paths(structure, "args"), strict=True):
            array = None if leaf is None else operand(leaf, f"{name}: {path}")
            if array is not None and kind_of(array.dtype) != "f":
                raise ArgumentError(
                    f"{name}: only floats have a derivative, and {path} is {array.dtype}. "
                    "Convert it with astype, or leave it out of the arguments to differentiate by"
                )
            tracers.append(None if array is None else recorder.tracer(array))
        args = trees.unflatten(structure, iter(tracers)).values()
        returned, aux = recorder.trace.run(lambda: function(*args)), None
        if has_aux:
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ArgumentError(
                    f"{name}: has_aux needs a pair as the result, got {describe(returned)}"
                )
            returned, aux = returned
        (results, shape), (extras, aux_shape) = trees.flatten(returned), trees.flatten(aux)
        results = [None if r is None else operand(r, f"{name}: its result") for r in results]
        recorder.repeat([leaf for leaf in results + extras if isinstance(leaf, Array)])
        self.arguments = recorder.ends("args", structure, tracers)
        self.results = recorder.ends("result", shape, results)
        self.aux = (trees.unflatten(aux_shape, map(recorder.result, extras)),) if has_aux else ()
        # What leads to no result needs no rule.
        needed, self.steps = set(filter(None, self.results.keys)), []
        for step in reversed(recorder.steps):
            if not needed.isdisjoint(step.targets):
                needed.update(filter(None, step.sources))
                self.steps.append(step)
        self.steps.reverse()

    def forward(self, what: str, tangents: Sequence[object]) -> Any:
        found = self.arguments.seeds(what, dict(enumerate(tangents)))
        for primitive, inputs, outputs, sources, targets in self.steps:
            given = [key and found.get(key) for key in sources]
            if all(tangent is None for tangent in given):
                continue
            terms = primitive.jvp(inputs, given, outputs)
            for key, term, output in zip(targets, terms, outputs, strict=True):
                if key is not None and term is not None:
                    found[key] = fitted(term, output)
        return self.results.derivatives(found)

    def backward(self, what: str, cotangent: object) -> tuple[Any, ...]:
        found = self.results.seeds(what, cotangent)
        for primitive, inputs, outputs, sources, targets in reversed(self.steps):
            given = [key and found.pop(key, None) for key in targets]
            if all(each is None for each in given):
                continue
            terms = primitive.vjp(inputs, given, outputs, [*map(bool, sources)])
            for key, term, primal in zip(sources, terms, inputs, strict=True):
                if key is not None and term is not None:
                    _add(found, key, _summed(term, primal))
        return tuple(self.arguments.derivatives(found).values())


def _summed(term: Array, like: Array) -> Array:
    """Undoes a broadcast and a conversion of `like`."""
    if term.shape != like.shape:
        shape = (1,) * (term.ndim - like.ndim) + like.shape
        axes = [axis for axis, size in enumerate(shape) if size != term.shape[axis]]
        term = reshape(reductions.sum(term, axis=axes) if axes else term, like.shape)
    return fitted(term, like)


def named(transform: str, function: object) -> str:
    """What errors call a transformed function."""
    if not callable(function):
        raise ArgumentError(f"{transform}: expected a function, got {describe(function)}")
    return f"{transform}({getattr(function, '__name__', type(function).__name__)})"


def jvp(
    function: Callable[..., object],
    primals: Sequence[object],
    tangents: Sequence[object],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`function(*primals)`, and how it changes as the arguments move along `tangents`.

    With `has_aux` the function returns a pair, whose second part is passed on as a third result.
    """
    name = named("jvp", function)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError(
            f"{name}: expected the primals and the tangents in tuples, got "
            f"{type(primals).__name__} and {type(tangents).__name__}"
        )
    tape = _Tape(name, function, dict(enumerate(primals)), as_flag(has_aux, f"{name}: has_aux"))
    return tape.results.tree(), tape.forward(f"{name}: the tangents", tangents), *tape.aux


def vjp(
    function: Callable[..., object], *primals: object, has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from a cotangent of that to one for each argument.

    With `has_aux` the function returns a pair, whose second part is passed on as a third result.
    """
    name = named("vjp", function)
    tape = _Tape(name, function, dict(enumerate(primals)), as_flag(has_aux, f"{name}: has_aux"))

    def pullback(cotangent: object) -> tuple[Any, ...]:
        return tape.backward(f"{name}: the cotangent", cotangent)

    return tape.results.tree(), pullback, *tape.aux


def _gradient(
    transform: str, function: Callable[..., object], argnums: Ints, has_aux: bool
) -> Callable[..., Any]:
    name = named(transform, function)
    numbers, has_aux = as_ints(argnums, f"{name}: argnums"), as_flag(has_aux, f"{name}: has_aux")

    @functools.wraps(function, updated=())
    def differentiated(*args: object, **kwargs: object) -> Any:
        primals = {n % len(args): args[n] for n in numbers if -len(args) <= n < len(args)}
        if len(primals) != len(numbers):
            raise ArgumentError(
                f"{name}: argnums {describe(argnums)} must name distinct positional arguments, "
                f"of which there are {len(args)}"
            )

        def partial(*some: object) -> object:
            given = dict(enumerate(args)) | dict(zip(primals, some, strict=True))
            return function(*given.values(), **kwargs)

        tape = _Tape(name, partial, primals, has_aux)
        loss = tape.results.tree()
        if not isinstance(loss, Array) or loss.shape or kind_of(loss.dtype) != "f":
            raise ArgumentError(
                f"{name}: the result must be a scalar float, got {describe(loss)}. Reduce it with "
                "lazy.sum or lazy.mean, return other values with has_aux=True, or use lazy.vjp"
            )
        found = tape.backward(name, 1.0)
        gradient = found if isinstance(argnums, tuple | list) else found[0]
        if transform == "grad":
            return (gradient, *tape.aux) if has_aux else gradient
        return (loss, *tape.aux) if has_aux else loss, gradient

    return differentiated


def grad(
    function: Callable[..., object], argnums: Ints = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `function`, whose result is a scalar float.

    `argnums` is the position of the argument to differentiate by, or a tuple of positions. With
    `has_aux` the function returns `(loss, aux)`, and the new one `(gradient, aux)`.
    """
    return _gradient("grad", function, argnums, has_aux)


def value_and_grad(
    function: Callable[..., object], argnums: Ints = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the new function gives a pair: what `function` returns, and the gradient."""
    return _gradient("value_and_grad", function, argnums, has_aux)


def stop_gradient(x: object, /) -> Any:
    """`x` with no derivative. It is an array, or arrays inside tuples, lists and dicts."""
    leaves, structure = trees.flatten(x)
    stopped = (
        graph.from_primitive(StopGradient(), [asarray(leaf)])[0] if is_tensor(leaf) else leaf
        for leaf in leaves
    )
    return trees.unflatten(structure, stopped)
