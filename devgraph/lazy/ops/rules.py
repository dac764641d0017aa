"""The rules for derivatives and batches that follow from other rules, and what all rules share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from devgraph.lazy.trace.array import Array, above, record
from devgraph.lazy.trace.layout import Shape
from devgraph.lazy.trace.primitive import Arrays, Derivatives, Marks, Primitive, Type

Function: TypeAlias = Callable[..., Derivatives]


def zeros(like: Array | Type, shape: Shape | None = None) -> Array:
    result: Array = above.lazy.zeros(like.shape if shape is None else shape, dtype=like.dtype)
    return result


def filled(derivatives: Derivatives, like: Arrays) -> list[Array]:
    return [zeros(a) if d is None else d for d, a in zip(derivatives, like, strict=True)]


def fitted(array: Array, like: Array | Type) -> Array:
    """`array` with the dtype of `like`, broadcast to its shape."""
    array = array if array.dtype == like.dtype else array.astype(like.dtype)
    return array if array.shape == like.shape else above.lazy.broadcast_to(array, like.shape)


def batch_size(inputs: Arrays, batched: Marks) -> int:
    return len(inputs[batched.index(True)])


def with_batch(array: Array, batched: bool, size: int) -> Array:
    """`array` with a batch axis. If it has none, it is repeated `size` times."""
    return array if batched else fitted(array, Type((size, *array.shape), array.dtype))


def aligned(array: Array, batched: bool, ndim: int) -> Array:
    """`array`, ready to broadcast against arrays that have a batch axis and `ndim` others."""
    missing = ndim + 1 - array.ndim
    if not batched or not missing:
        return array
    return array.reshape((len(array), *(1,) * missing, *array.shape[1:]))


def all_aligned(inputs: Arrays, batched: Marks) -> list[Array]:
    ndim = max(array.ndim - flag for array, flag in zip(inputs, batched, strict=True))
    return [aligned(array, flag, ndim) for array, flag in zip(inputs, batched, strict=True)]


def picked(items: Arrays, marks: Marks) -> list[Any]:
    return [item for item, mark in zip(items, marks, strict=True) if mark]


def merged(items: Arrays, marks: Marks, others: Arrays) -> list[Any]:
    """`others`, with `items` in the marked places."""
    supply = iter(items)
    return [next(supply) if mark else other for mark, other in zip(marks, others, strict=True)]


def _of_marked(function: Function, inputs: Arrays, marks: Marks) -> Function:
    return lambda *some: list(function(*merged(some, marks, inputs)))


def jvp_of(function: Function, primals: Arrays, tangents: Derivatives) -> tuple[Arrays, Arrays]:
    """The outputs of `function(*primals)`, and their tangents."""
    marks = [tangent is not None for tangent in tangents]
    partial = _of_marked(function, primals, marks)
    outputs, found = above.lazy.jvp(partial, picked(primals, marks), picked(tangents, marks))
    return outputs, found


def vjp_of(function: Function, primals: Arrays, cotangents: Derivatives, wanted: Marks) -> Arrays:
    _, pull = above.lazy.vjp(_of_marked(function, primals, wanted), *picked(primals, wanted))
    return merged(pull(list(cotangents)), wanted, [None] * len(primals))


def vmap_of(function: Function, inputs: Arrays, batched: Marks, results: Marks = ()) -> Arrays:
    """`results` marks the outputs that get a batch axis, which by default all do."""
    axes = [0 if flag else None for flag in batched]
    out_axes = [0 if flag else None for flag in results] or 0
    outputs: Arrays = above.lazy.vmap(lambda *one: list(function(*one)), axes, out_axes)(*inputs)
    return outputs


class Linear(Primitive, variant=False):
    """Linear in its first `linear` inputs together, so it maps their tangents as it maps them."""

    linear: ClassVar[int | None] = 1

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        given = filled(tangents[: self.linear], primals[: self.linear])
        return [record(self, *given, *primals[len(given) :])]


class Transposed(Primitive, variant=False):
    """Its `jvp` is linear in the tangents, and its `vjp` is the transpose of that."""

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        def linear(*tangents: Array | None) -> Derivatives:
            found = zip(self.jvp(primals, tangents, outputs), outputs, strict=True)
            return [None if tangent is None else fitted(tangent, out) for tangent, out in found]

        origin = [zeros(a) if flag else None for a, flag in zip(primals, wanted, strict=True)]
        return vjp_of(linear, origin, cotangents, wanted)


class Composite(Primitive, variant=False):
    """Has a formula in simpler operations, and takes its rules from those."""

    def formula(self, *inputs: Array) -> Arrays:
        """The outputs. They may be of a wider dtype, and of a shape that is still to broadcast."""
        raise NotImplementedError

    def _expanded(self, *inputs: Array) -> Arrays:
        types = self.infer([Type(array.shape, array.dtype) for array in inputs])
        return [*map(fitted, self.formula(*inputs), types)]

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        return jvp_of(self._expanded, primals, tangents)[1]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        return vjp_of(self._expanded, primals, cotangents, wanted)

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return vmap_of(self._expanded, inputs, batched)
