"""Finds a built-in by name, and translates those that do not work lane by lane."""

from __future__ import annotations

import re
from collections.abc import Callable

from devgraph.compiler import functions
from devgraph.compiler.output import Target
from devgraph.compiler.overloads import Call
from devgraph.compiler.types import INT, INTEGERS, NAMED, REALS, UINT, ULONG, VOID, Refusal, number
from devgraph.compiler.values import Value, apply, gather, lanewise

BARRIERS = ("barrier", "work_group_barrier", "wait_group_events")

_WIDTH = "(2|3|4|8|16)"
_ROUNDING = "(?:_(rte|rtz|rtp|rtn))?"
_CONVERT = re.compile(
    f"convert_(u?(?:char|short|int|long)|float|double){_WIDTH}?(_sat)?{_ROUNDING}"
)
_TRANSFER = re.compile(f"v(load|store)(?:{_WIDTH}|(a?)_half{_WIDTH}?{_ROUNDING})")
_ATOMIC = re.compile("atom(?:ic)?_(add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor)")
_GEOMETRIC = re.compile("dot|cross|(?:fast_)?(?:length|distance|normalize)")


def barrier_call(target: Target) -> str:
    return "dg_ctx.barrier()" if target is Target.CPU else "__syncthreads()"


def _query(target: Target, name: str, axis: str) -> str:
    return f"dg_ctx.{name}({axis})" if target is Target.CPU else f"dg_{name}({axis})"


def _work_item(call: Call) -> Value:
    name = call.name.removeprefix("get_")
    call.count(name != "work_dim")
    if name == "work_dim":
        # Every launch has three dimensions, on every backend.
        return Value("3U", UINT)
    axis = call.arg(0, UINT).code
    if name == "global_offset":
        return Value(f"((void){axis}, 0ULL)", ULONG)
    return Value(f"((dg_ulong){_query(call.prelude.target, name, axis)})", ULONG)


def _barrier(call: Call) -> Value:
    call.count(2 if call.name == "wait_group_events" else 1)
    code = barrier_call(call.prelude.target) if call.name in BARRIERS else "dg_fence()"
    if call.name != "wait_group_events" and not call.arg(0, UINT).known:
        code = f"((void)({call.args[0].code}), {code})"
    return Value(code, VOID)


def _group_copy(call: Call) -> Value:
    """Each work-item copies its share at once, and `wait_group_events` is a barrier."""
    strided = "strided" in call.name
    call.count(4 + strided)
    dest, source = call.pointee(0, written=True), call.pointee(1, written=False)
    if dest.plain != source.plain or {dest.space, source.space} != {"local", "global"}:
        raise call.mismatch()
    target = call.prelude.target
    x, y, z, width, height, depth = (
        _query(target, name, str(axis)) for name in ("local_id", "local_size") for axis in range(3)
    )
    stride = call.arg(3, ULONG).code if strided else "1"
    args = [
        *(call.args[0].code, call.args[1].code, call.arg(2, ULONG).code, stride),
        str(int(dest.space == "local")),
        f"{x} + {width} * ({y} + {height} * {z})",
        f"{width} * {height} * {depth}",
    ]
    return Value(f"(dg_group_copy({', '.join(args)}), {call.arg(3 + strided, INT).code})", INT)


def _prefetch(call: Call) -> Value:
    call.count(2)
    return Value(f"((void)({call.args[0].code}), (void)({call.args[1].code}))", VOID)


def _convert(call: Call) -> Value:
    match = _CONVERT.fullmatch(call.name)
    assert match is not None
    name, lanes, saturate, rounding = match.groups()
    call.count(1)
    to = number(name, int(lanes or 1))
    source = call.generic([0], (*INTEGERS, *REALS))
    if source.lanes != to.lanes or (saturate and to.is_real):
        raise call.mismatch()

    def lane(code: str) -> str:
        if to.is_real:
            return code if rounding in (None, "rte") else f"dg_round<{name}>({code}, dg_{rounding})"
        if source.is_real and rounding not in (None, "rtz"):
            step = {"rte": "rint", "rtp": "ceil", "rtn": "floor"}[rounding]
            code = f"DG_LIBM({step}{'f' * (source.name == 'float')})({code})"
        return f"dg_saturate<{to.element.cxx}>({code})" if saturate else code

    return lanewise(call.prelude, to, [call.arg(0, source)], lane)


def _reinterpret(call: Call) -> Value:
    call.count(1)
    to, source = NAMED[call.name.removeprefix("as_")], call.args[0].type
    if "half" in (to.name, source.name):
        raise Refusal(f"'{call.name}' is not supported: the portable language has no half values")
    if source.kind not in ("number", "pointer") or source.size != to.size:
        raise Refusal(f"'{call.name}' needs a value of {to.size} bytes, not '{source}'")
    return Value(f"dg_as<{to.cxx}, {source.cxx}>({call.args[0].code})", to)


def _transfer(call: Call) -> Value:
    """The `vload` and `vstore` families."""
    match = _TRANSFER.fullmatch(call.name)
    assert match is not None
    direction, width, aligned, half_width, rounding = match.groups()
    store, lanes = direction == "store", int(width or half_width or 1)
    call.count(2 + store)
    element = call.pointee(1 + store, written=store)
    if element.is_vector or element.name == "bool" or (element.name == "half") == bool(width):
        raise call.mismatch()
    stride = 4 if aligned and lanes == 3 else lanes
    args = [call.arg(store, ULONG), call.args[1 + store]]
    places = [f"a1[a0 * {stride} + {k}]" for k in range(lanes)]
    if not store:
        of = number(element.name if width else "float", lanes)
        parts = places if width else [f"dg_from_half({place}.bits)" for place in places]
        return apply(call.prelude, of, args, f"return {gather(of, parts)};")
    of = number(element.name if width else call.generic([0], REALS).name, lanes)
    parts = [f"a2.s[{k}]" for k in range(lanes)] if lanes > 1 else ["a2"]
    form = "{} = {};" if width else f"{{}}.bits = dg_to_half({{}}, dg_{rounding or 'rte'});"
    body = " ".join(map(form.format, places, parts))
    return apply(call.prelude, VOID, [*args, call.arg(0, of)], body)


def _atomic(call: Call) -> Value:
    op = call.name.partition("_")[2]
    call.count({"inc": 1, "dec": 1, "cmpxchg": 3}.get(op, 2))
    target = call.pointee(0, written=True)
    of = target.plain
    takes = (of.bits >= 32 and of.is_integer) or (op, of.name) == ("xchg", "float")
    if not takes or of.is_vector or target.space not in ("global", "local"):
        raise call.mismatch()
    operands = [call.arg(k, of).code for k in range(1, len(call.args))] or ["1"]
    op = {"inc": "add", "dec": "sub"}.get(op, op)
    args = ", ".join([f"({of.cxx}*)({call.args[0].code})", *operands])
    return Value(f"dg_atomic_{op}<{of.cxx}, {str(target.space == 'local').lower()}>({args})", of)


def _geometric(call: Call) -> Value:
    name = call.name.removeprefix("fast_")
    call.count(1 if name in ("length", "normalize") else 2)
    of = call.generic(range(len(call.args)), REALS if name == call.name else ("float",))
    if of.lanes not in ((3, 4) if name == "cross" else (1, 2, 3, 4)):
        raise call.mismatch()
    args = [call.arg(k, of).code for k in range(len(call.args))]
    if of.is_scalar:
        args = [f"dg_vector<{of.cxx}, 1>{{{{{arg}}}}}" for arg in args]
    code = f"dg_{name}({', '.join(args)})"
    if name in ("cross", "normalize"):
        return Value(f"{code}.s[0]" if of.is_scalar else code, of)
    return Value(code, of.element)


def _any_or_all(call: Call) -> Value:
    call.count(1)
    of = call.generic([0], INTEGERS[::2])
    lanes = [f"a0.s[{k}]" for k in range(of.lanes)] if of.is_vector else ["a0"]
    joined = (" | " if call.name == "any" else " & ").join(lanes)
    return apply(call.prelude, INT, [call.arg(0, of)], f"return ({joined}) < 0;")


def _shuffle(call: Call) -> Value:
    count = 1 if call.name == "shuffle" else 2
    call.count(count + 1)
    source = call.generic(range(count), (*INTEGERS, *REALS))
    mask = call.args[count].type
    if {source.lanes, mask.lanes} & {1, 3} or mask.name != source.unsigned.name:
        raise call.mismatch()
    of, size = number(source.name, mask.lanes), source.lanes
    lanes = [
        f"(a{count}.s[{k}] & {size} ? a{count - 1} : a0).s[a{count}.s[{k}] & {size - 1}]"
        for k in range(of.lanes)
    ]
    args = [*(call.arg(k, source) for k in range(count)), call.args[count]]
    return apply(call.prelude, of, args, f"return {gather(of, lanes)};")


_QUERIES = "work_dim global_id local_id group_id global_size local_size num_groups global_offset"
_BY_NAME: dict[str, Callable[[Call], Value]] = {
    **functions.LANEWISE,
    **{f"get_{name}": _work_item for name in _QUERIES.split()},
    **dict.fromkeys((*BARRIERS, "mem_fence", "read_mem_fence", "write_mem_fence"), _barrier),
    **dict.fromkeys(("async_work_group_copy", "async_work_group_strided_copy"), _group_copy),
    **dict.fromkeys(("any", "all"), _any_or_all),
    **dict.fromkeys(("shuffle", "shuffle2"), _shuffle),
    **{f"as_{name}": _reinterpret for name in NAMED if name != "bool"},
    "select": functions.select,
    "nan": functions.nan,
    "prefetch": _prefetch,
}
_BY_PATTERN = {_CONVERT: _convert, _TRANSFER: _transfer, _ATOMIC: _atomic, _GEOMETRIC: _geometric}


def find(name: str) -> Callable[[Call], Value] | None:
    matches = (handler for pattern, handler in _BY_PATTERN.items() if pattern.fullmatch(name))
    return _BY_NAME.get(name) or next(matches, None)
