"""OpenCL C for what the portable language has and drivers lack: `assert` and float atomics."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from devgraph.compiler.ir.builtins import ATOMIC, REAL_ATOMICS
from devgraph.compiler.read.tokens import Token

_UPDATES = {
    "add": "old + value", "sub": "old - value", "xchg": "value", "min": "fmin(old, value)",
    "max": "fmax(old, value)",
}  # fmt: skip
_WORDS = {"float": ("uint", "atomic_cmpxchg"), "double": ("ulong", "atom_cmpxchg")}
_OVERLOAD = "static inline __attribute__((overloadable))"
# Without the cast, `atomic_add(floats, 1)` would be ambiguous.
_REDIRECT = """#undef {0}
#define {0}(place, ...) dg_{0}(place, (__typeof__(+*(place)))(__VA_ARGS__))
"""


def enable(*extensions: str) -> str:
    """Returns the pragmas for those of these extensions that the compiler has."""
    return "".join(
        f"#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n#endif\n" for name in extensions
    )


def atomic_head(name: str, of: str, space: str) -> str:
    return f"{of} {name}(volatile __{space} {of} *place, {of} value)"


def atomic_loop(op: str, real: str, space: str) -> str:
    """Returns the statements of an `atomic_head` on a float or a double.

    The loop compares bits, so that it ends on a NaN too.
    """
    word, swap = _WORDS[real]
    return f"""volatile __{space} {word} *word = (volatile __{space} {word} *)place;
{word} expected, found = *word;
do {{
    {real} old = as_{real}(expected = found);
    found = {swap}(word, expected, as_{word}({_UPDATES[op]}));
}} while (found != expected);
return as_{real}(found);
"""


def driver_prelude(tokens: Sequence[Token]) -> str:
    """Returns what must precede a preprocessed program for a driver to take it, mostly nothing."""
    texts = {token.text for token in tokens}
    reals = [real for real in _WORDS if any(text.startswith(real) for text in texts)]
    matches = filter(None, map(ATOMIC.fullmatch, texts) if reals else ())
    atomics = {match[0]: match[1] for match in matches if match[1] in REAL_ATOMICS}
    if not atomics and "assert" not in texts:
        return ""
    called = _called_but_not_declared(tokens)
    parts = ["#undef assert\n#define assert(...) ((void)0)\n"] * ("assert" in called)
    if names := sorted(atomics.keys() & called):
        # To declare an overload under a built-in's own name would hide the driver's.
        parts += [
            "#ifdef __clang__\n",
            enable("cl_khr_fp64", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"),
            *(_overloads(name, atomics[name], reals) for name in names),
            *(_REDIRECT.format(name) for name in names),
            "#endif\n",
        ]
    return "".join(parts)


def _called_but_not_declared(tokens: Sequence[Token]) -> set[str]:
    """A name before `(` is taken to be a call inside braces, and a declaration outside them."""
    called, declared, depth = set[str](), set[str](), 0
    for token, following in pairwise(tokens):
        depth += (token.text == "{") - (token.text == "}")
        if following.text == "(":
            (called if depth else declared).add(token.text)
    return called - declared


def _overloads(name: str, op: str, reals: Sequence[str]) -> str:
    def both_spaces(of: str, forward: str = "") -> str:
        return "".join(
            f"{_OVERLOAD} {atomic_head(f'dg_{name}', of, space)} {{\n"
            + (f"return {forward}(place, value);\n" if forward else atomic_loop(op, of, space))
            + "}\n"
            for space in ("global", "local")
        )

    kind = "extended" if op in ("min", "max") else "base"
    text = "".join(both_spaces(of, f"atomic_{op}") for of in ("int", "uint"))
    text += both_spaces("float", "atomic_xchg" * (op == "xchg"))
    text += f"#ifdef cl_khr_int64_{kind}_atomics\n"
    text += "".join(both_spaces(of, f"atom_{op}") for of in ("long", "ulong"))
    if "double" in reals:
        text += f"#ifdef cl_khr_fp64\n{both_spaces('double')}#endif\n"
    return text + "#endif\n"
