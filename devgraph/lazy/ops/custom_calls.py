"""Hand-written kernels as operations on lazy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from devgraph.backend import ArgumentError, UnsupportedError
from devgraph.lazy.ops import linearity, rules
from devgraph.lazy.trace.array import Array, operand, record_all
from devgraph.lazy.trace.dtypes import DType, as_dtype
from devgraph.lazy.trace.layout import Shape, as_int, as_shape
from devgraph.lazy.trace.primitive import Arrays, Derivatives, Marks, Type
from devgraph.runtime.keys import by_name
from devgraph.runtime.layout import describe

_transposing: ContextVar[tuple[CustomFunction, ...]] = ContextVar("transposing", default=())
"""The functions whose `vjp` is now being derived from their `jvp`."""


class Argument(NamedTuple):
    """An array as a custom function sees it."""

    buffer: Any
    """The elements in C order, flat, for the builder's methods."""
    shape: Shape
    dtype: DType
    size: int


class CustomFunction:
    """What `lazy.custom` returns. Calling it on arrays records a `CustomCall`."""

    def __init__(
        self,
        record: Callable[..., object],
        outputs: Callable[..., object],
        rules: Mapping[str, Callable[..., object]] = {},
    ) -> None:
        if not callable(record):
            raise ArgumentError(f"lazy.custom: expected a function, got {describe(record)}")
        functools.update_wrapper(self, record)
        self.name: str = getattr(record, "__name__", "custom call")
        self.record = record
        self.outputs = outputs
        self.rules = dict(rules)

    def __reduce__(self) -> str | tuple[object, ...]:
        return by_name(self) or (CustomFunction, (self.record, self.outputs, self.rules))

    def __call__(self, *args: object) -> Any:
        inputs = [operand(arg, self.name) for arg in args]
        return _as_returned(record_all(CustomCall(self, len(inputs)), inputs))


def _as_returned(arrays: Arrays) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@dataclass(frozen=True)
class CustomCall(rules.Transposed):
    """One call of a custom function. Equal, and hashed, by the function's identity."""

    function: CustomFunction
    num_inputs: int = field(compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.function, CustomFunction):
            given = describe(self.function)
            raise ArgumentError(f"CustomCall: expected a lazy.custom, got {given}")
        self._set("num_inputs", as_int(self.num_inputs, "CustomCall: num_inputs"))

    @property
    def name(self) -> str:
        return self.function.name

    def infer(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        if len(inputs) != self.num_inputs:
            raise self.error(f"expected {describe(self.num_inputs)} inputs, got {len(inputs)}")
        given = self.function.outputs(*inputs)
        pairs: list[Any] = given if isinstance(given, list) else [given]
        if not pairs or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            text = describe(given)
            raise self.error(f"expected (shape, dtype) or a list of them as outputs, got {text}")
        return tuple(Type(as_shape(shape, self.name), as_dtype(dtype)) for shape, dtype in pairs)

    def missing(self, rule: str) -> UnsupportedError:
        return UnsupportedError(f"{super().missing(rule)}; give lazy.custom one as {rule}=")

    def _ask(self, rule: str, args: tuple[object, ...], like: Sequence[Array | Type]) -> list[Any]:
        """Calls one of the user's rules, and checks that it gives an array for each of `like`."""
        if rule not in self.function.rules:
            raise self.missing(rule)
        given = self.function.rules[rule](*args)
        items = given if isinstance(given, tuple | list) else [given]
        if len(items) != len(like):
            raise self.error(f"its {rule} rule must return {len(like)} arrays, got {len(items)}")
        results: list[Array | None] = []
        for place, (item, other) in enumerate(zip(items, like, strict=True)):
            if item is None and rule != "vmap":
                results.append(None)
                continue
            array = operand(item, f"{self.name}: its {rule} rule", other.dtype)
            if array.shape != other.shape:
                raise self.error(
                    f"result {place} of its {rule} rule must have shape {other.shape}, "
                    f"got {array.shape}"
                )
            results.append(rules.fitted(array, other))
        return results

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        args = tuple(primals), tuple(rules.filled(tangents, primals)), _as_returned(outputs)
        return self._ask("jvp", args, outputs)

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        outer = _transposing.get()
        # A jvp rule that calls its own operation on the tangents cannot be transposed.
        if self.function.rules.keys() & {"jvp", "vjp"} == {"jvp"} and self.function not in outer:
            context = copy_context()
            context.run(_transposing.set, (*outer, self.function))
            if fault := context.run(linearity.fault, self, primals, outputs):
                raise self.error(
                    f"its jvp rule {fault}. grad needs a rule that is linear in the tangents, "
                    "such as derivative * tangents[0], or else one given as vjp="
                )
            return context.run(super().vjp, primals, cotangents, outputs, wanted)
        given = _as_returned(rules.filled(cotangents, outputs))
        return self._ask("vjp", (tuple(primals), given, _as_returned(outputs)), primals)

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        size = rules.batch_size(inputs, batched)
        one = [Type(a.shape[flag:], a.dtype) for a, flag in zip(inputs, batched, strict=True)]
        types = [Type((size, *shape), dtype) for shape, dtype in self.infer(one)]
        return self._ask("vmap", (tuple(inputs), tuple(batched)), types)


def custom(
    *,
    outputs: Callable[..., object],
    vjp: Callable[..., object] | None = None,
    jvp: Callable[..., object] | None = None,
    vmap: Callable[..., object] | None = None,
) -> Callable[[Callable[..., object]], CustomFunction]:
    """Decorate `record(builder, *inputs, *outputs)`, which adds the nodes of one operation.

    `outputs(*inputs)` sees each input's `shape`, `dtype` and `size`, and returns a
    `(shape, dtype)` pair or a list of them. In `record` an array has those three and `buffer`,
    and a number is a value to pass to a kernel. The nodes must write every element of the
    outputs, and none of the inputs.

    The rules work on lazy arrays. `vjp(inputs, cotangent, output)` returns a cotangent for each
    input, and `jvp(inputs, tangents, output)` the output's tangent; None stands for zeros.
    `vmap(inputs, batched)` returns the output for a batch, whose axis comes first in the output
    and in each input that `batched` marks. Several outputs, or their derivatives, are a tuple.
    """
    given = {"vjp": vjp, "jvp": jvp, "vmap": vmap}
    present = {name: rule for name, rule in given.items() if rule is not None}
    for name, each in {"outputs": outputs, **present}.items():
        if not callable(each):
            raise ArgumentError(f"lazy.custom: expected a function as {name}, got {describe(each)}")
    return lambda record: CustomFunction(record, outputs, present)
