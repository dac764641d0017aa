"""The array, and how operations on it are recorded."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from types import ModuleType, TracebackType
from typing import Any, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import NDArray

from devgraph.backend import ArgumentError, StateError
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.dtypes import DType, DTypeLike
from devgraph.lazy.trace.foreign import is_tensor
from devgraph.lazy.trace.layout import Ints, Layout, Shape, as_shape
from devgraph.lazy.trace.primitive import Primitive, Type, ViewPrimitive
from devgraph.lazy.trace.storage import Storage
from devgraph.lazy.trace.tracing import Number, Trace, clock, innermost, python_kind
from devgraph.runtime import Buffer, Device, dlpack
from devgraph.runtime import device as default_device
from devgraph.runtime.layout import Symbolic, describe
from devgraph.runtime.messages import refusal

Operand: TypeAlias = Union["Array", Number, float, np.generic, NDArray[Any], Buffer]
_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_T = TypeVar("_T")
_core_of = operator.attrgetter("_core")


@dataclass(frozen=True, eq=False, slots=True)
class Spec:
    """All about an array but its values.

    Equal specs are usually one object, so a compiled call can compare them by identity.
    """

    type: Type
    layout: Layout
    device: Device | None
    placed: bool
    """False when no device was named: the array then follows those that it is combined with."""


def spec(
    type: Type, device: Device | None, placed: bool = True, strides: Shape | None = None
) -> Spec:
    if strides is not None and strides == Layout.dense(type.shape).strides:
        strides = None
    return _shared_spec(type, device, placed and device is not None, strides)


@functools.lru_cache(maxsize=4096)
def _shared_spec(type: Type, device: Device | None, placed: bool, strides: Shape | None) -> Spec:
    shape = as_shape(type.shape, "lazy")  # Broadcasting can pass the limit on sizes.
    layout = Layout.dense(shape) if strides is None else Layout.lowest_first(shape, strides)
    return Spec(type, layout, device, placed)


class Application:
    """A primitive applied to arrays. Evaluation lets go of both.

    Attributes:
        specs: One for each output.
        time: When it was recorded, by `tracing.clock`.
        outputs, results: Empty unless there are several outputs. Then they are the arrays, and
            after evaluation their storage, from which `graph.siblings` remakes a dropped array.
    """

    __slots__ = ("_cores", "_inputs", "outputs", "primitive", "results", "specs", "time")

    def __init__(self, primitive: Primitive, inputs: Sequence[Array], specs: list[Spec]) -> None:
        self.primitive: Primitive | None = primitive
        self._inputs, self._cores = [*inputs], [*map(_core_of, inputs)]
        self.specs = specs
        self.time = next(clock)
        self.outputs: list[weakref.ref[Array]] = []
        self.results: Sequence[Storage] = ()

    @property
    def inputs(self) -> Sequence[Array]:
        """The operands. One that was donated since has lost its core, so another array holds it."""
        arrays = self._inputs
        for at, core in enumerate(self._cores):
            if arrays[at]._core is not core:
                arrays[at] = with_core(core)
        return arrays

    @inputs.setter
    def inputs(self, arrays: Sequence[Array]) -> None:
        """Older pickles set this."""
        self._inputs, self._cores = [*arrays], [*map(_core_of, arrays)]

    def let_go(self) -> None:
        self.primitive, self._inputs, self._cores = None, [], []


class ArrayCore:
    """What the rest of `lazy` knows about an array.

    Attributes:
        storage: Its memory, once it is evaluated.
        application, index: What makes it, and which of the outputs it is.
        host: Its elements, until they are uploaded.
        scalar: Its value, if it is a number that reaches kernels as an argument or a literal.
        trace: The innermost trace of the placeholders that it depends on.
        for_number: Whether it is a tracer that will be replaced by such a number as `scalar`.
        error, origin: Why it could not be evaluated, and where that was first raised.
        partly_read: Whether an evaluation has computed all of it to read a part, and not kept it.
        copied: Whether it also stands for a copy of itself, so that a donation must not use it up.
        donated_to: The name of the compiled function that has taken its value away.
    """

    # Defaults on the class keep the result of a compiled call down to two assignments.
    spec: Spec
    storage: Storage | None = None
    application: Application | None = None
    index = 0
    host: NDArray[Any] | None = None
    scalar: np.generic | Number | None = None
    trace: Trace | None = None
    error: Exception | None = None
    origin: TracebackType | None = None
    for_number = False
    partly_read = False
    copied = False
    donated_to = ""

    def raise_if_failed(self) -> None:
        if self.donated_to:
            raise StateError(
                f"lazy: this array was donated to {self.donated_to}, so it has no value any more; "
                "use what that call returned, or donate lazy.asarray(x, copy=True)"
            )
        if self.error is not None:
            # Raised as it stands, its traceback would grow at each attempt.
            raise self.error.with_traceback(self.origin)


class _Above:
    """What an array's methods need from the layers that import this module.

    `devgraph.lazy` fills these in as it is imported. `lazy` is that package itself.
    """

    lazy: ModuleType
    getitem: Callable[[Array, object], Array]
    download: Callable[[Array], NDArray[Any]]
    storage_of: Callable[..., Storage]


above = _Above()
_blank = object.__new__


def _call(function: str, *args: object, **options: object) -> Array:
    """Calls one of the public functions by name."""
    result: Array = getattr(above.lazy, function)(*args, **options)
    return result


def _operator(name: str, flip: bool = False) -> Callable[[Array, object], Array]:
    def method(self: Array, other: object) -> Any:
        if not isinstance(other, _OPERANDS) and not is_tensor(other):
            return NotImplemented
        function = getattr(above.lazy, name)
        return function(other, self) if flip else function(self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Array, object], Array], ...]:
    return _operator(name), _operator(name, flip=True)


class Array:
    """An immutable array that is computed when its value is needed. See `lazy.asarray`."""

    _core: ArrayCore

    __array_ufunc__ = None

    def __init__(self) -> None:
        raise ArgumentError("lazy.Array cannot be called: make an array with lazy.asarray")

    @property
    def shape(self) -> Shape:
        return self._core.spec.type.shape

    @property
    def dtype(self) -> DType:
        return self._core.spec.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return self._core.spec.device or default_device()

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return _call("permute_dims", self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        return _call("matrix_transpose", self)

    @property
    def buffer(self) -> Buffer:
        """The elements on the device, in C order. A view in another order gives a copy."""
        return self._lends_buffer(None)

    def _lends_buffer(self, home: Device | None) -> Buffer:
        """Returns `buffer`, computed on `home` if no device was named. The runtime calls this.

        `Device.from_dlpack` shares what has this method, though its export is flagged read-only.
        """
        array = self if self._core.spec.layout.in_order else _call("full", self.shape, self)
        return above.storage_of(array, home).expose().reshape(self.shape)

    def numpy(self) -> NDArray[Any]:
        """Evaluate, wait, and return a copy on the host."""
        return above.download(self)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ArgumentError(f"lazy: expected an array of one element, got shape {self.shape}")
        return self.numpy().item()

    def astype(self, dtype: DTypeLike) -> Array:
        return _call("astype", self, dtype)

    def reshape(self, *shape: Ints) -> Array:
        return _call("reshape", self, shape[0] if len(shape) == 1 else shape)

    def to_device(self, device: Device, /, *, stream: None = None) -> Array:
        if stream is not None:
            raise ArgumentError(f"to_device: expected None as stream, got {describe(stream)}")
        return _call("asarray", self, device=device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if not isinstance(api_version, str | None) or api_version not in (None, *_API_VERSIONS):
            known = f"versions {_API_VERSIONS[0]} to {_API_VERSIONS[-1]} of the array API standard"
            raise ArgumentError(f"lazy: follows {known}, got api_version {describe(api_version)}")
        return above.lazy

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("lazy: an array reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        capsule = self.buffer.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )
        return dlpack.flag_read_only(capsule)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.buffer.__dlpack_device__()

    def __deepcopy__(self, memo: object = None) -> Array:
        """The array itself, unless someone could change its bytes through a `Buffer`."""
        core = self._core
        if core.trace is not None:
            return self
        core.raise_if_failed()
        if (core.storage or core.spec.placed) and above.storage_of(self).may_change:
            return _call("asarray", self, copy=True)
        core.copied = True
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[object, ...]:
        if self._core.spec.placed:
            raise ArgumentError(f"{self!r} is on a device and cannot be pickled; use its numpy()")
        return from_host, (self.numpy(),)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Loads an older pickle, which holds the core's fields as the array's own attributes."""
        self._core = ArrayCore()
        for name, value in state.items():
            setattr(self._core, "application" if name == "_op" else name.lstrip("_"), value)

    def _read(self, convert: Callable[[Any], _T]) -> _T:
        value = self.item()
        try:
            return convert(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise refusal(error, f"lazy: this array holds {self.dtype} {value}: {error}") from None

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return self._read(int)

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        value = float(self)
        return complex(value, value if math.isnan(value) else 0.0)  # As the standard has it.

    def __index__(self) -> int:
        return self._read(operator.index)

    def __format__(self, spec: str) -> str:
        return self._read(lambda value: format(value, spec)) if spec else repr(self)

    def __contains__(self, value: object) -> bool:
        return bool(_call("any", self == value))

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("lazy: a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: object) -> Array:
        return above.getitem(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        raise ArgumentError("lazy: arrays are immutable; use lazy.slice_update, where or scatter")

    def __repr__(self) -> str:
        place = f", device={self._core.spec.device.name!r}" if self._core.spec.device else ""
        return f"lazy.Array(shape={self.shape}, dtype={self.dtype}{place})"

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> Array:
        return _call("negative", self)

    def __pos__(self) -> Array:
        return _call("positive", self)

    def __abs__(self) -> Array:
        return _call("abs", self)

    def __invert__(self) -> Array:
        return _call("bitwise_invert", self)

    def __matmul__(self, other: Operand) -> Array:
        return _call("matmul", self, other)

    def __rmatmul__(self, other: Operand) -> Array:
        return _call("matmul", other, self)


# Operators accept these kinds of value only to refuse them with a clear error. If they returned
# NotImplemented, Python would say that `x == 1j` is False.
_REFUSED = (complex, Fraction, Decimal, Symbolic)
_OPERANDS = (Array, Number, int, float, np.generic, np.ndarray, Buffer, list, tuple, *_REFUSED)


def new(spec: Spec, storage: Storage | None = None) -> Array:
    array = _blank(Array)
    array._core = core = ArrayCore()
    core.spec = spec
    core.storage = storage
    return array


def with_core(core: ArrayCore) -> Array:
    array = _blank(Array)
    array._core = core
    return array


def placeholder(spec: Spec, trace: Trace) -> Array:
    array = new(spec)
    array._core.trace = trace
    return array


def from_buffer(buffer: Buffer, exposed: bool = False) -> Array:
    """An array over `buffer`. `exposed` says that someone else holds that buffer too."""
    type = Type(buffer.shape, dtypes.as_dtype(buffer.dtype))
    storage = Storage(buffer.reshape(buffer.size))
    storage.exposed = exposed
    return new(spec(type, buffer.device), storage)


def from_host(data: NDArray[Any]) -> Array:
    """An array that owns `data`, and uploads it to the first device that needs it."""
    array = new(spec(Type(data.shape, dtypes.as_dtype(data.dtype)), None))
    array._core.host = data
    return array


def scalar(value: object, dtype: DType) -> Array:
    """A 0-d array that reaches kernels as an argument or a literal, not through memory."""
    if isinstance(value, Number):
        own = dtypes.with_python(None, value.kind)
        if own.kind == dtypes.kind_of(dtype).replace("u", "i"):
            return traced_scalar(value, dtype)
        return traced_scalar(value, own).astype(dtype)
    array = new(spec(Type((), dtype), None))
    array._core.scalar = dtypes.convert(value, dtype)
    return array


def traced_scalar(number: Number, dtype: DType) -> Array:
    array = placeholder(spec(Type((), dtype), None), number.trace)
    array._core.scalar = number
    return array


def operand(value: object, name: str, beside: DType | None = None) -> Array:
    """`value` as an array. A Python number adapts to the dtype `beside`."""
    if isinstance(value, Array):
        return value
    if kind := python_kind(value):
        return scalar(value, dtypes.with_python(beside, kind))
    if isinstance(value, np.generic):
        return scalar(value.item(), dtypes.as_dtype(value.dtype))
    if isinstance(value, list | tuple) or is_tensor(value):
        return _call("asarray", value)
    refuse_symbolic(name, value)
    raise ArgumentError(f"{name}: expected an array or a number, got {type(value).__name__}")


def refuse_symbolic(name: str, value: object) -> None:
    if isinstance(value, Symbolic):
        raise ArgumentError(
            f"{name}: {value!r} has no value until its graph is replayed; compile a function that "
            "takes it as an argument, and use the function's record"
        )


def common_device(name: str, arrays: Sequence[Array]) -> Device | None:
    """The one device that any of `arrays` was put on."""
    device = None
    for array in arrays:
        if array._core.spec.placed and array._core.spec.device is not device:
            if device is not None:
                raise ArgumentError(
                    f"{name}: the arrays are on {device.name} and {array.device.name}; "
                    "move one with to_device"
                )
            device = array._core.spec.device
    return device


def record_all(
    primitive: Primitive, inputs: Sequence[Array], device: Device | None = None
) -> list[Array]:
    """Validate `primitive` on `inputs`, and return an array for each of its outputs."""
    types = primitive.infer([array._core.spec.type for array in inputs])
    device = device or common_device(primitive.name, inputs)
    layout = (
        primitive.view(inputs[0]._core.spec.layout)
        if isinstance(primitive, ViewPrimitive)
        else None
    )
    strides = layout.strides if layout else None
    application = Application(
        primitive, inputs, [spec(type, device, True, strides) for type in types]
    )
    trace = None
    for array in inputs:
        core = array._core
        if core.donated_to:
            core.raise_if_failed()
        if core.trace is not None and core.trace is not trace:
            trace = core.trace if trace is None else innermost(trace, core.trace)
    outputs = [output(application, index, trace) for index in range(len(types))]
    if len(outputs) > 1:
        application.outputs = [weakref.ref(array) for array in outputs]
    return outputs


def output(application: Application, index: int, trace: Trace | None) -> Array:
    results = application.results
    array = new(application.specs[index], results[index] if results else None)
    core = array._core
    core.application, core.index, core.trace = application, index, trace
    return array


def record(primitive: Primitive, *inputs: Array) -> Array:
    return record_all(primitive, inputs)[0]
