"""Writes calls of built-ins, most of which become calls of the functions in `library/`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import (
    ATOMIC,
    BARRIERS,
    CONVERT,
    FENCES,
    GEOMETRIC,
    GROUP_COPIES,
    LIBM,
    QUERIES,
    RELATIONS,
    STAGED,
    SUB_GROUP,
    TRANSFER,
)
from devgraph.compiler.ir.types import Type, number
from devgraph.compiler.write.code import PREFIX, Code
from devgraph.compiler.write.cxx import halves
from devgraph.compiler.write.cxx.printing import printf
from devgraph.compiler.write.cxx.spelling import Spelling, call, lanes_of
from devgraph.compiler.write.cxx.sub_groups import sub_group
from devgraph.compiler.write.cxx.target import Target

_INFIX = {**RELATIONS, "divide": "/"}
_TRUTHS = {*RELATIONS, "isfinite", "isinf", "isnan", "isnormal", "signbit"}
_TRUTHS |= {"islessgreater", "isordered", "isunordered"}
# The library has these for half. The others are computed in float.
_OF_HALF = frozenset(
    ("fma", "nextafter", "isnormal", "signbit", "fabs", "copysign", "bitselect", "fract", "modf",
     "sincos")
)  # fmt: skip


def builtin(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    # The library's templates need exact types, but a comparison in C++ is a bool and not an int.
    exact = [
        cxx.cast(arg.type, code)
        if arg.type.is_integer
        and arg.type.is_scalar
        and not isinstance(arg, (ir.Constant, ir.Load))
        else code
        for arg, code in zip(node.args, args, strict=True)
    ]
    name = "as" if node.name.startswith("as_") else node.name
    matches = (writer for pattern, writer in _BY_PATTERN.items() if pattern.fullmatch(name))
    return (_BY_NAME.get(name) or next(matches, _math))(cxx, node, *exact)


def _types(node: ir.Builtin) -> list[Type]:
    return [arg.type for arg in node.args]


def _in_float(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    """Writes a built-in whose first argument is half as the same one on float."""
    operands, codes = halves.widened(cxx, node.args, args)
    wide = builtin(cxx, replace(node, type=halves.wide(node.type), args=operands), *codes)
    return halves.narrow(cxx, node.type, wide)


def _math(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    """The built-ins that work lane by lane. The fast forms may be as exact as the plain ones."""
    name = node.name.removeprefix("native_").removeprefix("half_")
    half = node.args[0].type.name == "half"
    if half and name not in _OF_HALF:
        return _in_float(cxx, node, *args)
    # In a vector, true is -1.
    sign = "-" * (name in _TRUTHS and node.type.is_vector)

    def lane(*parts: str) -> str:
        if name in _INFIX:
            return f"{sign}({f' {_INFIX[name]} '.join(parts)})"
        if name == "recip":
            return f"1.0f / {parts[0]}"
        own = half or name not in LIBM
        function = cxx.prelude.use("half_" * half + name) if own else _libm(name, node.type)
        return f"{sign}{function}({', '.join(parts)})"

    return cxx.lanewise(node.type, _types(node), args, lane)


def _libm(name: str, of: Type) -> str:
    return f"DG_LIBM({name}{'f' * (of.name == 'float')})"


def _select(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    of, name = node.type, cxx.prelude.use("select")
    truth = f"{cxx.type(of.signed.element)}({{}}) < 0" if of.is_vector else "{} != 0"
    return cxx.lanewise(
        of, _types(node), args, lambda no, yes, test: f"{name}({no}, {yes}, {truth.format(test)})"
    )


def _nan(cxx: Spelling, node: ir.Builtin, code: Code) -> Code:
    nan = "0x7e00" if node.type.name == "half" else "DG_NAN"
    return cxx.lanewise(node.type, _types(node), [code], lambda a: f"((void){a}, {nan})")


def _ask(cxx: Spelling, name: str, axis: str) -> str:
    function = f"dg_ctx.{name}" if cxx.target is Target.CPU else cxx.prelude.use(name)
    return f"{function}({axis})"


def _query(cxx: Spelling, node: ir.Builtin, axis: Code) -> Code:
    if node.name == "get_global_offset":
        return Code(f"({_unused(axis)}, 0ULL)")
    return Code(f"(dg_ulong){_ask(cxx, node.name.removeprefix('get_'), axis.text)}", PREFIX)


def _unused(code: Code) -> str:
    return f"(void){code.within(PREFIX)}"


def _barrier(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    text = "dg_ctx.barrier()" if cxx.target is Target.CPU else "__syncthreads()"
    if node.name in FENCES:
        text = cxx.prelude.use("fence") + "()"
    if node.name == "wait_group_events" or isinstance(node.args[0], ir.Constant):
        return Code(text)
    return Code(f"({_unused(args[0])}, {text})")


def _prefetch(cxx: Spelling, node: ir.Builtin, first: Code, count: Code) -> Code:
    """Fetches one cache line. Outside a loop, that would stop work-items from being vectorised."""
    fetches = cxx.target is Target.CPU and cxx.loop_depth
    text = call(cxx.prelude.use("prefetch"), [first]).text if fetches else _unused(first)
    return Code(f"({_unused(count)}, {text})")


def _group_copy(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    """Each work-item copies its share at once, and `wait_group_events` is a barrier."""
    dest, source, count, *stride, event = (arg.text for arg in args)
    x, y, z, width, height, depth = (
        _ask(cxx, name, str(axis)) for name in ("local_id", "local_size") for axis in range(3)
    )
    gathers = node.args[0].type.target.space == "local"
    item, items = f"{x} + {width} * ({y} + {height} * {z})", f"{width} * {height} * {depth}"
    passed = ", ".join([dest, source, count, *(stride or ["1"]), str(int(gathers)), item, items])
    return Code(f"({cxx.prelude.use('group_copy')}({passed}), {event})")


def _convert(cxx: Spelling, node: ir.Builtin, value: Code) -> Code:
    match = CONVERT.fullmatch(node.name)
    assert match is not None
    to, (source,), rounding = node.type, _types(node), match["rounding"]
    value, source = halves.widen(cxx, source, value), halves.wide(source)
    if to.name == "half":
        return halves.narrow(cxx, to, value, rounding)

    def lane(code: str) -> str:
        if to.is_real and rounding not in (None, "rte"):
            return f"{cxx.prelude.use('round')}<{to.name}>({code}, dg_{rounding})"
        if source.is_real and to.is_integer and rounding not in (None, "rtz"):
            step = {"rte": "rint", "rtp": "ceil", "rtn": "floor"}[rounding]
            code = f"{_libm(step, source)}({code})"
        if match["saturate"]:
            return f"{cxx.prelude.use('saturate')}<{cxx.type(to.element)}>({code})"
        return code

    return cxx.lanewise(to, [source], [value], lane)


def _reinterpret(cxx: Spelling, node: ir.Builtin, value: Code) -> Code:
    (source,) = _types(node)
    return call(f"{cxx.prelude.use('as')}<{cxx.type(node.type)}, {cxx.type(source)}>", [value])


def _transfer(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    """The `vload` and `vstore` families."""
    match = TRANSFER.fullmatch(node.name)
    assert match is not None
    store, half = match["direction"] == "store", not match["width"]
    of = node.args[0].type if store else node.type
    stride = 4 if match["aligned"] and of.lanes == 3 else of.lanes
    places = [f"a{1 + store}[a{0 + store} * {stride} + {k}]" for k in range(of.lanes)]
    stored, types = number("half", of.lanes) if half else of, _types(node)
    if store:
        value = halves.narrow(cxx, stored, args[0], match["rounding"]) if half else args[0]
        body = " ".join(map("{} = {};".format, places, lanes_of("a0", of)))
        return cxx.apply(node.type, [stored, *types[1:]], [value, *args[1:]], body)
    loaded = cxx.apply(stored, types, args, f"return {cxx.gather(stored, places)};")
    return halves.widen(cxx, stored, loaded) if half else loaded


def _atomic(cxx: Spelling, node: ir.Builtin, pointer: Code, *operands: Code) -> Code:
    op, of = node.name.partition("_")[2], cxx.type(node.type)
    kind = "real_" * (node.type.is_real and op != "xchg")
    name = cxx.prelude.use(f"atomic_{kind}" + {"inc": "add", "dec": "sub"}.get(op, op))
    local = str(node.args[0].type.target.space == "local").lower()
    pointer = Code(f"({of}*){pointer.within(PREFIX)}", PREFIX)
    return call(f"{name}<{of}, {local}>", (pointer, *(operands or [Code("1")])))


def _geometric(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    name, of = node.name.removeprefix("fast_"), node.args[0].type
    if of.name == "half":
        return _in_float(cxx, node, *args)
    if of.is_vector:
        return call(cxx.prelude.use(name), args)
    vector = f"{cxx.prelude.use('vector')}<{of.name}, 1>"
    code = call(cxx.prelude.use(name), [Code(f"{vector}{{{{{arg.text}}}}}") for arg in args])
    return Code(f"{code.text}.s[0]") if name == "normalize" else code


def _any_or_all(cxx: Spelling, node: ir.Builtin, value: Code) -> Code:
    (of,) = _types(node)
    joined = (" | " if node.name == "any" else " & ").join(lanes_of("a0", of))
    return cxx.apply(node.type, [of], [value], f"return ({joined}) < 0;")


def _shuffle(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    count, size = len(args) - 1, node.args[0].type.lanes
    lanes = [
        f"({mask} & {size} ? a{count - 1} : a0).s[{mask} & {size - 1}]"
        for mask in lanes_of(f"a{count}", node.type)
    ]
    return cxx.apply(node.type, _types(node), args, f"return {cxx.gather(node.type, lanes)};")


_BY_NAME: dict[str, Callable[..., Code]] = {
    **dict.fromkeys(QUERIES, _query),
    **dict.fromkeys(BARRIERS | FENCES, _barrier),
    **dict.fromkeys(GROUP_COPIES, _group_copy),
    **dict.fromkeys(SUB_GROUP, sub_group),
    **dict.fromkeys(("any", "all"), _any_or_all),
    **dict.fromkeys(("shuffle", "shuffle2"), _shuffle),
    "as": _reinterpret,
    "select": _select,
    "nan": _nan,
    "printf": printf,
    "assert": lambda cxx, node, condition: Code("(void)0", PREFIX),
    "prefetch": _prefetch,
    # Every launch has three dimensions, on every backend.
    "get_work_dim": lambda cxx, node: Code("3U"),
}
_BY_PATTERN: dict[re.Pattern[str], Callable[..., Code]] = {
    CONVERT: _convert,
    TRANSFER: _transfer,
    ATOMIC: _atomic,
    GEOMETRIC: _geometric,
    re.compile(f"{STAGED}.+"): sub_group,
}
