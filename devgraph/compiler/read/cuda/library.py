"""CUDA's built-in types, constants and functions.

Those that OpenCL C has too become its built-ins. The others are defined here in CUDA C++.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from functools import partial

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import LIBM, REAL_ATOMICS
from devgraph.compiler.ir.types import (
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    UINT,
    ULONG,
    VOID,
    Refusal,
    Type,
    common,
    number,
    pointer,
    promoted,
)
from devgraph.compiler.locations import Location
from devgraph.compiler.read import builtins
from devgraph.compiler.read.components import element
from devgraph.compiler.read.cuda.catalog import Entry, entry_of
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.scanner.declarations import outermost_declarations
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import tokenize
from devgraph.compiler.read.values import after, constant, convert, load

BOOL = number("bool")
NULL = ir.Constant(pointer(VOID), (0,))
# CUDA's vectors are structs, so one of the IR's is free to stand for a `thread_block`.
THREAD_BLOCK = number("uchar", 2)
QUERIES = {
    "threadIdx": "get_local_id", "blockIdx": "get_group_id", "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}  # fmt: skip

_BOTH_FENCES = constant(UINT, 3)
_MEANINGS: dict[str, Type | ir.Expression] = {
    "size_t": ULONG, "ptrdiff_t": LONG, "uintptr_t": ULONG, "intptr_t": LONG,
    **{
        f"{sign}int{number(name).bits}_t": number(sign + name)
        for sign in ("", "u") for name in ("char", "short", "int", "long")
    },
    "uint": UINT, "ushort": number("ushort"), "ulong": ULONG, "thread_block": THREAD_BLOCK,
    "NULL": NULL, "INFINITY": constant(FLOAT, math.inf), "NAN": constant(FLOAT, math.nan),
    "M_PI": constant(DOUBLE, math.pi), "FLT_MAX": constant(FLOAT, 2.0**128 - 2.0**104),
    "FLT_MIN": constant(FLOAT, 2.0**-126), "FLT_EPSILON": constant(FLOAT, 2.0**-23),
    "DBL_MAX": constant(DOUBLE, sys.float_info.max), "DBL_MIN": constant(DOUBLE, 2.0**-1022),
    "DBL_EPSILON": constant(DOUBLE, 2.0**-52), "INT_MAX": constant(INT, 2**31 - 1),
    "INT_MIN": constant(INT, -(2**31)), "UINT_MAX": constant(UINT, 2**32 - 1),
}  # fmt: skip

_VECTOR = re.compile(r"(make_)?((u?)(char|short|int|long|longlong)|float|double)([1-4])")
_COUNTER = "unsigned {}(unsigned *at, unsigned top) {{ unsigned old = 0, seen; " + (
    "while ((seen = atomicCAS(at, old, {})) != old) old = seen; return old; }}"
)
_DEFINITIONS = {
    "atomicInc": _COUNTER.format("atomicInc", "old >= top ? 0 : old + 1"),
    "atomicDec": _COUNTER.format("atomicDec", "old == 0 || old > top ? top : old - 1"),
    "__syncthreads_count": """int __syncthreads_count(int vote) {
        __shared__ int count;
        if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) count = 0;
        __syncthreads(); if (vote) atomicAdd(&count, 1);
        __syncthreads(); int all = count;
        __syncthreads(); return all; }""",
    "__syncthreads_or": """int __syncthreads_or(int vote) {
        int count = __syncthreads_count(vote); return count != 0; }""",
    "__syncthreads_and": """int __syncthreads_and(int vote) {
        int count = __syncthreads_count(!vote); return count == 0; }""",
    "sincosf": "void sincosf(float x, float *s, float *c) { *s = sinf(x), *c = cosf(x); }",
    "__sincosf": "void __sincosf(float x, float *s, float *c) { *s = __sinf(x), *c = __cosf(x); }",
    "sincos": "template <class T> void sincos(T x, T *s, T *c) { *s = sin(x), *c = cos(x); }",
    "__saturatef": "float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }",
    "__ffs": "int __ffs(unsigned x) { return 32 - __clz(x & -x); }",
    "__ffsll": "int __ffsll(unsigned long x) { return 64 - __clzll(x & -x); }",
}  # fmt: skip


def meaning(name: str) -> Type | ir.Expression | None:
    return _MEANINGS.get(name)


def entries(name: str, at: Location) -> list[Entry]:
    """Returns the definition of a built-in that has one here, as if it were written at `at`."""
    text = _DEFINITIONS.get(name, "")
    if match := _VECTOR.fullmatch(name):
        make, base, unsigned, integer, count = match.groups()
        lane = (
            f"{'un' * len(unsigned)}signed {integer.removesuffix('long') or 'long'}"
            if integer
            else base
        )
        vector, axes = base + count, "xyzw"[: int(count)]
        align = f"{int(count) if int(count) != 3 else 1} * sizeof({lane})"
        text = (
            f"struct alignas({align} < 16 ? {align} : 16) {vector} {{ {lane} {', '.join(axes)}; }};"
        )
        if make:
            params = ", ".join(f"{lane} {axis}" for axis in axes)
            text = f"{vector} {name}({params}) {{ {vector} v = {{{', '.join(axes)}}}; return v; }}"
    scanner = Scanner(tokenize(" ".join(text.split()), *at), CUDA_CXX)
    return [entry_of(scanner, found, None, 0) for found in outermost_declarations(scanner)]


def query(variable: str, axis: int, at: Location) -> ir.Expression:
    """Returns such as `threadIdx.x`."""
    return convert(ir.Builtin(ULONG, QUERIES[variable], (constant(UINT, axis),), at), UINT)


def _opencl(name: str, at: Location, *args: ir.Expression) -> ir.Expression:
    found = builtins.find(name)
    if found is None:
        raise Refusal(f"the IR has no '{name}'")
    return found(Arguments(name, args, at))


def _numbers(call: Arguments, count: int) -> None:
    call.count(count)
    if not all(of.is_scalar for of in call.types):
        raise call.mismatch()


def _fixed(name: str, result: Type, params: tuple[Type, ...], call: Arguments) -> ir.Expression:
    _numbers(call, len(params))
    args = list(map(convert, call.args, params))
    if name in ("fmin", "fmax"):
        # Of 0 and -0, `cpu` gives the second in CUDA C++, and the first in OpenCL C.
        args.reverse()
    return convert(_opencl(name, call.at, *args), result)


def _real(name: str, form: str, of: Type | None, call: Arguments) -> ir.Expression:
    """With no `of`, arguments that are all float give a float, and any others a double."""
    generic = [type for type, letter in zip(call.types, form[1:], strict=False) if letter == "g"]
    if of is None:
        single = set(generic) == {FLOAT} or (name, generic) == ("pow", [FLOAT, INT])
        if (name == "ldexp" and single) or (name == "fma" and len(set(generic)) > 1):
            raise call.mismatch()
        of = FLOAT if single else DOUBLE
    params = tuple(of if letter == "g" else INT for letter in form[1:])
    return _fixed(name, BOOL if form[0] == "t" else of, params, call)


def _extreme(call: Arguments) -> ir.Expression:
    _numbers(call, 2)
    of = common(*call.types)
    return _fixed("f" * of.is_real + call.name, of, (of, of), call)


def _abs(call: Arguments) -> ir.Expression:
    _numbers(call, 1)
    of = promoted(call.types[0])
    if of.is_unsigned:
        raise call.mismatch()
    return _fixed("f" * of.is_real + "abs", of, (of,), call)


def _product24(call: Arguments) -> ir.Expression:
    """OpenCL's `mul24` leaves open what the high bits do."""
    _numbers(call, 2)
    of, eight = UINT if call.name == "__umul24" else INT, constant(INT, 8)
    shifted = (convert(ir.Binary(UINT, "<<", convert(arg, UINT), eight), of) for arg in call.args)
    left, right = (convert(ir.Binary(of, ">>", arg, eight), UINT) for arg in shifted)
    return convert(ir.Binary(UINT, "*", left, right), of)


def _atomic(op: str, call: Arguments) -> ir.Expression:
    call.count(3 if op == "cmpxchg" else 2)
    of = call.pointee(0, written=True).plain
    if of.bits < 32 or (of.is_real and op not in REAL_ATOMICS & {"add", "xchg"}):
        raise call.mismatch()
    args = (call.args[0], *(convert(arg, of) for arg in call.args[1:]))
    return ir.Builtin(of, f"{'atom' if of.bits == 64 else 'atomic'}_{op}", args, call.at)


def _synchronize(name: str, call: Arguments) -> ir.Expression:
    if call.types != [THREAD_BLOCK] * (call.name == "sync"):
        raise call.mismatch()
    effects = [arg for arg in call.args if not isinstance(arg, (ir.Constant, ir.Load))]
    return after(effects, _opencl(name, call.at, _BOTH_FENCES))


def _load(call: Arguments) -> ir.Expression:
    call.count(1)
    return load(element(call.args[0], call.at))


def _this_block(call: Arguments) -> ir.Expression:
    call.count(0)
    return constant(THREAD_BLOCK, 0, 0)


def block_member(name: str, at: Location) -> ir.Expression:
    """Returns the call of a member function of a `thread_block`."""
    if name == "sync":
        return _opencl("barrier", at, _BOTH_FENCES)
    if name not in ("thread_rank", "size", "num_threads"):
        raise Refusal(f"unknown member '{name}' of a thread_block")
    total = query("threadIdx" if name == "thread_rank" else "blockDim", 2, at)
    for axis in (1, 0):
        total = ir.Binary(UINT, "*", total, query("blockDim", axis, at))
        if name == "thread_rank":
            total = ir.Binary(UINT, "+", total, query("threadIdx", axis, at))
    return total


_REALS = {**LIBM, "fmin": "ggg", "fmax": "ggg", "rsqrt": "gg"}
_FAST = {"exp": "gg", "log": "gg", "sin": "gg", "cos": "gg", "pow": "ggg"}
_FIXED = {
    "__fdividef": ("native_divide", FLOAT, (FLOAT, FLOAT)),
    "__popc": ("popcount", INT, (UINT,)), "__popcll": ("popcount", INT, (ULONG,)),
    "__clz": ("clz", INT, (INT,)), "__clzll": ("clz", INT, (LONG,)),
    "__umulhi": ("mul_hi", UINT, (UINT, UINT)), "__mulhi": ("mul_hi", INT, (INT, INT)),
    "__float_as_int": ("as_int", INT, (FLOAT,)), "__int_as_float": ("as_float", FLOAT, (INT,)),
    "__float_as_uint": ("as_uint", UINT, (FLOAT,)), "__uint_as_float": ("as_float", FLOAT, (UINT,)),
    "__double_as_longlong": ("as_long", LONG, (DOUBLE,)),
    "__longlong_as_double": ("as_double", DOUBLE, (LONG,)),
}  # fmt: skip
_ATOMICS = {"Add": "add", "Sub": "sub", "Exch": "xchg", "Min": "min", "Max": "max", "And": "and",
            "Or": "or", "Xor": "xor", "CAS": "cmpxchg"}  # fmt: skip

FUNCTIONS: dict[str, Callable[[Arguments], ir.Expression]] = {
    **{name: partial(_real, name, form, None) for name, form in _REALS.items()},
    **{f"{name}f": partial(_real, name, form, FLOAT) for name, form in _REALS.items()},
    **{f"__{name}f": partial(_real, name, form, FLOAT) for name, form in _FAST.items()},
    **{n: partial(_real, n, "tg", None) for n in ("isnan", "isinf", "isfinite", "signbit")},
    "nearbyint": partial(_real, "rint", "gg", None),
    "nearbyintf": partial(_real, "rint", "gg", FLOAT),
    **{name: partial(_fixed, *row) for name, row in _FIXED.items()},
    **{f"atomic{name}": partial(_atomic, op) for name, op in _ATOMICS.items()},
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("__mul24", "__umul24"), _product24),
    **dict.fromkeys(("__syncthreads", "sync"), partial(_synchronize, "barrier")),
    **dict.fromkeys(("__threadfence", "__threadfence_block"), partial(_synchronize, "mem_fence")),
    "abs": _abs,
    "__ldg": _load,
    "this_thread_block": _this_block,
    "assert": lambda call: _opencl("assert", call.at, *call.args),
    "printf": lambda call: _opencl("printf", call.at, *call.args),
}
