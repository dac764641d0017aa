"""Checks the built-ins that work lane by lane: math, integer, common and relational."""

from __future__ import annotations

from dataclasses import dataclass

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import LIBM, RELATIONS
from devgraph.compiler.ir.types import INT, INTEGERS, REALS, SIZES, Type, number
from devgraph.compiler.read.overloads import Arguments

_ALL = (*INTEGERS, *REALS)


@dataclass(frozen=True, slots=True)
class Family:
    """The overloads of one built-in.

    Attributes:
        elements: The element types that it takes.
        form: A letter for the result, then one for each parameter: `g` the generic type, `u` and
            `s` its unsigned and signed twins, `i` int, `w` twice as wide, `t` a truth value, and
            `G` and `I` pointers to `g` and `i`.
    """

    elements: tuple[str, ...]
    form: str

    def __call__(self, call: Arguments) -> ir.Builtin:
        result, params = self.form[0], self.form[1:]
        call.count(len(params))
        generic = call.generic(
            [k for k, letter in enumerate(params) if letter == "g"], self.elements
        )
        types = [_parameter(call, k, letter, generic) for k, letter in enumerate(params)]
        return call.typed(_type(result, generic), *types)


def _type(letter: str, generic: Type) -> Type:
    if letter == "g":
        return generic
    if letter == "w":
        wider = next(n for n in INTEGERS if SIZES[n] == generic.bits // 4)
        return number("u" * generic.is_unsigned + wider, generic.lanes)
    if letter == "t":
        return generic.signed if generic.is_vector else INT
    twins = {"u": generic.unsigned, "s": generic.signed}
    return twins.get(letter) or number("int", generic.lanes)


def _parameter(call: Arguments, index: int, letter: str, generic: Type) -> Type | None:
    of = _type(letter.lower(), generic)
    if letter.islower():
        return of
    if call.pointee(index, written=True).plain != of:
        raise call.mismatch()
    return None


def select(call: Arguments) -> ir.Builtin:
    call.count(3)
    of, test = call.generic([0, 1], _ALL), call.types[2]
    if not test.is_integer:
        raise call.mismatch()
    if test.is_vector and of.is_scalar:
        of = number(of.name, test.lanes)
    if of.is_vector and test.signed != of.signed:
        raise call.mismatch()
    return call.typed(of, of, of, test)


def nan(call: Arguments) -> ir.Builtin:
    call.count(1)
    reals = {"ushort": "half", "uint": "float", "ulong": "double"}
    code = call.generic([0], tuple(reals))
    return call.typed(number(reals[code.name], code.lanes), code)


def _family(elements: tuple[str, ...], form: str, names: str) -> dict[str, Family]:
    return dict.fromkeys(names.split(), Family(elements, form))


FUNCTIONS = {
    **{name: Family(REALS, form) for name, form in LIBM.items()},
    **_family(REALS, "gg", "acospi asinpi atanpi cospi sinpi tanpi exp10 rsqrt"),
    **_family(REALS, "gg", "degrees radians sign"),
    **_family(REALS, "ggg", "atan2pi fmax fmin maxmag minmag powr step"),
    **_family(REALS, "gggg", "mad mix smoothstep"),
    **_family(REALS, "ggi", "pown rootn"),
    **_family(REALS, "ig", "ilogb"),
    **_family(REALS, "ggG", "fract modf sincos"),
    **_family(REALS, "ggI", "frexp lgamma_r"),
    **_family(REALS, "gggI", "remquo"),
    **_family(REALS, "tg", "isfinite isinf isnan isnormal signbit"),
    **_family(REALS, "tgg", "islessgreater isordered isunordered"),
    **dict.fromkeys(RELATIONS, Family(REALS, "tgg")),
    **_family(_ALL, "ggg", "min max"),
    **_family(_ALL, "gggg", "clamp bitselect"),
    **_family(INTEGERS, "ug", "abs"),
    **_family(INTEGERS, "ugg", "abs_diff"),
    **_family(INTEGERS, "gg", "clz popcount"),
    **_family(INTEGERS, "ggg", "add_sat sub_sat hadd rhadd mul_hi rotate"),
    **_family(INTEGERS, "gggg", "mad_hi mad_sat"),
    **_family(("int", "uint"), "ggg", "mul24"),
    **_family(("int", "uint"), "gggg", "mad24"),
    **_family(INTEGERS[:6], "wgu", "upsample"),
}
_FAST = {
    **_family(("float",), "gg", "cos exp exp2 exp10 log log2 log10 recip rsqrt sin sqrt tan"),
    **_family(("float",), "ggg", "divide powr"),
}
FUNCTIONS |= {
    fast + name: family for name, family in _FAST.items() for fast in ("native_", "half_")
}
