"""Writes expressions. Each function here takes a node and the C++ of its children."""

from __future__ import annotations

from collections.abc import Callable

from devgraph.compiler import ir
from devgraph.compiler.write.code import POSTFIX, PREFIX, Code
from devgraph.compiler.write.cxx import halves, operators
from devgraph.compiler.write.cxx.builtins import builtin
from devgraph.compiler.write.cxx.spelling import (
    Spelling,
    call,
    cxx_name,
    lanes_of,
    member_name,
    quoted,
)
from devgraph.compiler.write.cxx.target import Target


def write_expression(cxx: Spelling, root: ir.Expression) -> Code:
    return ir.bottom_up(root, lambda node, parts: _WRITERS[type(node)](cxx, node, *parts))


def _constant(cxx: Spelling, node: ir.Constant) -> Code:
    return Code(cxx.constant(node))


def _string(cxx: Spelling, node: ir.String) -> Code:
    return Code(f"(dg_char*){quoted(node.chars[:-1])}", PREFIX)


def _reference(cxx: Spelling, node: ir.Reference) -> Code:
    name = cxx.name(node.variable)
    if node.type.leaf.space == "constant":
        return Code(f"const_cast<{cxx.type(node.variable.type)}&>({name})")
    return Code(name)


def _element(cxx: Spelling, node: ir.Element, pointer: Code, index: Code) -> Code:
    if node.type.record and not node.type.record.size:
        return Code(f"*{pointer.within(PREFIX)}", PREFIX)
    return Code(f"{pointer.within(POSTFIX)}[{index.text}]")


def _member(cxx: Spelling, node: ir.Member, whole: Code) -> Code:
    return Code(f"{whole.within(POSTFIX)}.{member_name(node.name)}")


def _lane(cxx: Spelling, node: ir.Lane, whole: Code, index: Code) -> Code:
    return Code(f"{whole.within(POSTFIX)}.s[{index.text}]")


def _swizzle(cxx: Spelling, node: ir.Swizzle, whole: Code) -> Code:
    """C++ cannot name several lanes as a place, so the read or the write gets the whole vector."""
    if not node.type.is_vector:
        return Code(f"{whole.within(POSTFIX)}.s[{node.picks[0]}]")
    return whole if ir.is_place(node) else _picked(cxx, node, whole)


def _picked(cxx: Spelling, node: ir.Swizzle, whole: Code) -> Code:
    lanes = cxx.gather(node.type, [f"a0.s[{pick}]" for pick in node.picks])
    return cxx.apply(node.type.plain, [node.whole.type.plain], [whole], f"return {lanes};")


def _load(cxx: Spelling, node: ir.Load, place: Code) -> Code:
    of = node.place.type
    if of.volatile and (of.is_vector or of.record):
        place = call(cxx.prelude.use("read_volatile"), [place])
    if isinstance(node.place, ir.Swizzle) and of.is_vector:
        return _picked(cxx, node.place, place)
    return place


def _aggregate(cxx: Spelling, node: ir.Aggregate, *parts: Code) -> Code:
    record = node.type.record
    if record and record.union and any(node.positions):
        (position,), (part,) = node.positions, parts
        member = cxx.boxed(list(record.fields.values())[position].type, part)
        return Code(f"{cxx.prelude.use('union')}<{cxx.type(node.type)}>({member})")
    texts = ["{}"] * (max(node.positions, default=-1) + 1)
    for position, part in zip(node.positions, parts, strict=True):
        texts[position] = part.text
    return Code(f"{{{', '.join(texts)}}}")


def _compound_literal(cxx: Spelling, node: ir.CompoundLiteral, storage: Code, value: Code) -> Code:
    boxed = cxx.boxed(node.storage.type, value)
    return Code(f"({cxx.prelude.use('initialize')}({storage.text}, {boxed}), {storage.text})")


def _convert(cxx: Spelling, node: ir.Convert, operand: Code) -> Code:
    source, to = node.operand.type, node.type
    if to.is_vector:
        return cxx.lanewise(to, [source], [operand], lambda a: a)
    if source.kind == to.kind == "pointer" and cxx.type(source) == cxx.type(to):
        return operand
    if {source.kind, to.kind} == {"pointer", "number"} and to.name != "bool":
        operand = Code(f"(dg_ulong){operand.within(PREFIX)}", PREFIX)
    return halves.cast(cxx, to, source, operand)


def _vector_literal(cxx: Spelling, node: ir.VectorLiteral, *parts: Code) -> Code:
    types = [part.type for part in node.parts]
    lanes = [lane for index, of in enumerate(types) for lane in lanes_of(f"a{index}", of)]
    return cxx.apply(node.type, types, parts, f"return {cxx.gather(node.type, lanes)};")


def _call(cxx: Spelling, node: ir.Call, *args: Code) -> Code:
    name = cxx_name(node.name) + f"<{cxx.sub_group_width}>" * (node.name in cxx.templates)
    return call(name, (Code("dg_ctx"), *args) if cxx.target is Target.CPU else args)


_WRITERS: dict[type[ir.Node], Callable[..., Code]] = {
    ir.AddressOf: lambda cxx, node, place: Code(f"& {place.text}", PREFIX),
    ir.Aggregate: _aggregate,
    ir.Assign: operators.assign,
    ir.Binary: operators.binary,
    ir.Builtin: builtin,
    ir.Call: _call,
    ir.Comma: lambda cxx, node, *parts: call("", parts),
    ir.CompoundLiteral: _compound_literal,
    ir.Conditional: operators.conditional,
    ir.Constant: _constant,
    ir.Convert: _convert,
    ir.Decay: lambda cxx, node, array: array,
    ir.Element: _element,
    ir.Increment: operators.increment,
    ir.Lane: _lane,
    ir.Load: _load,
    ir.Member: _member,
    ir.Reference: _reference,
    ir.String: _string,
    ir.Swizzle: _swizzle,
    ir.Unary: operators.unary,
    ir.VectorLiteral: _vector_literal,
}
