"""Finds what `cpu` takes in CUDA C++ and NVRTC would refuse.

Only the C++ compiler knows the types in a call. So a program is first compiled with traps:
overloads that make the calls in question ambiguous, and `#error` lines. Most programs meet none.
For the others, the errors become warnings, and the program is compiled again with `WITHOUT_TRAPS`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from devgraph.compiler.locations import line_marker
from devgraph.compiler.read.host_code import host_entities
from devgraph.compiler.read.scanner.declarations import declaration_around
from devgraph.compiler.read.scanner.dialects import TYPE_WORDS
from devgraph.compiler.read.scanner.entities import Entity
from devgraph_cpu.compile.cuda_outline import CudaOutline

WITHOUT_TRAPS = "-DDG_WITHOUT_TRAPS"

_WORDS, _WIDE = "int, unsigned", "long long, unsigned long long"
# The numbers that NVRTC has each atomic function for.
_ATOMICS = {
    "Add": f"{_WORDS}, unsigned long long, float, double",
    "Sub": _WORDS,
    "Exch": f"{_WORDS}, unsigned long long, float",
    **dict.fromkeys(("Min", "Max", "And", "Or", "Xor"), f"{_WORDS}, {_WIDE}"),
    **dict.fromkeys(("Inc", "Dec"), "unsigned"),
    "CAS": f"{_WORDS}, unsigned long long, unsigned short",
}
_UNSIGNED = "unsigned, unsigned long, unsigned long long"
_INTEGERS = f"int, long, long long, {_UNSIGNED}"
_FAMILIES = (_WORDS, "long, unsigned long", _WIDE, "float, double")
_DIFFER = "!__is_class(T) && !__is_class(U) && ({})".format(
    " || ".join(
        f"dg::is_one_of<decltype(+T()), {each}> != dg::is_one_of<decltype(+U()), {each}>"
        for each in _FAMILIES
    )
)
_SAME = "typename dg::Same<T>::Type"
_WHOLE_T, _WHOLE_U = (f"dg::is_one_of<decltype(+{T}()), {_INTEGERS}>" for T in "TU")
_MIXED = "dg::is_one_of<void(T, U), void(float, double), void(double, float)>"
_OF_ONE = """sqrt cbrt fabs floor ceil trunc round rint nearbyint exp exp2 expm1 log log2 log10
    log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma rsqrt
    isnan isinf isfinite signbit"""
_OF_TWO = "pow atan2 fmod remainder hypot fdim nextafter fmin fmax"


class _Trap(NamedTuple):
    """An overload with the template parameters and parameters of ours, for the types to trap."""

    names: str
    head: str
    params: str
    condition: str


_TRAPS = {
    name: trap
    for trap in (
        *(
            _Trap(
                f"atomic{name}",
                "class T",
                f"T *, {_SAME}" + f", {_SAME}" * (name == "CAS"),
                f"!__is_class(T) && !dg::is_one_of<T, {types}>",
            )
            for name, types in _ATOMICS.items()
        ),
        _Trap("min max", "class T, class U, class... None", "T, U, None...", _DIFFER),
        _Trap("abs", "class T, class... None", "T, None...", f"dg::is_one_of<T, {_UNSIGNED}>"),
        _Trap(_OF_ONE, "class T", "T", _WHOLE_T),
        _Trap(_OF_TWO, "class T, class U", "T, U", f"({_WHOLE_T} && {_WHOLE_U}) || {_MIXED}"),
        _Trap("copysign", "class T, class U", "T, U", f"{_WHOLE_T} || {_WHOLE_U}"),
    )
    for name in trap.names.split()
}
_EXTENSION = re.compile(
    r"__(builtin_(?!expect$|assume|unreachable$)|sync_|atomic_)\w+|__int128|_Float16|(__)?typeof(__)?"
)
_MARK = "NVRTC has no "
_ERROR = re.compile(r"^(?!<devgraph>)(.+?:\d+):\d+: error: (.*)", re.MULTILINE)
_AMBIGUOUS = re.compile(r"call (?:of overloaded|to) '(\w+)(\(.*\))?' is ambiguous")


def traps(outline: CudaOutline, outermost: list[Entity], used: Collection[str]) -> Iterator[str]:
    """Yields the traps for a program that uses these built-ins."""
    yield f"#ifndef {WITHOUT_TRAPS[2:]}\n"
    for name in sorted(_TRAPS.keys() & used):
        _, head, params, condition = _TRAPS[name]
        yield f"template <{head}, dg::If<({condition})> = 0> void {name}({params});\n"
    for at, what in (*_mistakes(outline, used), *_host_code(outline, outermost)):
        yield f"{line_marker(outline.scanner.tokens[at])}#error {_MARK}{what}\n"
    yield "#endif\n"


def _mistakes(outline: CudaOutline, used: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yields the mistakes that the tokens alone show, each with what NVRTC lacks for it."""
    scanner, texts = outline.scanner, outline.scanner.texts
    for name in sorted(filter(_EXTENSION.fullmatch, used)):
        yield texts.index(name), name
    for at in scanner.find("__shared__"):
        if "=" in declaration_around(scanner, at).words:
            yield at, "initializers for __shared__ variables"
    constants = (each for each in outline.declarations if "__constant__" in each.words)
    for declared in (at for each in constants for at in outline.variables(each)):
        uses = [at for at in scanner.find(texts[declared]) if at != declared]
        # Anything else of the same name, such as a parameter, would follow a type or a `*`.
        if any(
            texts[at - 1] in ("*", "&", *TYPE_WORDS) or _follows_name(outline, at) for at in uses
        ):
            continue
        for at in uses:
            assigned = re.fullmatch(r"([-+*/%&|^]|<<|>>)?=|\+\+|--", texts[at + 1])
            if assigned and texts[at - 1] in (";", "{", "}", ")"):
                yield at, "way for a kernel to write a __constant__ variable"


def _host_code(outline: CudaOutline, outermost: list[Entity]) -> Iterator[tuple[int, str]]:
    """Yields the host's functions and variables. The program has only those that kernels name."""
    host = host_entities(outline.scanner, outermost, strict=True)
    everything = [each for outer in outermost for each in (outer, *outer.members)]
    # A kernel may mean another overload.
    on_device = {name for each in everything if each not in host for name in each.names}
    for each in everything:
        if each in host and each.names and each.names[0] not in on_device:
            yield each.declaration.span.start, f"host code: mark {each.names[0]} with __device__"


def _follows_name(outline: CudaOutline, at: int) -> bool:
    return outline.scanner.kind(at - 1) == "name" and outline.scanner.texts[at - 1] != "return"


def warnings_in(errors: str) -> tuple[str, ...]:
    """Returns a warning for each trap among a compiler's errors."""
    found = []
    for place, message in _ERROR.findall(errors):
        if _MARK in message:
            what = message.partition(_MARK)[2]
        elif (call := _AMBIGUOUS.match(message)) and call[1] in _TRAPS:
            what = f"{call[1]} for these types"
        else:
            continue
        found.append(f"{place}: cpu takes this, but cuda would not: {_MARK}{what}")
    return tuple(dict.fromkeys(found))
