"""The built-ins that work lane by lane: math, integer, common and relational."""

from __future__ import annotations

from dataclasses import dataclass, replace

from devgraph.compiler.overloads import Call
from devgraph.compiler.types import INT, INTEGERS, REALS, SIZES, Type, number
from devgraph.compiler.values import Value, lanewise

_ALL = (*INTEGERS, *REALS)


@dataclass(frozen=True, slots=True)
class Lanewise:
    """A family of overloads.

    Attributes:
        elements: The element types that it takes.
        form: A letter for the result, then one for each parameter: `g` the generic type, `u` and
            `s` its unsigned and signed twins, `i` int, `w` twice as wide, `t` a truth value, and
            `G` and `I` pointers to `g` and `i`.
        code: C++ for one lane. {0}, {1}, {2} are the arguments; {f} is "f" for float.
    """

    elements: tuple[str, ...]
    form: str
    code: str

    def __call__(self, call: Call) -> Value:
        result, params = self.form[0], self.form[1:]
        call.count(len(params))
        generic = call.generic(
            [k for k, letter in enumerate(params) if letter == "g"], self.elements
        )
        args = [_argument(call, k, letter, generic) for k, letter in enumerate(params)]
        suffix = "f" * (generic.name == "float")
        sign = "-" * (result == "t" and generic.is_vector)

        def lane(*parts: str) -> str:
            return sign + self.code.format(*parts, f=suffix)

        return lanewise(call.prelude, _type(result, generic), args, lane)


def _type(letter: str, generic: Type) -> Type:
    if letter == "w":
        wider = next(n for n in INTEGERS if SIZES[n] == generic.bits // 4)
        return number("u" * generic.is_unsigned + wider, generic.lanes)
    if letter == "t":
        return generic.signed if generic.is_vector else INT
    twins = {"g": generic, "u": generic.unsigned, "s": generic.signed}
    return twins.get(letter) or number("int", generic.lanes)


def _argument(call: Call, index: int, letter: str, generic: Type) -> Value:
    of = _type(letter.lower(), generic)
    if letter.islower():
        return call.arg(index, of)
    if call.pointee(index, written=True).plain != of:
        raise call.mismatch()
    return call.args[index]


def select(call: Call) -> Value:
    call.count(3)
    of, test = call.generic([0, 1], _ALL), call.args[2]
    if not test.type.is_integer:
        raise call.mismatch()
    if test.type.is_vector:
        of = number(of.name, test.type.lanes) if of.is_scalar else of
    if of.is_vector and test.type.signed != of.signed:
        raise call.mismatch()
    args = [call.arg(0, of), call.arg(1, of), test]
    truth = f"{of.signed.element.cxx}({{}}) < 0" if of.is_vector else "{} != 0"
    return lanewise(
        call.prelude, of, args, lambda a, b, c: f"dg_select({a}, {b}, {truth.format(c)})"
    )


def nan(call: Call) -> Value:
    call.count(1)
    code = call.generic([0], ("uint", "ulong"))
    of = number("float" if code.name == "uint" else "double", code.lanes)
    return lanewise(call.prelude, of, call.args, lambda a: f"((void){a}, DG_NAN)")


def _family(
    elements: tuple[str, ...], form: str, names: str, code: str = "dg_NAME"
) -> dict[str, Lanewise]:
    args = ", ".join(f"{{{k}}}" for k in range(len(form) - 1))
    return {
        name: Lanewise(elements, form, f"{code.replace('NAME', name)}({args})")
        for name in names.split()
    }


_LIBM = "DG_LIBM(NAME{f})"
LANEWISE = {
    **_family(
        REALS, "gg",
        "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor "
        "lgamma log log10 log1p log2 logb rint round sin sinh sqrt tan tanh tgamma trunc",
        _LIBM,
    ),
    **_family(REALS, "ggg", "atan2 copysign fdim fmod hypot nextafter pow remainder", _LIBM),
    **_family(REALS, "gggg", "fma", _LIBM),
    **_family(REALS, "ggi", "ldexp", _LIBM),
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
    **{
        name: Lanewise(REALS, "tgg", f"({{0}} {op} {{1}})")
        for name, op in {
            "isequal": "==", "isnotequal": "!=", "isgreater": ">", "isgreaterequal": ">=",
            "isless": "<", "islessequal": "<=",
        }.items()
    },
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
}  # fmt: skip

# The native_ and half_ forms may be as exact as the plain ones.
_FAST = {
    **{
        name: replace(LANEWISE[name], elements=("float",))
        for name in "cos exp exp2 exp10 log log2 log10 powr rsqrt sin sqrt tan".split()  # noqa: SIM905
    },
    "divide": Lanewise(("float",), "ggg", "{0} / {1}"),
    "recip": Lanewise(("float",), "gg", "1.0f / {0}"),
}
LANEWISE |= {prefix + name: form for name, form in _FAST.items() for prefix in ("native_", "half_")}
