"""Vector literals and components."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler.prelude import Prelude
from devgraph.compiler.types import WIDTHS, Refusal, Type, number
from devgraph.compiler.values import Value, apply, constant, convert, gather, load


def literal(prelude: Prelude, of: Type, parts: Sequence[Value]) -> Value:
    """Returns `(of)(parts...)`."""
    of = of.plain
    if len(parts) == 1:
        value = convert(prelude, parts[0], of)
        return Value(f"({value.code})", of, value.known)
    args = [convert(prelude, part, number(of.name, part.type.lanes)) for part in map(load, parts)]
    count = sum(arg.type.lanes for arg in args)
    if count != of.lanes:
        raise Refusal(f"a '{of}' literal needs {of.lanes} components, not {count}")
    if all(arg.known for arg in args):
        return constant(of, *(lane for arg in args for lane in arg.known or ()))
    lanes = [
        f"a{index}.s[{k}]" if arg.type.is_vector else f"a{index}"
        for index, arg in enumerate(args)
        for k in range(arg.type.lanes)
    ]
    return apply(prelude, of, args, f"return {gather(of, lanes)};")


def _picks(of: Type, name: str) -> list[int]:
    # A vector of three halves like one of four, whose last lane is padding.
    stored = list(range(4 if of.lanes == 3 else of.lanes))
    half = len(stored) // 2
    halves = {"lo": stored[:half], "hi": stored[half:], "even": stored[::2], "odd": stored[1::2]}
    if name in halves:
        return halves[name]
    picks = []
    if re.fullmatch("[xyzw]+", name):
        picks = ["xyzw".index(letter) for letter in name]
    elif re.fullmatch("[sS][0-9a-fA-F]+", name):
        picks = [int(digit, 16) for digit in name[1:]]
    if len(picks) not in (1, *WIDTHS) or max(picks) >= of.lanes:
        raise Refusal(f"'{of.plain}' has no component '{name}'")
    return picks


def components(prelude: Prelude, vector: Value, name: str) -> Value:
    """Returns `vector.name`."""
    picks = _picks(vector.type, name)
    whole = vector.whole or vector
    if vector.whole:
        picks = [vector.picks[min(pick, len(vector.picks) - 1)] for pick in picks]
    of = number(whole.type.name, len(picks))
    known = None
    if whole.known and max(picks) < len(whole.known):
        known = tuple(whole.known[pick] for pick in picks)
    if of.is_vector:
        lanes = gather(of, [f"a0.s[{pick}]" for pick in picks])
        code = apply(prelude, of, [load(whole)], f"return {lanes};").code
    else:
        code = f"{whole.code}.s[{picks[0]}]"
    of = of.qualified(whole.type.const, whole.type.volatile and of.is_scalar, whole.type.space)
    return Value(code, of, known, whole.lvalue, whole.owner, whole, tuple(picks))
