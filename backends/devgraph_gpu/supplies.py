"""Gives device code what it took from the headers that were passed over."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from devgraph.compiler.read.headers import C_MACROS, Headers
from devgraph.compiler.read.tokens import Token

# NVIDIA's headers for device code. Each is included if the program did, and uses a name like this.
_INCLUDED = {
    r"cuda_([bt]?fp?\d+|pipeline\w*|awbarrier\w*)\.h|cuComplex\.h|math_constants\.h": r".*",
    r"cooperative_groups.*": "cooperative_groups",
    r"mma\.h": "nvcuda",
    r"(cuda|nv)/.*": r"cuda|nv|NV_\w+",
    r"cub/(block|warp|thread|util).*": "cub",
    r"thrust/(complex|pair|tuple|functional|swap|extrema)\.h": "thrust",
    r"curand_\w+\.h": r"curand\w+",
}
# These are included for any use, since the headers of libraries such as cuBLAS bring them along.
_IMPLIED = {"cuda_fp16.h": r"(__)?half2?|__\w*half\w*", "cuda_bf16.h": r"\w*bfloat16\w*"}
_TYPES = {
    "uint": "unsigned", "ushort": "unsigned short", "ulong": "unsigned long", "ssize_t": "long",
    "CUtexObject": "unsigned long long", "CUsurfObject": "unsigned long long",
    "cufftComplex": "float2", "cufftDoubleComplex": "double2",
    **{
        f"{sign[0] * (sign == 'unsigned')}int{bits}_t": f"{sign} {name}"
        for sign in ("signed", "unsigned")
        for bits, name in (
            (8, "char"), (16, "short"), (32, "int"), (64, "long"), ("ptr", "long"), ("max", "long")
        )
    },
}  # fmt: skip
_OF_ONE = (
    "a?(sin|cos|tan)h?|exp(2|m1)?|log(2|10|1p)?|sqrt|cbrt|erfc?|[lt]gamma|fabs|floor|ceil|trunc"
    "|round|rint|nearbyint"
)
_OF_TWO = "atan2|pow|hypot|fmod|remainder|fmin|fmax|fdim|nextafter"
_GLOBAL_TOO = re.compile(
    rf"({_OF_ONE}|{_OF_TWO}|ll?(round|rint)|fma|copysign|ldexp|frexp|modf)f?|l?l?abs"
    r"|is(nan|inf|finite)|signbit|mem(cpy|set)|printf|(size|ptrdiff)_t|u?int(\d+|ptr|max)_t"
)
# C++ computes in double for integers alone, and for a float with a double.
_IN_DOUBLE = """\
template <class T, class U, class = double> struct dg_in_double {};
template <class T, class U>
struct dg_in_double<T, U, decltype(0.0 * (T(1) % U(1)))> { typedef double type; };
template <> struct dg_in_double<float, double> { typedef double type; };
template <> struct dg_in_double<double, float> { typedef double type; };
#define DG_IN_DOUBLE(U, ...) template <__VA_ARGS__> __device__ typename dg_in_double<T, U>::type
"""
_TRAIT = re.compile(
    r"(is|remove|add)_\w+|(enable_if|conditional|decay|make_\w*signed|\w+_(type|constant))(_t)?"
)
_NUMBERS = """\
#ifdef __GNUC__
#define DG_INFINITY __builtin_huge_valf()
#define DG_NAN __builtin_nanf("")
#else
#define DG_INFINITY (1.0f / 0.0f)
#define DG_NAN (0.0f / 0.0f)
#endif
"""
_MACROS = C_MACROS | {
    "INFINITY": "DG_INFINITY", "HUGE_VALF": "DG_INFINITY", "HUGE_VAL": "((double)DG_INFINITY)",
    "NAN": "DG_NAN", "NULL": "0", "offsetof(T, member)": "__builtin_offsetof(T, member)",
    "assert(...)": "((__VA_ARGS__) ? (void)0 : __builtin_trap())",
}  # fmt: skip


def vendor_includes(headers: Headers, used: Collection[str], is_hip: bool) -> list[str]:
    """Returns the directives that bring in the vendor's own headers for device code."""
    lines = [f"#define {name} 1\n" for name in sorted(headers.switches)]
    if is_hip:
        return lines

    def uses(pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in used)

    names = [
        name
        for name in headers.known
        if any(re.fullmatch(header, name) and uses(_INCLUDED[header]) for header in _INCLUDED)
    ]
    names += [name for name in _IMPLIED if name not in names and uses(_IMPLIED[name])]
    if "cub/cub.cuh" in headers.known and "cub" in used:
        # NVRTC refuses the whole of CUB, whose parts are named after their classes.
        parts = (re.fullmatch("(Block|Warp)([A-Z][a-z]+)([A-Z][a-z]+)?", name) for name in used)
        words = sorted([word.lower() for word in part.groups() if word] for part in parts if part)
        names += [f"cub/{each[0]}/{'_'.join(each)}.cuh" for each in words]
    return lines + [f"#include <{name}>\n" for name in names]


def supplied(used: Collection[str], declared: Collection[str], families: Collection[str]) -> str:
    """Returns definitions for the names that a program uses and does not declare.

    `families` chooses among the parts of supplied.hpp.
    """
    text = [_NUMBERS]
    # A template's argument may be one of these, though the program has not used it. Macros keep
    # them apart from the compiler's own, which come and go with its version.
    for name, meaning in _TYPES.items():
        text += [f"typedef {meaning} dg_{name};\n"] * (name not in declared)
        if "cuda" in used and name in used and name not in declared:
            text.append(f"namespace cuda {{ namespace std {{ using ::dg_{name}; }} }}\n")
        text.append(f"#define {name} dg_{name}\n")
    for macro, value in _MACROS.items():
        if (name := macro.partition("(")[0]) in used:
            text.append(f"#ifndef {name}\n#define {macro} {value}\n#endif\n")
    for family, names, code in _parts():
        wanted = [name for name in names if name in used]
        # Only a program that has the groups can mean their `reduce`.
        if family in families and wanted and (wanted != ["reduce"] or "cooperative_groups" in used):
            macros = "".join(f"#define {name} dg_{family}::{name}\n" for name in wanted)
            text.append(
                code if family == "additions" else f"namespace dg_{family} {{\n{code}}}\n{macros}"
            )
    return "".join(text)


def math_overloads(used: Collection[str]) -> str:
    """Returns the overloads of <cmath> without which NVRTC finds a call ambiguous."""
    text = ""
    for name in sorted(used):
        if re.fullmatch(_OF_ONE, name):
            text += f"DG_IN_DOUBLE(T, class T) {name}(T x) {{ return {name}(1.0 * x); }}\n"
        elif re.fullmatch(_OF_TWO, name):
            text += f"DG_IN_DOUBLE(U, class T, class U) {name}(T x, U y) "
            text += f"{{ return {name}(1.0 * x, 1.0 * y); }}\n"
    # clang, and so HIP, has them.
    return text and f"#ifndef __GNUC__\n{_IN_DOUBLE}{text}#endif\n"


def needs_supplies(used: Collection[str]) -> bool:
    """Whether a program uses a name that may have to be supplied."""
    names = (name for _, names, _ in _parts() for name in names)
    macros = (macro.partition("(")[0] for macro in _MACROS)
    return any(name in used for name in ("std", *_TYPES, *macros, *names))


def uses_warps(used: Collection[str]) -> bool:
    """Whether a program calls one of CUDA's functions for warps of 32."""
    return not (_names("warps") - {"warpSize"}).isdisjoint(used)


def with_std(
    tokens: Sequence[Token], declared: Collection[str], is_hip: bool
) -> tuple[str, list[Token]]:
    """Returns a namespace with what device code uses of `std`, and the tokens changed to use it.

    The compilers' own `std` has a few names, which differ between versions, so it is left alone.
    """
    texts = ["", "", *(token.text for token in tokens), "", ""]
    result, used, has_own = list(tokens), set(), False
    for at, token in enumerate(tokens):
        if token.text != "std":
            continue
        second, first, _, following, name = texts[at : at + 5]
        if (second, first) == ("using", "namespace"):
            used.update(
                {"numeric_limits", "swap", "clamp"}.intersection(texts).difference(declared)
            )
        elif following == "::" and (second, first) != ("cuda", "::"):
            used.add(name)
        else:
            has_own |= first == "namespace"
            continue
        result[at] = token._replace(text="dg_std")
    if result == tokens:
        return "", result
    used -= set(declared) if has_own else set()
    # NVIDIA's own traits take seconds to compile, and cannot be mixed with ours.
    traits = sorted(filter(_TRAIT.fullmatch, used))
    traits = [] if is_hip or _names("traits").issuperset(traits) else traits
    families = ("std",) if traits else ("std", "traits")
    ours = used & _names(*families)
    text = ["namespace std {}\nnamespace dg_library {\n"]
    text += (code for family, names, code in _parts() if family in families and ours & set(names))
    text.append("}\nnamespace dg_std {\nusing namespace std;\n")
    text += (f"using cuda::std::{name};\n" for name in traits)
    text += (f"using dg_library::{name};\n" for name in sorted(ours))
    text += (f"using ::{name};\n" for name in sorted(filter(_GLOBAL_TOO.fullmatch, used)))
    return "".join(text) + "}\n", result


def _names(*families: str) -> set[str]:
    return {name for family, names, _ in _parts() if family in families for name in names}


@cache
def _parts() -> list[tuple[str, list[str], str]]:
    """Returns the family, the names and the code of each part of supplied.hpp."""
    text = Path(__file__).with_name("supplied.hpp").read_text()
    parts = re.findall(r"(?ms)^//: (\w+): (.*?)\n(.*?)(?=^//:|\Z)", text)
    return [(family, names.split(), code) for family, names, code in parts]
