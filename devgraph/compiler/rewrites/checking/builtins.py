"""The built-ins that touch memory, wait, or assert."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import (
    ATOMIC,
    AXIS_CHECK,
    BARRIERS,
    BOTH_FENCES,
    COLLECTIVES,
    GROUP_COPIES,
    LOCAL_FENCE,
    TRANSFER,
)
from devgraph.compiler.ir.types import INT, UINT, ULONG, VOID, pointer
from devgraph.compiler.rewrites.checking.accesses import Accesses, Steps
from devgraph.compiler.rewrites.checking.ledger import Fault, Site
from devgraph.compiler.rewrites.checking.pointers import Place, Pointer, Unfollowable
from devgraph.compiler.rewrites.making import (
    NOTHING,
    address,
    after,
    assign,
    binary,
    cast,
    element,
    known,
    literal,
    named,
    only_if,
    read,
    whole,
)

_WITH_SECOND_RESULT = frozenset(("fract", "modf", "sincos", "frexp", "lgamma_r", "remquo"))


def checked_builtin(
    accesses: Accesses, steps: Steps, call: ir.Builtin, args: list[ir.Expression | Pointer]
) -> ir.Expression:
    """Takes a call's rewritten arguments."""
    name = call.name
    plain = [arg.raw() if isinstance(arg, Pointer) else arg for arg in args]
    if name == "assert":
        site = accesses.site(Site(call.at))
        report = accesses.fault(site, Fault.ASSERT, whole(0), whole(0, INT))
        steps.append(binary(plain[0], "||", report))
        return NOTHING
    if name.startswith(AXIS_CHECK):
        index, length = (accesses.settled(steps, each) for each in plain[:2])
        site = accesses.site(Site(call.at, bool(known(plain[2])), 0, name.removeprefix(AXIS_CHECK)))
        inside = binary(cast(index, ULONG), "<", cast(length, ULONG))
        test = binary(inside, "||", accesses.fault(site, Fault.AXIS, index, length))
        return read(accesses.kept(steps, test))
    if name in BARRIERS:
        _barrier(accesses, steps, call, plain[0])
        return NOTHING
    if name == "prefetch":
        steps.append(ir.Convert(VOID, plain[1]))
        return NOTHING
    for position, arg in enumerate(args):
        if isinstance(arg, Pointer):
            if name == "printf" and isinstance(text := call.args[position], ir.Decay):
                plain[position] = text if isinstance(text.array, ir.String) else plain[position]
            elif name != "printf" and not name.startswith("as_"):
                return _through_pointer(accesses, steps, call, plain, position, arg)
    result = replace(call, args=tuple(plain))
    # These hand over a number whose bits were loaded as another type, or by another work-item.
    handed = name in COLLECTIVES or (name.startswith("as_") and type(plain[0]) is not ir.Constant)
    if handed and accesses.program.nan and call.type.is_real:
        accesses.note_nan(steps, held := accesses.kept(steps, result))
        return read(held)
    return result


def _barrier(accesses: Accesses, steps: Steps, call: ir.Builtin, fences: ir.Expression) -> None:
    state = accesses.state
    if accesses.program.votes:
        args = state.ledger, address(state.last_phase), read(state.phase)
        steps.append(ir.Call(VOID, "dg_vote", args, call.at))
        fences = binary(fences, "|", LOCAL_FENCE)
    steps += replace(call, args=(fences,)), assign(state.phase, whole(1, UINT), "+")


def _through_pointer(
    accesses: Accesses,
    steps: Steps,
    call: ir.Builtin,
    args: list[ir.Expression],
    position: int,
    where: Pointer,
) -> ir.Expression:
    of = call.args[position].type
    if call.name in _WITH_SECOND_RESULT:
        second = accesses.kept(steps, literal(of.target.plain))
        first = accesses.kept(steps, replace(call, args=(*args[:-1], address(second))))
        accesses.store(
            steps, Place(element(where.raw(of), 0, call.at), where, call.at, False), second
        )
        return read(first)
    held = [arg if k == position else accesses.kept(steps, arg) for k, arg in enumerate(args)]
    args = [each if k == position else read(each) for k, each in enumerate(held)]
    nbytes, stored = of.target.size, None
    if transfer := TRANSFER.fullmatch(call.name):
        lanes = int(transfer["width"] or transfer["half_width"] or 1)
        stride = 4 if transfer["aligned"] and lanes == 3 else lanes
        where, nbytes = where.moved(args[-2], stride * nbytes), lanes * nbytes
        args[-2], writes = whole(0, ULONG), transfer["direction"] == "store"
        needed, stored = (0, held[0]) if writes else (nbytes, None)
    elif atomic := ATOMIC.fullmatch(call.name):
        needed, writes = nbytes * (atomic[1] != "xchg"), True
        stored = held[1] if of.target.is_real else None
    else:
        raise Unfollowable(f"'{call.name}' takes a pointer")
    args[position] = where.raw(of)
    place = Place(element(args[position], 0, call.at), where, call.at, False)
    test = accesses.allows(steps, place, nbytes, needed, writes, stored)
    made = replace(call, args=tuple(args))
    if call.type.kind == "void":
        steps.append(only_if(test, made))
        return NOTHING
    return read(accesses.loaded(steps, test, made, where.space))


def with_plain_copies(unit: ir.Unit) -> ir.Unit:
    """Turns a group's copies into loops, in which each work-item does its share, and barriers."""
    copiers: dict[str, ir.FunctionDef] = {}

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Builtin) and node.name == "wait_group_events":
            barrier = replace(node, name="barrier", args=(whole(BOTH_FENCES, UINT),))
            return after([ir.Convert(VOID, arg) for arg in node.args], barrier)
        if isinstance(node, ir.Builtin) and node.name in GROUP_COPIES:
            name = f"dg_copy{len(copiers)}"
            copiers[name] = _copier(name, node)
            return ir.Call(INT, name, node.args, node.at)
        return node

    functions = {name: ir.rewrite(function, change) for name, function in unit.functions.items()}
    return replace(unit, functions=copiers | functions)


def _copier(name: str, call: ir.Builtin) -> ir.FunctionDef:
    at, params = call.at, tuple(ir.Variable("given", arg.type) for arg in call.args)
    dest, source, count, stride = map(ir.value_of, params[:4])
    index = ir.Variable("index", ULONG)

    def ask(query: str, axis: int) -> ir.Expression:
        return ir.Builtin(ULONG, query, (whole(axis, UINT),), at)

    def place(side: ir.Expression) -> ir.Expression:
        of, own = side.type.target, ir.value_of(index)
        if of.name == "half":  # A driver may have no values of this type.
            side = ir.Convert(pointer(replace(of, name="ushort")), side)
        strided = "strided" in call.name and of.space == "global"
        return element(side, binary(own, "*", stride) if strided else own, at)

    first, items = ask("get_local_id", 2), ask("get_local_size", 2)
    for axis in (1, 0):
        first = binary(
            binary(first, "*", ask("get_local_size", axis)), "+", ask("get_local_id", axis)
        )
        items = binary(items, "*", ask("get_local_size", axis))
    copy = ir.Compound(at, (ir.Evaluate(at, assign(place(dest), read(place(source)))),))
    loop = ir.Loop(
        at, binary(ir.value_of(index), "<", count), assign(named(index), items, "+"), copy
    )
    body = ir.Declare(at, index, first), loop, ir.Return(at, whole(0, INT))
    return ir.FunctionDef(at, name, INT, params, ir.Compound(at, body))
