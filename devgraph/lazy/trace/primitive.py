"""What every primitive has: a name, and rules for its output types, derivatives and batches."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from devgraph.backend import ArgumentError, UnsupportedError
from devgraph.lazy.trace.dtypes import DType, kind_of
from devgraph.lazy.trace.layout import Layout, Shape, as_axis, as_int

Arrays: TypeAlias = Sequence[Any]
"""Of `Array`, whose module imports this one."""
Derivatives: TypeAlias = Sequence[Any]
"""Tangents or cotangents, which are arrays too. None stands for zeros."""
Marks: TypeAlias = Sequence[bool]
"""A flag for each input, or for each output."""


class Type(NamedTuple):
    """All that a rule may know about an array."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Variants(type):
    def __getattr__(cls, name: str) -> Any:
        if cls is Primitive and name in _VARIANTS:
            return _VARIANTS[name]
        raise AttributeError(f"{cls.__name__} has no attribute {name!r}")


_VARIANTS: dict[str, type] = {}


class Primitive(metaclass=_Variants):
    """An operation with its parameters. The variants are attributes, such as `Primitive.Reduce`.

    Primitives are immutable, and equal when their variant and parameters are.
    """

    arity: ClassVar[int | None] = 1
    accumulates: ClassVar[bool] = False
    """If so, its kernel gives float32 for a narrow float result, which a later step rounds."""

    def __init_subclass__(cls, variant: bool = True) -> None:
        if variant and cls.__module__.startswith("devgraph.lazy."):
            _VARIANTS[cls.__name__] = cls

    @property
    def name(self) -> str:
        """What error messages call this operation."""
        op = getattr(self, "op", None)
        return str(op.value) if isinstance(op, Enum) else type(self).__name__.lower()

    def infer(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        """The type of each output. Raises `ArgumentError` if the inputs do not suit."""
        if self.arity is not None and len(inputs) != self.arity:
            raise self.error(f"expected {self.arity} inputs, got {len(inputs)}")
        return (self.rule(inputs),)

    def rule(self, inputs: Sequence[Type]) -> Type:
        raise self.error("this primitive has no shape rule")

    def carries(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        """Which outputs can have a derivative other than zero, if the marked inputs do."""
        return [any(inputs) and kind_of(dtype) == "f" and all(shape) for shape, dtype in outputs]

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        """The tangent of each output, given those of the inputs, which are not all None.

        The caller broadcasts each result to its output's shape, and converts it to its dtype.
        """
        raise self.missing("jvp")

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        """The cotangent of each `wanted` input, given those of the outputs, not all None.

        A result may have any shape that its input broadcasts to. The caller sums it down to the
        input's shape, and converts it to its dtype.
        """
        raise self.missing("vjp")

    def batches(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        """Which outputs `vmap` may give a batch axis, if the marked inputs have one."""
        return [any(inputs)] * len(outputs)

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        """The outputs for a whole batch. The `batched` inputs have one more axis, at the front.

        So has each output, unless it is the same for the whole batch.
        """
        raise self.missing("vmap")

    def missing(self, rule: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name}: this operation has no {rule} rule")

    def error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.name}: {message}")

    def _set(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    def _set_member(self, field: str, family: type[Enum]) -> None:
        try:
            self._set(field, family(getattr(self, field)))
        except ArgumentError as error:
            raise self.error(str(error)) from None


class ViewPrimitive(Primitive, variant=False):
    """Shows its input's memory under another layout."""

    def view(self, layout: Layout) -> Layout | None:
        """The output's layout, given the input's. None if the elements must be copied."""
        raise NotImplementedError


class AlongAxis(Primitive, variant=False):
    """Works along one axis, which may be counted from the end."""

    axis: int

    def __post_init__(self) -> None:
        self._set("axis", as_int(self.axis, f"{self.name}: axis"))

    def axis_of(self, shape: Shape) -> int:
        return as_axis(self.axis, len(shape), self.name)

    def behind_batch(self) -> Self:
        """The same operation, for arrays that have a new first axis."""
        return dataclasses.replace(self, axis=self.axis + (self.axis >= 0))  # type: ignore[type-var]
