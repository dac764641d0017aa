"""The graph behind lazy arrays: what transformations such as `lazy.grad` build on."""

from __future__ import annotations

import builtins
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.custom_calls import CustomCall
from devgraph.lazy.ops.fused import Fused, FusedRef
from devgraph.lazy.ops.kinds import (
    ArgReduceOp,
    BinaryOp,
    FastOp,
    ReduceOp,
    ScanOp,
    ScatterReduce,
    UnaryOp,
)
from devgraph.lazy.ops.manipulation import Slice
from devgraph.lazy.trace import array as arrays
from devgraph.lazy.trace import tracing
from devgraph.lazy.trace.array import Array
from devgraph.lazy.trace.dtypes import DTypeLike, as_dtype
from devgraph.lazy.trace.layout import Flags, Ints, Shape, SliceArg, as_shape
from devgraph.lazy.trace.primitive import Primitive, Type
from devgraph.lazy.trace.walking import walk
from devgraph.runtime import Device
from devgraph.runtime.layout import describe

__all__ = [
    "ArgReduceOp",
    "BinaryOp",
    "CustomCall",
    "FastOp",
    "Flags",
    "Fused",
    "FusedRef",
    "Primitive",
    "ReduceOp",
    "ScanOp",
    "ScatterReduce",
    "SliceArg",
    "Trace",
    "UnaryOp",
    "device",
    "flags",
    "from_primitive",
    "id",
    "inputs",
    "is_tracer",
    "output_index",
    "placeholder",
    "primitive",
    "siblings",
    "slice",
    "strides",
]


def _array(a: object, name: str) -> Array:
    if not isinstance(a, Array):
        raise ArgumentError(f"{name}: expected a lazy.Array, got {type(a).__name__}")
    return a


def from_primitive(primitive: Primitive, inputs: Sequence[Array]) -> list[Array]:
    """Record `primitive` on `inputs`, checked as any operation is. Gives one array per output."""
    if not isinstance(primitive, Primitive):
        raise ArgumentError(f"from_primitive: expected a Primitive, got {describe(primitive)}")
    if not isinstance(inputs, tuple | list):
        raise ArgumentError(f"from_primitive: expected a list of arrays, got {describe(inputs)}")
    return arrays.record_all(primitive, [_array(a, "from_primitive") for a in inputs])


def primitive(a: Array) -> Primitive | None:
    """The operation that makes `a`. None for data, placeholders and evaluated arrays."""
    application = _array(a, "primitive")._core.application
    return None if application is None else application.primitive


def inputs(a: Array) -> list[Array]:
    """The arrays that `a` is made from. Empty for data, placeholders and evaluated arrays."""
    application = _array(a, "inputs")._core.application
    return [] if application is None else list(application.inputs)


def siblings(a: Array) -> list[Array]:
    """All outputs of the operation that makes `a`, in order, with `a` among them."""
    application = _array(a, "siblings")._core.application
    if application is None or not application.outputs:
        return [a]
    found = []
    for index, reference in enumerate(application.outputs):
        sibling = reference()
        if sibling is None:
            sibling = arrays.output(application, index, a._core.trace)
            application.outputs[index] = weakref.ref(sibling)
        found.append(sibling)
    return found


def output_index(a: Array) -> int:
    """The place of `a` among its siblings."""
    return _array(a, "output_index")._core.index


def id(a: Array) -> int:
    """A number for the operation that makes `a`. Siblings share it; it holds while `a` lives."""
    application = _array(a, "id")._core.application
    return builtins.id(a if application is None else application)


def placeholder(dtype: DTypeLike, shape: Ints) -> Array:
    """An array with no value. Operations on it can be recorded, but not evaluated."""
    type = Type(as_shape(shape, "placeholder"), as_dtype(dtype))
    return arrays.placeholder(arrays.spec(type, None), tracing.FOREVER)


def is_tracer(a: Array) -> bool:
    """Whether `a` depends on a `placeholder`, or on an argument that this thread is tracing."""
    trace = _array(a, "is_tracer")._core.trace
    return trace is not None and trace.active


def device(a: Array) -> Device | None:
    """The device that `a` was put on. None if it follows the arrays that it is combined with."""
    spec = _array(a, "device")._core.spec
    return spec.device if spec.placed else None


def slice(a: Array, args: Sequence[SliceArg]) -> Array:
    """The view `a[args]`, with one `SliceArg` per dimension."""
    return arrays.record(Slice(args), _array(a, "slice"))  # type: ignore[arg-type]


def strides(a: Array) -> Shape:
    """The step of each dimension, in elements. Evaluates nothing."""
    return _array(a, "strides")._core.spec.layout.strides


def flags(a: Array) -> Flags:
    """How the elements of `a` lie in memory. Evaluates nothing."""
    return _array(a, "flags")._core.spec.layout.flags


class Trace:
    """One run of a function on tracers, which are placeholders for its arguments.

    `name` is what errors call the function. If the function asks for the value of a tracer `a`,
    it gets that of `read(a)`. Without `read`, that is an error. The `id` of each tracer and
    of each operation that it gives holds for as long as the trace lives.
    """

    def __init__(self, name: str, read: Callable[[Array], Array] | None = None) -> None:
        self._core = tracing.Trace(name, 0, arrays.operand)
        self._core.read, self._core.is_transform = read, True
        self._tracers: list[Array] = []
        self._seen: set[arrays.Application] = set()

    def tracer(self, like: Array, shape: Ints | None = None) -> Array:
        """A new tracer with the dtype and the device of `like`, and by default its shape."""
        self._owns(_array(like, "tracer"))
        like._core.raise_if_failed()
        type = Type(like.shape if shape is None else as_shape(shape, "tracer"), like.dtype)
        array = arrays.placeholder(arrays.spec(type, device(like)), self._core)
        array._core.for_number = like._core.scalar is not None or like._core.for_number
        self._tracers.append(array)
        return array

    def run(self, function: Callable[[], object]) -> Any:
        """Returns `function()`. Only during this call does `is_tracer` hold for the tracers."""
        try:
            return self._core.run(function)
        finally:
            self._core.read = None  # It usually holds this trace, which would make a cycle.

    def operations(self, results: Sequence[Array]) -> Iterator[Array]:
        """An output of each operation that leads from the tracers to `results`, inputs first.

        An operation that an earlier call gave is left out.
        """
        roots = [_array(a, "operations") for a in results]
        return (array for array, _ in walk(roots, self._owns, self._seen))

    def _owns(self, a: Array) -> bool:
        trace = a._core.trace
        if trace is not None and trace is not self._core and not trace.active:
            raise trace.no_value()
        return trace is self._core
