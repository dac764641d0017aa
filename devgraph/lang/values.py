"""What a Python expression stands for while a kernel is translated, and the types of numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from devgraph.compiler import ir
from devgraph.compiler.ir.types import FLOAT, INT, Refusal, Type, number
from devgraph.compiler.params import DTYPES
from devgraph.runtime.layout import DType, describe

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (np.float16, np.float32, np.float64))

STORED: dict[DType, Type] = {np.dtype(dtype): number(name) for name, dtype in DTYPES.items()}
"""The type of each dtype in a buffer."""
STORED[BOOL] = number("uchar")
COMPUTED = STORED | {BOOL: INT, FLOAT16: FLOAT}
"""The type of each dtype in a variable. A bool is 0 or 1, and a float16 has been rounded."""

Span = tuple[int, int]
"""The least and the greatest value that an integer can have."""

SPANS: dict[DType, Span] = {
    dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in STORED if dtype.kind in "iu"
} | {BOOL: (0, 1)}


@dataclass(frozen=True, slots=True)
class Number:
    """A scalar.

    Attributes:
        dtype: For a weak number, the type that holds it unless it is a constant.
        weak: Whether it is one of Python's own numbers, and not one of NumPy's.
        code: An expression with no effect, or a constant as one of Python's numbers.
        within: A narrower span than its type's, if one is known.
    """

    dtype: DType
    weak: bool
    code: ir.Expression | int | float
    within: Span | None = None

    @property
    def constant(self) -> Any:
        """Its value, or None if that is not known until the kernel runs."""
        return None if isinstance(self.code, ir.Expression) else self.code

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def span(self) -> Span:
        if self.constant is not None:
            return int(self.constant), int(self.constant)
        return self.within or SPANS[self.dtype]

    @property
    def expression(self) -> ir.Expression:
        if isinstance(self.code, ir.Expression):
            return self.code
        return ir.Constant(COMPUTED[self.dtype], (convert(self.code, self.dtype, True),))

    def __str__(self) -> str:
        kind = {"b": "bool", "i": "int", "f": "float"}.get(self.dtype.kind)
        return f"a Python {kind}" if self.weak else f"np.{self.dtype.name}"


@dataclass(eq=False, slots=True)
class Memory:
    """A buffer, a struct that is an argument, or a local or private array.

    Attributes:
        label: Names it in a message.
        variable: A pointer, the struct itself, or a flat array.
    """

    label: str
    variable: ir.Variable
    dtype: DType
    shape: tuple[Number, ...]
    written: bool = False


@dataclass(frozen=True, slots=True)
class Array:
    """A part of some memory: an array, a struct, or an element that has not been read yet.

    As in NumPy, a field that is an array adds its axes after those of the memory, so the order in
    which `fields` and `indices` were chosen does not matter.
    """

    memory: Memory
    fields: tuple[str, ...] = ()
    indices: tuple[Number, ...] = ()

    @property
    def members(self) -> list[DType]:
        """The dtype of each of `fields`, with the shape of one that is an array."""
        found = [self.memory.dtype]
        for name in self.fields:
            found.append(found[-1].base[name])
        return found[1:]

    @property
    def dtype(self) -> DType:
        return self.members[-1].base if self.fields else self.memory.dtype

    @property
    def shape(self) -> tuple[Number, ...]:
        inner = (weak_int(length) for member in self.members for length in member.shape)
        return (*self.memory.shape, *inner)[len(self.indices) :]

    def __str__(self) -> str:
        axes = f"{len(self.shape)} ax{'i' if len(self.shape) == 1 else 'e'}s"
        kind = "a struct" if self.dtype.names and not self.shape else f"an array with {axes}"
        return f"{kind} from {self.memory.label}"


@dataclass(frozen=True, slots=True)
class Tuple:
    items: tuple[Value, ...]
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"a tuple of {len(self.items)}"


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """An object that exists only while compiling, such as a function, a dtype, a str or None."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or type(self.value) is not type(other.value):
            return False
        return self.value is other.value or (
            isinstance(self.value, str | np.dtype) and self.value == other.value
        )

    def __str__(self) -> str:
        code = getattr(self.value, "code", None)
        if isinstance(code, CodeType):
            return f"the function {code.co_name}"
        return describe(self.value)


@dataclass(frozen=True, slots=True)
class Unusable:
    """What a variable holds where reading it is an error. `why` follows the variable's name."""

    why: str = "may be unset here; give it a value on every path, or before the if or the loop"


Value: TypeAlias = Number | Array | Tuple | Static | Unusable
NONE = Static(None)


def weak_int(value: int) -> Number:
    return Number(INT64, True, value)


def truth_value(value: object, weak: bool = True) -> Number:
    return Number(BOOL, weak, bool(value))


def fits(span: Span, dtype: DType) -> bool:
    low, high = SPANS[dtype]
    return low <= span[0] and span[1] <= high


def convert(constant: int | float, dtype: DType, must_fit: bool) -> int | float:
    """Returns a constant as a value of `dtype`. An integer wraps around, unless it must fit."""
    try:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                return float(dtype.type(float(constant)))
        whole = int(constant != 0 if dtype == BOOL else constant)
    except (OverflowError, ValueError):
        raise Refusal(f"{describe(constant)} does not fit {dtype}") from None
    low, high = SPANS[dtype]
    if must_fit and not low <= whole <= high:
        raise Refusal(
            f"{describe(constant)} does not fit {dtype}; cast the other operand to a type that "
            "holds it, such as np.int64 or np.uint64"
        )
    return (whole - low) % (high - low + 1) + low


def numbers_in(value: Value) -> Sequence[Number]:
    """Returns the parts of a value that a running kernel holds in variables."""
    if isinstance(value, Tuple):
        return [number for item in value.items for number in numbers_in(item)]
    if isinstance(value, Array):
        return value.indices
    return [value] if isinstance(value, Number) else []


def with_numbers(value: Value, change: Callable[[Number], Number]) -> Value:
    """Returns a value with `change` applied to each of `numbers_in(value)`, in order."""
    if isinstance(value, Tuple):
        return replace(value, items=tuple([with_numbers(item, change) for item in value.items]))
    if isinstance(value, Array):
        return replace(value, indices=tuple(map(change, value.indices)))
    return change(value) if isinstance(value, Number) else value


def as_number(value: Value) -> Number:
    if isinstance(value, Number):
        return value
    cure = ""
    if isinstance(value, Tuple):
        cure = "; compute with its items one by one"
    elif isinstance(value, Array):
        is_struct = value.dtype.names and not value.shape
        cure = "; use one of its fields" if is_struct else "; index it down to one element"
    raise Refusal(f"expected a number, got {value}{cure}")


def as_integer(value: Value, what: str) -> Number:
    if not isinstance(value, Number) or value.is_float:
        cure = "; convert it with int(), or divide with //" * isinstance(value, Number)
        raise Refusal(f"{what} must be an integer, got {value}{cure}")
    return value
