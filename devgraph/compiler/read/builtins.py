"""Finds a built-in by name, and checks the calls of those that do not work lane by lane."""

from __future__ import annotations

from collections.abc import Callable

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import (
    ATOMIC,
    BARRIERS,
    CONVERT,
    FENCES,
    GEOMETRIC,
    GROUP_COPIES,
    QUERIES,
    REAL_ATOMICS,
    TRANSFER,
)
from devgraph.compiler.ir.types import (
    INT,
    INTEGERS,
    NAMED,
    REALS,
    UINT,
    ULONG,
    VOID,
    Refusal,
    number,
)
from devgraph.compiler.read import lanewise, sub_groups
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.printing import printf
from devgraph.compiler.read.values import condition

_WORD_REALS = ("float", "double")


def _query(call: Arguments) -> ir.Builtin:
    if call.name == "get_work_dim":
        call.count(0)
        return call.typed(UINT)
    call.count(1)
    return call.typed(ULONG, UINT)


def _barrier(call: Arguments) -> ir.Builtin:
    params = (None, None) if call.name == "wait_group_events" else (UINT,)
    call.count(len(params))
    return call.typed(VOID, *params)


def _group_copy(call: Arguments) -> ir.Builtin:
    counts = (ULONG, ULONG) if "strided" in call.name else (ULONG,)
    call.count(3 + len(counts))
    dest, source = call.pointee(0, written=True), call.pointee(1, written=False)
    if dest.plain != source.plain or {dest.space, source.space} != {"local", "global"}:
        raise call.mismatch()
    return call.typed(INT, None, None, *counts, INT)


def _prefetch(call: Arguments) -> ir.Builtin:
    call.count(2)
    return call.typed(VOID, None, None)


def _assert(call: Arguments) -> ir.Builtin:
    call.count(1)
    return call.typed(VOID, condition(call.args[0]).type)


def _convert(call: Arguments) -> ir.Builtin:
    match = CONVERT.fullmatch(call.name)
    assert match is not None
    call.count(1)
    to = number(match["element"], int(match["width"] or 1))
    source = call.generic([0], (*INTEGERS, *REALS))
    if source.lanes != to.lanes or (match["saturate"] and to.is_real):
        raise call.mismatch()
    return call.typed(to, source)


def _reinterpret(call: Arguments) -> ir.Builtin:
    call.count(1)
    to, (source,) = NAMED[call.name.removeprefix("as_")], call.types
    if source.kind not in ("number", "pointer") or source.size != to.size:
        raise Refusal(f"'{call.name}' needs a value of {to.size} bytes, not '{source}'")
    return call.typed(to, source)


def _transfer(call: Arguments) -> ir.Builtin:
    """The `vload` and `vstore` families."""
    match = TRANSFER.fullmatch(call.name)
    assert match is not None
    store, half = match["direction"] == "store", not match["width"]
    lanes = int(match["width"] or match["half_width"] or 1)
    call.count(2 + store)
    element = call.pointee(1 + store, written=store)
    if element.is_vector or element.name == "bool" or (half and element.name != "half"):
        raise call.mismatch()
    if not store:
        return call.typed(number("float" if half else element.name, lanes), ULONG, None)
    stored = call.generic([0], _WORD_REALS) if half else element
    return call.typed(VOID, number(stored.name, lanes), ULONG, None)


def _atomic(call: Arguments) -> ir.Builtin:
    op = call.name.partition("_")[2]
    operands = {"inc": 0, "dec": 0, "cmpxchg": 2}.get(op, 1)
    call.count(1 + operands)
    target = call.pointee(0, written=True)
    of = target.plain
    takes = (of.bits >= 32 and of.is_integer) or (of.name in _WORD_REALS and op in REAL_ATOMICS)
    if not takes or of.is_vector or target.space not in ("global", "local"):
        raise call.mismatch()
    return call.typed(of, None, *[of] * operands)


def _geometric(call: Arguments) -> ir.Builtin:
    name = call.name.removeprefix("fast_")
    count = 1 if name in ("length", "normalize") else 2
    call.count(count)
    of = call.generic(range(count), REALS if name == call.name else ("float",))
    if of.lanes not in ((3, 4) if name == "cross" else (1, 2, 3, 4)):
        raise call.mismatch()
    return call.typed(of if name in ("cross", "normalize") else of.element, *[of] * count)


def _any_or_all(call: Arguments) -> ir.Builtin:
    call.count(1)
    return call.typed(INT, call.generic([0], INTEGERS[::2]))


def _shuffle(call: Arguments) -> ir.Builtin:
    count = 1 if call.name == "shuffle" else 2
    call.count(count + 1)
    source, mask = call.generic(range(count), (*INTEGERS, *REALS)), call.types[count]
    if {source.lanes, mask.lanes} & {1, 3} or mask.name != source.unsigned.name:
        raise call.mismatch()
    return call.typed(number(source.name, mask.lanes), *[source] * count, mask)


_BY_NAME: dict[str, Callable[[Arguments], ir.Builtin]] = {
    **lanewise.FUNCTIONS,
    **sub_groups.FUNCTIONS,
    **dict.fromkeys((*QUERIES, "get_work_dim"), _query),
    **dict.fromkeys(BARRIERS | FENCES, _barrier),
    **dict.fromkeys(GROUP_COPIES, _group_copy),
    **dict.fromkeys(("any", "all"), _any_or_all),
    **dict.fromkeys(("shuffle", "shuffle2"), _shuffle),
    **{f"as_{name}": _reinterpret for name in NAMED if name != "bool"},
    "select": lanewise.select,
    "nan": lanewise.nan,
    "prefetch": _prefetch,
    "assert": _assert,
    "printf": printf,
}
_BY_PATTERN = {CONVERT: _convert, TRANSFER: _transfer, ATOMIC: _atomic, GEOMETRIC: _geometric}


def find(name: str) -> Callable[[Arguments], ir.Builtin] | None:
    matches = (handler for pattern, handler in _BY_PATTERN.items() if pattern.fullmatch(name))
    return _BY_NAME.get(name) or next(matches, None)
