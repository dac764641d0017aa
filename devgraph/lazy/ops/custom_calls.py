"""Hand-written kernels as operations on lazy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from devgraph.backend import ArgumentError
from devgraph.lazy.trace.array import operand, record_all
from devgraph.lazy.trace.dtypes import DType, as_dtype
from devgraph.lazy.trace.layout import Shape, as_int, as_shape
from devgraph.lazy.trace.primitive import Primitive, Type
from devgraph.runtime.keys import by_name
from devgraph.runtime.layout import describe


class Argument(NamedTuple):
    """An array as a custom function sees it."""

    buffer: Any
    """The elements in C order, flat, for the builder's methods."""
    shape: Shape
    dtype: DType
    size: int


class CustomFunction:
    """What `lazy.custom` returns. Calling it on arrays records a `CustomCall`."""

    def __init__(self, record: Callable[..., object], outputs: Callable[..., object]) -> None:
        if not callable(record):
            raise ArgumentError(f"lazy.custom: expected a function, got {describe(record)}")
        functools.update_wrapper(self, record)
        self.name: str = getattr(record, "__name__", "custom call")
        self.record = record
        self.outputs = outputs

    def __reduce__(self) -> str | tuple[object, ...]:
        return by_name(self) or (CustomFunction, (self.record, self.outputs))

    def __call__(self, *args: object) -> Any:
        inputs = [operand(arg, self.name) for arg in args]
        results = record_all(CustomCall(self, len(inputs)), inputs)
        return results[0] if len(results) == 1 else tuple(results)


@dataclass(frozen=True)
class CustomCall(Primitive):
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


def custom(*, outputs: Callable[..., object]) -> Callable[[Callable[..., object]], CustomFunction]:
    """Decorate `record(builder, *inputs, *outputs)`, which adds the nodes of one operation.

    `outputs(*inputs)` sees each input's `shape`, `dtype` and `size`, and returns a
    `(shape, dtype)` pair or a list of them. In `record` an array has those three and `buffer`,
    and a number is a value to pass to a kernel. The nodes must write every element of the
    outputs, and none of the inputs.
    """
    if not callable(outputs):
        raise ArgumentError(f"lazy.custom: expected a function as outputs, got {describe(outputs)}")
    return lambda record: CustomFunction(record, outputs)
