"""The built-in functions of CUDA that are built-ins or operators of the IR."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import BOTH_FENCES, LIBM
from devgraph.compiler.ir.types import (
    DOUBLE,
    FLOAT,
    HALF,
    INT,
    LONG,
    UINT,
    ULONG,
    VOID,
    Refusal,
    Type,
    common,
    promoted,
)
from devgraph.compiler.locations import Location
from devgraph.compiler.read import builtins
from devgraph.compiler.read.components import element
from devgraph.compiler.read.cuda import library
from devgraph.compiler.read.cuda.library import BOOL, THREAD_BLOCK
from devgraph.compiler.read.operators import assign, binary, conditional
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.values import after, constant, convert, known_number, load

QUERIES = {
    "threadIdx": "get_local_id", "blockIdx": "get_group_id", "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}  # fmt: skip

_BOTH_FENCES = constant(UINT, BOTH_FENCES)
_ALL_LANES = 2**32 - 1


def query(variable: str, axis: int, at: Location) -> ir.Expression:
    """Returns such as `threadIdx.x`."""
    return convert(ir.Builtin(ULONG, QUERIES[variable], (constant(UINT, axis),), at), UINT)


def is_built_in(name: str) -> bool:
    return name in FUNCTIONS or library.has(name)


def shift(op: str, value: ir.Expression, count: ir.Expression, at: Location) -> ir.Expression:
    """On a GPU a count of the width or more shifts all bits out, whereas the IR's count wraps.

    The result may evaluate `count` twice.
    """
    shifted = binary(op, value, count, at)
    of, count = shifted.type, convert(count, UINT)
    last = constant(UINT, of.bits - 1)
    fits = binary("<=", count, last, at)
    if known_number(fits):
        return shifted
    if op == ">>" and not of.is_unsigned:
        return binary(op, value, conditional(fits, count, last), at)
    return binary("&", shifted, conditional(fits, constant(of, -1), constant(of, 0)), at)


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
        mixed = name == "fma" and len(set(generic)) > 1
        if mixed or (name == "ldexp" and single) or HALF in generic:
            raise call.mismatch()
        of = FLOAT if single else DOUBLE
    params = tuple(of if letter == "g" else INT for letter in form[1:])
    return _fixed(name, BOOL if form[0] == "t" else of, params, call)


def _extreme(call: Arguments) -> ir.Expression:
    _numbers(call, 2)
    if HALF in call.types:
        raise call.mismatch()
    of = common(*call.types)
    return _fixed("f" * of.is_real + call.name, of, (of, of), call)


def _abs(call: Arguments) -> ir.Expression:
    _numbers(call, 1)
    of = promoted(call.types[0])
    if of.is_unsigned or of is HALF:
        raise call.mismatch()
    return _fixed("f" * of.is_real + "abs", of, (of,), call)


def _cast(source: Type, to: Type, call: Arguments) -> ir.Expression:
    _numbers(call, 1)
    return convert(convert(call.args[0], source), to)


def _of_halves(op: str, call: Arguments) -> ir.Expression:
    if call.types != [HALF, HALF]:
        raise call.mismatch()
    return convert(binary(op, call.args[0], call.args[1], call.at), HALF if op in "+-*/" else BOOL)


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
    if of.bits < 32 or (of.is_real and op not in ("add", "xchg")):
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


def _store(call: Arguments) -> ir.Expression:
    call.count(2)
    return convert(assign("", element(call.args[0], call.at), call.args[1], call.at), VOID, True)


def _in_warp(name: str, call: Arguments) -> ir.Expression:
    """A warp function whose mask names all lanes is one of a sub-group of 32."""
    count = {"barrier": len(call.args[:1]), "any": 2, "all": 2}.get(name, 3)
    widths = [known_number(width) for width in call.args[count:]]
    _numbers(call, count + (widths == [32] and count == 3))
    args = list(call.args[1:count])
    if count and known_number(convert(call.args[0], UINT)) != _ALL_LANES:
        raise Refusal("a warp function that leaves lanes out")
    if name == "barrier":
        return _opencl("sub_group_barrier", call.at, _BOTH_FENCES)
    args[0] = convert(args[0], INT if count == 2 else promoted(args[0].type))
    args[1:] = [binary("&", convert(by, UINT), constant(UINT, 31), call.at) for by in args[1:]]
    return _opencl(f"sub_group_{name}", call.at, *args)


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
_FAST = ("exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "pow")
_FIXED = {
    **{f"{start}fdividef": ("native_divide", FLOAT, (FLOAT, FLOAT)) for start in ("", "__")},
    **{
        start + name: (name, of, (of, of))
        for name in ("min", "max") for start, of in (("u", UINT), ("ll", LONG), ("ull", ULONG))
    },
    **{
        f"__float2{of}_r{mode}": (f"convert_{of}_sat_rt{opencl}", of, (FLOAT,))
        for of in (INT, UINT) for mode, opencl in ("ne", "zz", "up", "dn")
    },
    "labs": ("abs", LONG, (LONG,)), "llabs": ("abs", LONG, (LONG,)),
    "__mul64hi": ("mul_hi", LONG, (LONG, LONG)), "__umul64hi": ("mul_hi", ULONG, (ULONG, ULONG)),
    "__popc": ("popcount", INT, (UINT,)), "__popcll": ("popcount", INT, (ULONG,)),
    "__clz": ("clz", INT, (INT,)), "__clzll": ("clz", INT, (LONG,)),
    "__umulhi": ("mul_hi", UINT, (UINT, UINT)), "__mulhi": ("mul_hi", INT, (INT, INT)),
    "__float_as_int": ("as_int", INT, (FLOAT,)), "__int_as_float": ("as_float", FLOAT, (INT,)),
    "__float_as_uint": ("as_uint", UINT, (FLOAT,)), "__uint_as_float": ("as_float", FLOAT, (UINT,)),
    "__double_as_longlong": ("as_long", LONG, (DOUBLE,)),
    "__longlong_as_double": ("as_double", DOUBLE, (LONG,)),
}  # fmt: skip
_CASTS = {
    "__int2float_rn": (INT, FLOAT), "__uint2float_rn": (UINT, FLOAT), "__half2float": (HALF, FLOAT),
    "__float2half": (FLOAT, HALF), "__float2half_rn": (FLOAT, HALF),
}  # fmt: skip
_OF_HALVES = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "lt": "<", "le": "<=", "gt": ">",
    "ge": ">=",
}  # fmt: skip
_ATOMICS = {"Add": "add", "Sub": "sub", "Exch": "xchg", "Min": "min", "Max": "max", "And": "and",
            "Or": "or", "Xor": "xor", "CAS": "cmpxchg"}  # fmt: skip
_IN_WARP = {
    **{f"__shfl{how}_sync": f"shuffle{how}" for how in ("", "_up", "_down", "_xor")},
    "__any_sync": "any", "__all_sync": "all", "__syncwarp": "barrier",
}  # fmt: skip

FUNCTIONS: dict[str, Callable[[Arguments], ir.Expression]] = {
    **{name: partial(_real, name, form, None) for name, form in _REALS.items()},
    **{f"{name}f": partial(_real, name, form, FLOAT) for name, form in _REALS.items()},
    **{f"__{name}f": partial(_real, name, LIBM[name], FLOAT) for name in _FAST},
    **{n: partial(_real, n, "tg", None) for n in ("isnan", "isinf", "isfinite", "signbit")},
    "nearbyint": partial(_real, "rint", "gg", None),
    "nearbyintf": partial(_real, "rint", "gg", FLOAT),
    **{name: partial(_fixed, *row) for name, row in _FIXED.items()},
    **{name: partial(_cast, *types) for name, types in _CASTS.items()},
    **{f"__h{name}": partial(_of_halves, op) for name, op in _OF_HALVES.items()},
    **{f"atomic{name}": partial(_atomic, op) for name, op in _ATOMICS.items()},
    **{f"atomic{name}_block": partial(_atomic, op) for name, op in _ATOMICS.items()},
    **{name: partial(_in_warp, opencl) for name, opencl in _IN_WARP.items()},
    **dict.fromkeys(("__ldg", "__ldca", "__ldcg", "__ldcs", "__ldlu"), _load),
    **dict.fromkeys(("__stwb", "__stcg", "__stcs", "__stwt"), _store),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("__mul24", "__umul24"), _product24),
    **dict.fromkeys(("__syncthreads", "sync"), partial(_synchronize, "barrier")),
    **dict.fromkeys(("__threadfence", "__threadfence_block"), partial(_synchronize, "mem_fence")),
    "abs": _abs,
    "this_thread_block": _this_block,
    "assert": lambda call: _opencl("assert", call.at, *call.args),
    "printf": lambda call: _opencl("printf", call.at, *call.args),
}
