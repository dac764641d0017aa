"""Translates calls of Python's built-ins, of `math`, and of the functions of `lang`.

Each has a handler, which takes the translator and then the call's arguments under the same names.
"""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from types import FunctionType
from typing import Any

import numpy as np

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import BOTH_FENCES, LIBM
from devgraph.compiler.ir.types import INT, LONG, UINT, ULONG, VOID, Refusal, Type, number
from devgraph.compiler.rewrites import making
from devgraph.lang import intrinsics, library
from devgraph.lang.captures import Function
from devgraph.lang.expressions import Expressions
from devgraph.lang.refusals import uncallable, unsupported
from devgraph.lang.values import (
    BOOL,
    FLOAT64,
    INT64,
    NONE,
    STORED,
    UINT64,
    Array,
    Number,
    Static,
    Tuple,
    Value,
    as_integer,
    as_number,
    fits,
    weak_int,
)
from devgraph.runtime.layout import DType, as_int

MAX_COUNT = 2**48
"""No launch or array has more along an axis, so most sums of ids and lengths cannot overflow."""

_MAX_PRIVATE_BYTES = 2**20  # More would overflow the stacks of PoCL's threads.
_TEXT = number("char").qualified(space="constant")
_SPACE, _NEWLINE, _ZERO, _ONE = Static(" "), Static("\n"), weak_int(0), weak_int(1)


def call(t: Expressions, node: ast.Call) -> Value:
    callee = t.value(node.func)
    if any(each.arg is None for each in node.keywords):
        raise unsupported(ast.Starred(node))
    given = t.values([*node.args, *(each.value for each in node.keywords)])
    args, names = given[: len(node.args)], [str(each.arg) for each in node.keywords]
    keywords = dict(zip(names, given[len(args) :], strict=True))
    function = callee.value if isinstance(callee, Static) else None
    if isinstance(function, Function):
        return t.expand(function, args, keywords)
    handler = _HANDLERS.get(id(function))
    if handler is None and isinstance(function, FunctionType):  # It is one of `library`.
        return t.inline(function, *args, **keywords)
    constants = [each.constant if isinstance(each, Number) else None for each in args]
    if getattr(function, "__module__", "") == "math" and not (None in constants or keywords):
        with suppress(ArithmeticError, ValueError, TypeError):
            if isinstance(result := function(*constants), int | float):  # type: ignore[misc]
                folded = t.constant(result)
                wide = t.float_for(*map(as_number, args))
                return replace(folded, dtype=wide) if folded.is_float else folded
    if isinstance(function, type) and issubclass(function, tuple) and function is not tuple:
        handler = partial(_named_tuple, function)
    if handler is None:
        raise uncallable(function, ast.unparse(node.func))
    try:
        inspect.signature(handler).bind(t, *args, **keywords)
    except TypeError as error:
        raise Refusal(f"in a kernel, {ast.unparse(node.func)}(): {error}") from None
    return handler(t, *args, **keywords)


def _named_tuple(kind: Any, t: Expressions, /, *args: Value, **keywords: Value) -> Value:
    try:
        items = kind(*args, **keywords)
        names = kind._fields
    except (TypeError, AttributeError) as error:
        raise Refusal(f"cannot make a {kind.__name__}: {error}") from None
    return Tuple(tuple(i if isinstance(i, Value) else t.captured(i) for i in items), names)


# Python's built-ins.


def _cast(t: Expressions, x: Value, /, *, _to: DType) -> Value:
    x = _float(t, x) if isinstance(x, Static) and _to.kind == "f" else x
    return t.cast(as_number(x), _to)


def _int(t: Expressions, x: Value, /) -> Number:
    value = as_number(x)
    if value.is_float and value.constant is None:
        return t.rounded("trunc", value)
    return t.cast(value, INT64, True)


def _float(t: Expressions, x: Value, /) -> Number:
    if isinstance(x, Static) and isinstance(x.value, str):
        with suppress(ValueError):
            return t.constant(float(x.value))
    return t.cast(as_number(x), t.float_for(as_number(x)), True)


def _len(t: Expressions, x: Value, /) -> Value:
    if isinstance(x, Tuple):
        return weak_int(len(x.items))
    if not (isinstance(x, Array) and x.shape):
        raise Refusal(f"len takes an array with an axis, or a tuple, got {x}")
    return x.shape[0]


def _divmod(t: Expressions, a: Value, b: Value, /) -> Value:
    x, y = t.pin(as_number(a)), t.pin(as_number(b))
    return Tuple((t.binary("//", x, y), t.binary("%", x, y)))


def _extreme(t: Expressions, first: Value, /, *others: Value, _op: str) -> Value:
    given = first.items if isinstance(first, Tuple) and not others else (first, *others)
    if not given or given == (first,):
        raise Refusal("min and max take several numbers, or a tuple; for an array, write a loop")

    def pick(a: Number, b: Number) -> Number:
        a, b = t.pin(a), t.pin(b)
        takes_b, like = t.compare(_op, b, a), t.common([a, b])
        if like.is_float:
            return t.select(takes_b, b, a)
        low, high = map(min if _op == "<" else max, a.span, b.span)
        if not (fits(a.span, like.dtype) and fits(b.span, like.dtype)):
            if like.dtype != UINT64 or _op == "<":
                a, b = _int(t, a), _int(t, b)
            elif takes_b.constant is not None:  # The other may be a negative constant.
                return t.cast(b if takes_b.constant else a, UINT64)
        return replace(t.select(takes_b, b, a), within=(low, high))

    return reduce(pick, map(as_number, given))


def _print(
    t: Expressions, *args: Value, sep: Value = _SPACE, end: Value = _NEWLINE, flush: Value = NONE
) -> Value:
    codes: list[ir.Expression] = []

    def form(value: Value) -> str:
        if isinstance(value, Tuple):
            return f"({', '.join(map(form, value.items))}{',' * (len(value.items) == 1)})"
        if isinstance(value, Static):
            return str(value.value).replace("%", "%%").replace("\0", "")
        x = as_number(value)
        if x.constant is not None:
            return str(x.constant if x.weak else x.dtype.type(x.constant))
        if x.dtype == BOOL:
            yes, no = _string("True"), _string("False")
            codes.append(ir.Conditional(yes.type, x.expression, yes, no))
            return "%s"
        if x.is_float:
            codes.append(x.expression)
            return "%.15g" if x.dtype == FLOAT64 else "%.7g"
        codes.append(making.cast(x.expression, ULONG if x.dtype == UINT64 else LONG))
        return "%lu" if x.dtype == UINT64 else "%ld"

    if not all(isinstance(each, Static) and type(each.value) is str for each in (sep, end)):
        raise Refusal("print's sep and end must be constant strings")
    text = form(sep).join(map(form, args)) + form(end)
    t.do(ir.Builtin(INT, "printf", (_string(text), *codes), t.at))
    return NONE


# `math`, whose results are Python's numbers.


def _math(t: Expressions, *args: Value, _name: str) -> Number:
    if len(args) != len(LIBM[_name]) - 1:
        raise Refusal(f"wrong number of arguments for math's {_name}: got {len(args)}")
    numbers = list(map(as_number, args))
    reals = [t.cast(each, t.float_for(*numbers), True) for each in numbers]
    return t.builtin(_name, reals[0], *reals)


def _log(t: Expressions, x: Value, base: Value | None = None, /) -> Value:
    top = _math(t, x, _name="log")
    if base is None:
        return top
    return t.binary("/", top, _math(t, t.cast(as_number(base), top.dtype), _name="log"))


def _hypot(t: Expressions, first: Value, /, *others: Value) -> Value:
    start = _math(t, first, _name="fabs")
    return reduce(partial(_math, t, _name="hypot"), others, start)


def _dist(t: Expressions, p: Value, q: Value, /) -> Value:
    if not (isinstance(p, Tuple) and isinstance(q, Tuple) and len(p.items) == len(q.items) > 0):
        raise Refusal("math.dist takes two tuples of one length; for arrays, write a loop")
    pairs = zip(p.items, q.items, strict=True)
    return _hypot(t, *(t.binary("-", _float(t, a), _float(t, b)) for a, b in pairs))


def _prod(t: Expressions, factors: Value, /, *, start: Value = _ONE) -> Value:
    if not isinstance(factors, Tuple):
        raise Refusal("math.prod takes a tuple; for an array, write a loop")
    return reduce(partial(t.binary, "*"), map(as_number, factors.items), as_number(start))


def _stand_in(t: Expressions, *args: Value, _own: FunctionType, **keywords: Value) -> Value:
    return t.inline(_own, *args, **keywords)


def _ldexp(t: Expressions, x: Value, i: Value, /) -> Value:
    count = _extreme(t, weak_int(-4096), as_integer(i, "the exponent"), _op=">")
    count = _extreme(t, weak_int(4096), count, _op="<")
    real = _float(t, x)
    return t.builtin("ldexp", real, real, t.cast(as_number(count), np.dtype(np.int32)))


def _rounded(t: Expressions, x: Value, /, *, _name: str) -> Value:
    value = as_number(x)
    if value.constant is not None and _name == "rint" and math.isfinite(value.constant):
        return weak_int(round(value.constant))
    return t.rounded(_name, value) if value.is_float else _int(t, x)


def _classified(t: Expressions, x: Value, /, *, _op: str) -> Value:
    size = t.pin(_math(t, x, _name="fabs"))
    return t.compare(_op, size, size if _op == "!=" else t.constant(math.inf))


# The functions of `lang`.


def _query(t: Expressions, axis: Value = _ZERO, *, _name: str) -> Value:
    if (chosen := as_integer(axis, "an axis").constant) not in (0, 1, 2):
        raise Refusal("an axis must be a constant: 0, 1 or 2")
    limit = max(t.info.max_block) if "local" in _name else t.info.max_items
    is_id = _name.endswith("id")
    call = ir.Builtin(ULONG, f"get_{_name}", (making.whole(chosen, UINT),), t.at)
    span = 1 - is_id, min(limit, MAX_COUNT) - is_id
    return Number(INT64, True, making.cast(call, LONG), span)


def _barrier(t: Expressions) -> Value:
    t.do(ir.Builtin(VOID, "barrier", (making.whole(BOTH_FENCES, UINT),), t.at))
    return NONE


def _array(t: Expressions, shape: Value, dtype: Value, *, _space: str) -> Value:
    given = shape.items if isinstance(shape, Tuple) else (shape,)
    lengths = [as_integer(each, "a length").constant for each in given]
    if not all(length and length > 0 for length in lengths):
        raise Refusal(
            f"the shape of a {_space} array must be constant and above zero; use a literal, "
            "or a global or captured number"
        )
    try:
        kind: Any = dtype.value if isinstance(dtype, Static) and dtype != NONE else ...
        of = t.real if kind is float else np.dtype(kind)
    except (TypeError, ValueError, SyntaxError):
        raise Refusal(f"expected a dtype, such as np.float32 or x.dtype, got {dtype}") from None
    earlier = (each.variable.type for each in t.arrays)
    nbytes = math.prod(lengths) * of.itemsize
    nbytes += sum(each.size for each in earlier if each.leaf.space == _space)
    if nbytes > (limit := t.info.max_local_bytes if _space == "local" else _MAX_PRIVATE_BYTES):
        raise Refusal(
            f"the {_space} arrays take {nbytes:,} bytes with this one, and the limit is {limit:,}; "
            "make them smaller, or pass a buffer"
        )
    return t.allocate(_space, lengths, of, t.target)


def _update(t: Expressions, array: Value, index: Value, value: Value, *, _op: str) -> Value:
    return t.atomic(_op, array, index, value)


def _swap(t: Expressions, array: Value, index: Value, expected: Value, value: Value) -> Value:
    return t.atomic("cmpxchg", array, index, expected, value)


# What `library` needs.


def _quotient(t: Expressions, a: Number, b: Number) -> Value:
    dtype, _ = t.result_type("+", a, b)
    return t.plain("/", t.cast(a, dtype), t.cast(b, dtype))


def _power_below(t: Expressions, x: Number) -> Value:
    word = np.dtype(f"u{x.dtype.itemsize}")
    exponent = t.constant(x.dtype.type(np.inf).view(word))
    return t.reinterpreted(t.binary("&", t.reinterpreted(x, word), exponent), x.dtype)


def _string(text: str) -> ir.Expression:
    chars = (*((byte ^ 128) - 128 for byte in text.encode(errors="replace")), 0)
    return making.address(ir.String(Type("array", inner=_TEXT, length=len(chars)), chars))


_QUERIES = ("global_id", "local_id", "group_id", "global_size", "local_size", "num_groups")
_STAND_INS = ("gcd", "lcm", "isqrt", "perm", "comb", "modf", "frexp", "ulp", "isclose")
_MATH = {name: name for name in LIBM if hasattr(math, name)} | {"gamma": "tgamma"}
_FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(math, name): partial(_math, _name=own) for name, own in _MATH.items()},
    **{getattr(math, n): partial(_rounded, _name=n) for n in ("floor", "ceil", "trunc")},
    **{getattr(intrinsics, name): partial(_query, _name=name) for name in _QUERIES},
    **{
        np.dtype(code).type: partial(_cast, _to=np.dtype(np.dtype(code).name))
        for code in np.typecodes["All"]
        if np.dtype(code) in STORED
    },
    **{getattr(math, n): partial(_stand_in, _own=getattr(library, n)) for n in _STAND_INS},
    math.factorial: lambda t, n, /: t.inline(library.perm, n),
    math.dist: _dist,
    math.prod: _prod,
    math.log: _log,
    math.hypot: _hypot,
    math.ldexp: _ldexp,
    math.isnan: partial(_classified, _op="!="),
    math.isinf: partial(_classified, _op="=="),
    math.isfinite: partial(_classified, _op="<"),
    math.degrees: lambda t, x, /: t.binary("*", _float(t, x), t.constant(180 / math.pi)),
    math.radians: lambda t, x, /: t.binary("*", _float(t, x), t.constant(math.pi / 180)),
    as_int: lambda t, x, what: _int(t, as_integer(x, what.value)),
    int: _int,
    float: _float,
    bool: lambda t, x, /: t.is_true(x),
    abs: lambda t, x, /: t.unary("abs", as_number(x)),
    pow: lambda t, base, exp: t.binary("**", as_number(base), as_number(exp)),
    round: partial(_rounded, _name="rint"),
    len: _len,
    divmod: _divmod,
    min: partial(_extreme, _op="<"),
    max: partial(_extreme, _op=">"),
    print: _print,
    intrinsics.barrier: _barrier,
    intrinsics.local_array: partial(_array, _space="local"),
    intrinsics.private_array: partial(_array, _space="private"),
    intrinsics.atomic_add: partial(_update, _op="add"),
    intrinsics.atomic_min: partial(_update, _op="min"),
    intrinsics.atomic_max: partial(_update, _op="max"),
    intrinsics.atomic_cas: _swap,
    library.kernel_float: lambda t: Static(t.real.type),
    library.native: lambda t, name, *args: _math(t, *args, _name=name.value),
    library.quotient: _quotient,
    library.power_below: _power_below,
}
_HANDLERS = {id(function): handler for function, handler in _FUNCTIONS.items()}
