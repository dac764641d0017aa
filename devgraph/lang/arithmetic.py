"""Casts and operators on numbers, with NumPy's types and values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from devgraph.compiler import ir
from devgraph.compiler.ir.types import INT, LONG, UINT, ULONG, Refusal, Type, promoted
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites import making
from devgraph.lang import library
from devgraph.lang.values import (
    BOOL,
    COMPUTED,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    SPANS,
    STORED,
    Number,
    Span,
    Value,
    as_number,
    convert,
    fits,
    truth_value,
    weak_int,
    with_numbers,
)
from devgraph.runtime.layout import DType

_OPERATORS: dict[str, tuple[Callable[..., Any], np.ufunc]] = {
    "+": (operator.add, np.add), "-": (operator.sub, np.subtract),
    "*": (operator.mul, np.multiply), "/": (operator.truediv, np.true_divide),
    "//": (operator.floordiv, np.floor_divide), "%": (operator.mod, np.remainder),
    "**": (operator.pow, np.power), "&": (operator.and_, np.bitwise_and),
    "|": (operator.or_, np.bitwise_or), "^": (operator.xor, np.bitwise_xor),
    "<<": (operator.lshift, np.left_shift), ">>": (operator.rshift, np.right_shift),
}  # fmt: skip
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip
_INT32 = np.dtype(np.int32)
_MAX_FACTORS, _MAX_FOLDED_COUNT = 4, 4096


class Arithmetic:
    """The base of the translator. A method may add statements to `body`, ahead of its result's use.

    Attributes:
        real: The kernel's float type.
    """

    def __init__(self, real: DType) -> None:
        self.real = real
        self.body: list[ir.Statement] = []
        self._wholes: dict[object, Number] = {}  # By the code of each result of `rounded`.

    @property
    def at(self) -> Location:
        """The user's line that is being translated."""
        raise NotImplementedError

    def inline(self, function: Callable[..., object], *args: Value, **keywords: Value) -> Value:
        """Translates a call of a function of `library`."""
        raise NotImplementedError

    @contextmanager
    def apart(self) -> Iterator[list[ir.Statement]]:
        """Within `with`, statements go to a list of their own."""
        outer, self.body = self.body, []
        yield self.body
        self.body = outer

    def pin(self, number: Number, name: str = "t") -> Number:
        """Evaluates a number now, so that its code may be used later and many times."""
        code = number.code
        if not isinstance(code, ir.Expression):
            return number
        if isinstance(code, ir.Load) and isinstance(code.place, ir.Reference):
            return number
        self.body.append(ir.Declare(self.at, variable := new_variable(name, code.type), code))
        return replace(number, code=ir.value_of(variable))

    def pinned(self, value: Value, name: str = "t") -> Value:
        return with_numbers(value, lambda number: self.pin(number, name))

    def constant(self, value: int | float | np.generic) -> Number:
        if not isinstance(value, np.generic):
            kind = bool if isinstance(value, bool) else int if isinstance(value, int) else float
            return Number({bool: BOOL, int: INT64, float: self.real}[kind], True, kind(value))
        if value.dtype not in STORED:
            raise Refusal(f"a kernel has no numbers of dtype {value.dtype}")
        item: Any = value.item()
        return Number(value.dtype, False, item)

    def builtin(self, name: str, like: Number, *args: Number) -> Number:
        """Calls one of OpenCL C's functions, whose result has the type of `like`."""
        call = ir.Builtin(COMPUTED[like.dtype], name, tuple(a.expression for a in args), self.at)
        return Number(like.dtype, like.weak, call)

    # Types.

    def float_for(self, *operands: Number) -> DType:
        """Returns what stands for float64 in an operation: itself only if an operand has it."""
        return FLOAT64 if any(each.dtype == FLOAT64 for each in operands) else self.real

    def result_type(self, op: str, *operands: Number) -> tuple[DType, bool]:
        """Returns the type that an operator computes in, and whether its result is weak."""
        weak = all(each.weak for each in operands)
        kinds = {"b": INT64 if weak else BOOL, "i": INT64 if weak else int, "f": float}
        if weak and op in "&|^" and all(each.dtype == BOOL for each in operands):
            return BOOL, True
        given = (kinds[each.dtype.kind] if each.weak else each.dtype for each in operands)
        try:
            dtype = _OPERATORS[op][1].resolve_dtypes((*given, None))[0]
        except TypeError:
            types = " and ".join(map(str, operands))
            raise Refusal(f"{op} does not work on {types}; cast to an integer type") from None
        return (self.float_for(*operands) if dtype == FLOAT64 else dtype), weak

    def common(self, numbers: Sequence[Number]) -> Number:
        """Returns a number, with no code yet, that can stand for any of these."""

        def both(a: Number, b: Number) -> Number:
            dtype, weak = self.result_type("|" if a.dtype == b.dtype == BOOL else "+", a, b)
            return Number(dtype, weak, making.NOTHING)

        found = replace(reduce(both, numbers), code=making.NOTHING, within=None)
        if found.is_float:
            return found
        span = min(each.span[0] for each in numbers), max(each.span[1] for each in numbers)
        return replace(found, within=span if fits(span, found.dtype) else None)

    def cast(self, number: Number, dtype: DType, weak: bool = False) -> Number:
        if (constant := number.constant) is not None:
            # Python's own numbers keep all their digits until they are used.
            if weak and dtype.kind == "f":
                constant = convert(constant, FLOAT64, True)
            elif not (weak and number.weak and dtype == number.dtype):
                constant = convert(constant, dtype, number.weak)
            return Number(dtype, weak, bool(constant) if dtype == BOOL else constant)
        if dtype == number.dtype:
            return replace(number, weak=weak)
        if dtype == BOOL:
            return replace(self.compare("!=", number, weak_int(0)), weak=weak)
        if dtype.kind == "f" and (whole := self._wholes.get(number.code)):
            zero = replace(whole, code=0.0)  # An integer has no -0.0.
            return self.cast(self.select(self.compare("==", whole, zero), zero, whole), dtype, weak)
        code, span = number.expression, None
        if dtype == FLOAT16:
            wide, extra_bits = (FLOAT64, 42) if number.dtype == FLOAT64 else (FLOAT32, 13)
            scale = weak_int(2**extra_bits)
            code = self._library(library.round_to_half, wide, number, scale).expression
        elif dtype.kind == "f":
            # Most processors can convert vectors of 32-bit integers, and not those of 64.
            if not number.is_float and fits(number.span, _INT32):
                code = making.cast(code, INT)
        elif not number.is_float:
            span = number.span if fits(number.span, dtype) else None
        elif STORED[dtype] not in (INT, LONG, ULONG):
            code = making.cast(code, LONG)  # So that -1.0 wraps around, as it does in NumPy.
        return Number(dtype, weak, making.cast(code, COMPUTED[dtype]), span)

    def rounded(self, name: str, x: Number) -> Number:
        """Returns the weak integer that `floor`, `ceil`, `trunc` or `rint` makes of a float.

        Where that is used as a float, `cast` skips the integer, which would keep a loop scalar.
        """
        x = self.pin(self.cast(x, self.float_for(x), True))
        whole = self.pin(self.builtin(name, x, x), "whole")
        result = self.pin(self.cast(x if name == "trunc" else whole, INT64, True))
        self._wholes[result.code] = whole
        return result

    def _library(self, function: Callable[..., object], dtype: DType, *args: Number) -> Number:
        """Calls a function on numbers of one type. Its `math` functions compute in that type."""
        outer, self.real = self.real, dtype if dtype.kind == "f" else self.real
        result = self.inline(function, *[self.cast(each, dtype) for each in args])
        self.real = outer
        return self.cast(as_number(result), dtype)

    # Operators.

    def binary(self, op: str, a: Number, b: Number) -> Number:
        if op == "**" and a.weak and b.weak and (b.constant or 0) < 0:
            a = self.cast(a, self.float_for(a), True)
        dtype, weak = self.result_type(op, a, b)
        x, y = self.cast(a, dtype, weak), self.cast(b, dtype, weak)
        if x.constant is not None and y.constant is not None and (found := self._fold(op, x, y)):
            return found
        if dtype == FLOAT16:
            wide = self._floats(op, self.cast(x, FLOAT32), self.cast(y, FLOAT32))
            return self.cast(wide, dtype)
        if dtype == BOOL:
            symbol = {"+": "|", "*": "&"}.get(op, op)
            return Number(BOOL, weak, ir.Binary(INT, symbol, x.expression, y.expression))
        return replace((self._floats if dtype.kind == "f" else self._integers)(op, x, y), weak=weak)

    def _fold(self, op: str, a: Number, b: Number) -> Number | None:
        """Returns None where Python raises, so that the kernel gives NumPy's value."""
        python, ufunc = _OPERATORS[op]
        if op in ("**", "<<") and not a.is_float and b.constant > _MAX_FOLDED_COUNT:
            return None
        with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            if not a.weak:
                return self.constant(ufunc(a.dtype.type(a.constant), a.dtype.type(b.constant)))
            if not isinstance(result := python(a.constant, b.constant), complex):
                return replace(a, code=result)
        return None

    def _floats(self, op: str, a: Number, b: Number) -> Number:
        if op in ("//", "%"):
            function = library.float_floor_divide if op == "//" else library.float_remainder
            return self._library(function, a.dtype, a, b)
        if op == "**":
            if b.constant == 0.5:
                return self.builtin("sqrt", a, a)
            if b.constant in range(-2, _MAX_FACTORS + 1):
                return self._product(a, int(b.constant))
            return self.builtin("pow", a, a, b)
        if op in ("+", "-"):
            # A CPU's compiler fuses a product into a sum only within one expression.
            a, b = (self.pin(each) if _is_product(each.code) else each for each in (a, b))
        return Number(a.dtype, a.weak, ir.Binary(COMPUTED[a.dtype], op, a.expression, b.expression))

    def _product(self, base: Number, count: int) -> Number:
        one, factors = self.cast(weak_int(1), base.dtype, base.weak), [self.pin(base)] * abs(count)
        product = reduce(lambda a, b: self.binary("*", a, b), factors or [one])
        return self._floats("/", one, product) if count < 0 else product

    def _integers(self, op: str, a: Number, b: Number) -> Number:
        (low, high), (least, most) = a.span, b.span
        if op in ("+", "-", "*"):
            ends = [_OPERATORS[op][0](x, y) for x in a.span for y in b.span]
            if fits(span := (min(ends), max(ends)), a.dtype):
                return self.plain(op, a, b, span)
            return self.plain(op, a, b, wraps=True)
        if op in ("&", "|", "^"):
            masks = [top for bottom, top in (a.span, b.span) if bottom >= 0 and op == "&"]
            return self.plain(op, a, b, (0, min(masks)) if masks else None)
        if op in ("<<", ">>"):
            return self._shift(op, a, b)
        if op == "**":
            if least == most and 0 <= most <= _MAX_FACTORS:
                return self._product(a, most)
            return self._library(library.integer_power, a.dtype, a, b)
        if least == most > 0 and most.bit_count() == 1:
            if op == "%":
                return self._integers("&", a, replace(b, code=most - 1))
            return self._shift(">>", a, replace(b, code=most.bit_length() - 1))
        if low >= 0 and least > 0:
            return self.plain(op[0], a, b, (0, high if op == "//" else most - 1))
        function = library.integer_floor_divide if op == "//" else library.integer_remainder
        result = self._library(function, a.dtype, a, b)
        return replace(result, within=(0, max(most - 1, 0))) if op == "%" and least >= 0 else result

    def _shift(self, op: str, a: Number, b: Number) -> Number:
        bits, (least, most) = 8 * a.dtype.itemsize, b.span
        if least >= 0 and most < bits:
            if op == "<<":
                return self.plain(op, a, b, wraps=True)
            ends = [x >> y for x in a.span for y in b.span]
            return self.plain(op, a, b, (min(ends), max(ends)))
        a, b = self.pin(a), self.pin(b)
        count = self.cast(replace(b, weak=False), np.dtype(f"u{b.dtype.itemsize}"))
        inside = self.compare("<", count, weak_int(bits))
        beyond = replace(a, code=0)
        if op == ">>" and a.dtype.kind == "i":
            beyond = self._shift(op, a, replace(b, code=bits - 1))
        return self.select(inside, self.plain(op, a, b, wraps=op == "<<"), beyond)

    def plain(
        self, op: str, a: Number, b: Number, span: Span | None = None, wraps: bool = False
    ) -> Number:
        """Applies C's own operator to integers of one type. In C only unsigned ones may wrap."""
        own = COMPUTED[a.dtype]
        within = promoted(own).unsigned if wraps else promoted(own)
        code = ir.Binary(within, op, _as(a.expression, within), _as(b.expression, within))
        return Number(a.dtype, a.weak, making.cast(code, own), span)

    def unary(self, op: str, a: Number) -> Number:
        """`op` is "+", "-", "~" or "abs"."""
        if a.dtype == BOOL and not a.weak:
            if op in "+-":
                raise Refusal(f"{op} does not work on {a}; use `not`, or cast to an integer type")
            return a if op == "abs" else replace(self.negation(a), weak=False)
        a = self.cast(a, INT64, True) if a.dtype == BOOL else a
        if op == "~":
            if a.is_float:
                raise Refusal(f"~ does not work on {a}; cast to an integer type")
            return self.binary("^", a, weak_int(SPANS[a.dtype][1] if a.dtype.kind == "u" else -1))
        if op == "+":
            return a
        if a.is_float:
            if a.constant is not None:
                return replace(a, code=-a.constant if op == "-" else abs(a.constant))
            if op == "abs":
                return self.builtin("fabs", a, a)
            return replace(a, code=ir.Unary(a.expression.type, "-", a.expression))
        if op == "-":
            return self.binary("-", weak_int(0), a)
        # OpenCL C's own `abs` does not wrap around on PoCL.
        a = self.pin(a)
        return self.select(self.compare("<", a, weak_int(0)), self.unary("-", a), a)

    def negation(self, a: Number) -> Number:
        """`not a`, of a bool."""
        if a.constant is not None:
            return truth_value(not a.constant)
        return Number(BOOL, True, ir.Unary(INT, "!", a.expression))

    def compare(self, op: str, a: Number, b: Number) -> Number:
        weak, holds = a.weak and b.weak, _COMPARISONS[op]
        if a.is_float or b.is_float:
            dtype, _ = self.result_type("+", a, b)
            a, b = self.cast(a, dtype, weak), self.cast(b, dtype, weak)
        if a.constant is not None and b.constant is not None:
            return truth_value(holds(a.constant, b.constant), weak)
        if a.is_float:
            return Number(BOOL, weak, ir.Binary(INT, op, a.expression, b.expression))
        size = max(each.dtype.itemsize for each in (a, b) if each.constant is None)
        for dtype in map(np.dtype, ("i4", "u4", "i8", "u8")):
            if dtype.itemsize >= size and fits(a.span, dtype) and fits(b.span, dtype):
                x, y = (self.cast(each, dtype).expression for each in (a, b))
                return Number(BOOL, weak, ir.Binary(INT, op, x, y))
        # No type holds both. So one is far outside the other's type, or one may be negative and the
        # other is a uint64.
        if a.span[1] < b.span[0] or b.span[1] < a.span[0]:
            return truth_value(holds(a.span[0], b.span[0]), weak)
        a, b = self.pin(a), self.pin(b)
        signed, outcome = (a, holds(0, 1)) if a.span[0] < 0 else (b, holds(1, 0))
        exact = self.compare(op, *(self.cast(each, np.dtype("u8")) for each in (a, b)))
        negative = self.compare("<", signed, weak_int(0))
        return replace(self.select(negative, truth_value(outcome), exact), weak=weak)

    def select(self, test: Number, yes: Number, no: Number) -> Number:
        """`yes if test else no`, where `test` is a bool. Only the chosen code is evaluated."""
        like = self.common([yes, no])
        yes, no = (self.cast(each, like.dtype, like.weak) for each in (yes, no))
        if test.constant is not None:
            return yes if test.constant else no
        code: ir.Expression
        if no.constant is False:
            code = ir.Binary(INT, "&&", test.expression, yes.expression)
        elif yes.constant is True:
            code = ir.Binary(INT, "||", test.expression, no.expression)
        else:
            of = promoted(COMPUTED[like.dtype])
            sides = (making.cast(each.expression, of) for each in (yes, no))
            code = making.cast(ir.Conditional(of, test.expression, *sides), COMPUTED[like.dtype])
        return replace(like, code=code)

    def reinterpreted(self, number: Number, dtype: DType) -> Number:
        """Returns the same bits as another type of the same size."""
        return self.builtin(f"as_{STORED[dtype]}", Number(dtype, False, 0), number)


def new_variable(name: str, of: Type) -> ir.Variable:
    """Python's names may hold any letter, and C reserves those that start with `_`."""
    plain = "".join(c if c.isascii() and c.isalnum() else "_" for c in name).lstrip("_0123456789")
    return ir.Variable(plain or "v", of)


def _as(code: ir.Expression, to: Type) -> ir.Expression:
    """Casts an integer, and undoes the cast that ended an earlier wrapping operation."""
    undoes = to in (UINT, ULONG) and code.type == to.signed
    if undoes and isinstance(code, ir.Convert) and code.operand.type == to:
        return code.operand
    return making.cast(code, to)


def _is_product(code: object) -> bool:
    while isinstance(code, ir.Unary):
        code = code.operand
    return isinstance(code, ir.Binary) and code.op == "*"
