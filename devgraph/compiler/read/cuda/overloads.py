"""Deduces template arguments, and chooses among overloads as C++ does."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.types import DOUBLE, FLOAT, HALF, INT, Refusal, Type, pointer
from devgraph.compiler.read.cuda.catalog import Entry
from devgraph.compiler.read.cuda.program import Head, Parameter, Program, TemplateArgument, key_of
from devgraph.compiler.read.scanner.dialects import TYPE_WORDS
from devgraph.compiler.read.values import is_null

# How an argument fits a parameter, from the best way to the worst. A pointer becomes a bool
# in the worst way, and so does `__half`, which is a class, become a number.
EXACT, QUALIFIED, PROMOTED, CONVERTED, WORST = range(5)

_CV = r"(?:(?:const|volatile|__restrict__|__restrict) )*"
_DEDUCIBLE = re.compile(
    rf"(?P<before>{_CV})(?P<type>\w+) (?:< (?P<arguments>\w+ (?:, \w+ )*)> )?(?P<after>{_CV})"
    rf"(?P<pointer>\* {_CV})?(?P<reference>& )?(?:\w+ )?(?P<array>\[ [^]]*\] )?(?:= .*)?"
)


def decayed(of: Type) -> Type:
    return pointer(of.target) if of.kind == "array" else of.plain


def innermost(of: Type) -> Type:
    """Looks through pointers and arrays."""
    return innermost(of.inner) if of.inner else of


def may_be_object(value: ir.Expression) -> bool:
    """Whether what is a value in the IR may name an object in C++, as `a = b` and `(a, b)` do."""
    match value:
        case ir.Comma(value=last):
            return isinstance(last, ir.Load) or may_be_object(last)
        case ir.Conditional():
            return all(isinstance(v, ir.Load) or may_be_object(v) for v in (value.yes, value.no))
        case ir.Member():
            return not ir.is_place(value) and may_be_object(value.whole)
    return isinstance(value, ir.Assign) or (isinstance(value, ir.Increment) and not value.postfix)


def takes(entry: Entry, count: int) -> bool:
    """Whether a function may take this many arguments. Another declaration may have defaults."""
    params = entry.params or []
    return count <= len(params) or any("..." in param for param in params)


def deduce(
    program: Program, entry: Entry, given: int, args: Sequence[ir.Expression]
) -> dict[str, TemplateArgument] | None:
    """Returns the values of template parameters past the first `given`, or None if none can fit."""
    texts = [token.text for token in entry.tokens]
    head = " ".join(texts[2 : texts.index(">")] if ">" in texts else ())
    parts = (part.partition(" = ")[0].split() for part in head.split(" , ")[given:])
    wanted = {words[-1] for words in parts if words[1:]} - TYPE_WORDS
    found: dict[str, TemplateArgument] = {}
    for param, arg in zip(entry.params or [], args, strict=False):
        # Nothing is deduced from such as `typename Wide<T>::type`.
        if wanted.isdisjoint(param) or "> ::" in " ".join(param):
            continue
        match = _DEDUCIBLE.fullmatch(" ".join(param) + " ")
        if not match or "<" in head or not wanted.isdisjoint((match["array"] or "").split()):
            raise Refusal(f"cannot deduce the template arguments of '{entry.name}'")
        pairs = _matched(program, match, arg.type)
        if pairs is None:
            return None
        for name, value in pairs:
            if name in wanted and key_of((found.setdefault(name, value),)) != key_of((value,)):
                return None
    return found


def _matched(
    program: Program, param: re.Match[str], of: Type
) -> list[tuple[str, TemplateArgument]] | None:
    """Returns what the names in a parameter's type must be for an argument of the type `of`."""
    if param["pointer"] or param["array"]:
        if decayed(of).kind != "pointer":
            return None
        of = of.target
    elif not param["reference"]:
        of = decayed(of)
    if of.kind == "array" or (param["pointer"] and param["array"]):
        raise Refusal("a template parameter would be an array, or lies behind two pointers")
    if param["arguments"]:
        name, values = program.instances.get(of.record, ("", ())) if of.record else ("", ())
        names = param["arguments"].replace(",", "").split()
        if name and (name != param["type"] or len(names) != len(values)):
            raise Refusal(f"'{param['type']}' may be another name for '{name}'")
        return list(zip(names, values, strict=True)) if name else None
    written = (param["before"] + param["after"]).split()
    const, volatile = of.const and "const" not in written, of.volatile and "volatile" not in written
    return [(param["type"], of.plain.qualified(const, volatile))]


def fit(arg: ir.Expression, param: Parameter) -> int | None:
    """Returns how an argument fits a parameter, or None if it does not."""
    source, to = decayed(arg.type), param.type.plain
    if param.by_reference:
        if ir.is_place(arg) and _same(arg.type, param.type):
            return EXACT if _keeps_qualifiers(arg.type, param.type) else None
        if not param.type.const:
            if may_be_object(arg):
                raise Refusal("in C++, the argument may be an object")
            return None
    if source == to:
        return EXACT
    if source.is_scalar and to.is_scalar:
        if HALF in (source, to):
            return WORST
        promotes = (to is INT and source.bits < 32) or (source, to) == (FLOAT, DOUBLE)
        return PROMOTED if promotes else CONVERTED
    if to.kind != "pointer":
        return WORST if to.name == "bool" and source.kind == "pointer" else None
    if is_null(arg):
        return CONVERTED
    if source.kind != "pointer" or not _keeps_qualifiers(source.target, to.target):
        return None
    if _same(source.target, to.target):
        return QUALIFIED
    if source.target.kind == to.target.kind == "pointer":
        raise Refusal("pointers to pointers differ")
    return CONVERTED if to.target.kind == "void" else None


def _same(first: Type, second: Type) -> bool:
    """Whether two types differ at most in their own qualifiers."""
    if first.kind == second.kind == "array":
        return first.length == second.length and _same(first.target, second.target)
    return first.plain == second.plain


def _keeps_qualifiers(source: Type, to: Type) -> bool:
    return source.leaf.const <= to.leaf.const and source.leaf.volatile <= to.leaf.volatile


def is_blurred(program: Program, *types: TemplateArgument) -> bool:
    """Whether one of the types stands for several of C++, such as `long` and `long long`."""
    for of in (innermost(each) for each in types if isinstance(each, Type)):
        if of.record in program.instances and is_blurred(program, *program.instances[of.record][1]):
            return True
        if of.name in ("char", "long", "ulong") or (program.has_enum and of.is_integer):
            return True
    return False


def signature_of(head: Head) -> object:
    """Returns what is equal for the declarations of one function."""
    params = [(p.type if p.by_reference else p.type.plain, p.by_reference) for p in head.params]
    return tuple(params), head.this, head.entry.is_template, key_of(head.arguments)


def best(program: Program, fits: dict[Head, list[int]], args: Sequence[ir.Expression]) -> Head:
    """Returns the function that C++ would choose, given how the arguments fit each that they do."""
    cheapest = [min(column) for column in zip(*fits.values(), strict=True)]
    tied = [head for head, costs in fits.items() if costs == cheapest]
    if len(fits) > 1 and _too_alike(program, list(fits), args):
        raise Refusal(f"the overloads of '{next(iter(fits)).entry.name}' are too alike")
    if len(tied) > 1:
        tied = _tie_broken(tied)
    if len(tied) != 1:
        raise Refusal(f"the call of '{next(iter(fits)).entry.name}' is ambiguous")
    return tied[0]


def _too_alike(program: Program, heads: list[Head], args: Sequence[ir.Expression]) -> bool:
    """Whether the choice could turn on what the IR's types do not show."""
    params = [param for head in heads for param in head.params]
    if program.has_enum and any(param.type.is_integer for param in params):
        return True
    if any(map(is_null, args)) and any(param.type.inner for param in params):
        return True
    types = [arg.type for arg in args]
    if not any(p.by_reference for p in params) and not any(h.entry.is_template for h in heads):
        # Here the wrong kind of `long` could only cause a tie, which is an error.
        types = [of for of in types if of.name not in ("long", "ulong")]
    return is_blurred(program, *types)


def _tie_broken(tied: list[Head]) -> list[Head]:
    """A reference that is not const is better, and after that, a function that is no template."""
    worse = set()
    for column in zip(*(head.params for head in tied), strict=False):
        if (
            len({(p.type.plain, p.type.volatile) for p in column if p.by_reference or p.type.inner})
            > 1
        ):
            # C++ has finer rules for these.
            return tied
        if any(p.by_reference and not p.type.leaf.const for p in column):
            pairs = zip(tied, column, strict=True)
            worse |= {head for head, p in pairs if p.by_reference and p.type.leaf.const}
    tied = [head for head in tied if head not in worse]
    return tied if len(tied) == 1 else [head for head in tied if not head.entry.is_template]
