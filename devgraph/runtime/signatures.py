"""Parsing the signatures that users give for a vendor's binary."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from devgraph.backend import ArgumentError, Param, Signatures
from devgraph.compiler.read.scanner.declarations import declaration_from
from devgraph.compiler.read.scanner.declarators import declarator
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import tokenize_unexpanded
from devgraph.runtime.layout import as_dtype, describe

_BITS = {"char": 8, "short": 16, "int": 32, "long": 64, "longlong": 64}
# The elements of vectors, by the names that `uchar4` and `float3` are made of.
_ELEMENTS = {
    **{f"{sign}{name}": f"{sign}int{bits}" for sign in ("", "u") for name, bits in _BITS.items()},
    **dict.fromkeys(["half", "__half", "nv_half", "__nv_half"], "float16"),
    # NumPy has no bfloat16, so it is described by its bits. Pointers take ml_dtypes' type too.
    **dict.fromkeys(["nv_bfloat16", "__nv_bfloat16", "hip_bfloat16", "__hip_bfloat16"], "uint16"),
    "float": "float32",
    "double": "float64",
}
# Each type that has a name of one word: its scalar's dtype, and its number of lanes.
_NAMED = {
    **{name: (dtype, 1) for name, dtype in _ELEMENTS.items()},
    **{f"{name}{n}": (dtype, n) for name, dtype in _ELEMENTS.items() for n in (1, 2, 3, 4)},
    **{f"{dtype}_t": (dtype, 1) for dtype in _ELEMENTS.values() if "int" in dtype},
    **dict.fromkeys(["size_t", "uintptr_t"], ("uint64", 1)),
    **dict.fromkeys(["ssize_t", "ptrdiff_t", "intptr_t"], ("int64", 1)),
    **dict.fromkeys(["bool", "_Bool"], ("bool", 1)),
    **dict.fromkeys(["_Float16", "__fp16"], ("float16", 1)),
    **dict.fromkeys(["__nv_fp8_e4m3", "__nv_fp8_e5m2"], ("uint8", 1)),
    "__bf16": ("uint16", 1),
}
# C takes the words of an integer type in any order. These are sorted, and lack their sign.
_INTEGERS = {
    "char": 8,
    **dict.fromkeys(["short", "int short"], 16),
    **dict.fromkeys(["", "int"], 32),
    **dict.fromkeys(["long", "int long", "long long", "int long long"], 64),
}
_SIGNS = ("signed", "unsigned")
# An attribute could change a type, so none is passed over.
_DIALECT = CUDA_CXX._replace(
    qualifiers=CUDA_CXX.qualifiers | {"restrict", "global", "__global"}, attributes=frozenset()
)
# The outer tokens of a parameter that is understood, with "n" for each name and no qualifiers.
_SHAPE = re.compile(r"n+(\*n?|\[*)")
# A name that a macro or `using` defines, and the rest of a `typedef`, where each name ends a part.
_DEFINED = re.compile(r"(?:#\s*define\s+|(?<!\S)(?:-D|--define-macro=?)\s*|\busing\s+)(\w+)")
_TYPEDEF = re.compile(r"\btypedef\b[^;]*")
_NAMESPACE = re.compile(r"(?:::)?\b(?:cuda::)?std::")


def parse_signatures(signatures: object) -> Signatures:
    """Reads `{"saxpy": "float *y, const float *x, float a, int n"}`.

    A signature may also be a list with one entry per parameter: a declaration, a `Param`, or
    the NumPy dtype of a value, which is how a struct is given.
    """
    if not isinstance(signatures, Mapping):
        raise ArgumentError(f"signatures maps kernels to parameters, got {describe(signatures)}")
    parsed = {}
    for name, params in signatures.items():
        if not isinstance(name, str) or not name.isprintable():
            raise ArgumentError(f"a kernel's name is a printable str, got {describe(name)}")
        if isinstance(params, str):
            params = _split(params)
        if not isinstance(params, list | tuple):
            raise ArgumentError(
                f"the signature of {name!r} must be a str or a list, got {describe(params)}"
            )
        parsed[name] = tuple(_param(name, param) for param in params)
    return parsed


def read_signature(text: str, name: str, options: Sequence[str]) -> tuple[Param, ...] | None:
    """Returns the parameters of a kernel in C++ source, or None if they are in any doubt.

    The source is not preprocessed. So it must define the kernel once, with types that a signature
    may have, and no macro or alias in it or in the compiler's options may redefine their words.
    """
    scanner = Scanner(tokenize_unexpanded(text), CUDA_CXX)
    texts = scanner.texts
    found = [
        kernel.params
        for kernel in (declaration_from(scanner, at) for at in scanner.find("__global__"))
        if kernel.body is not None and kernel.name is not None and texts[kernel.name] == name
    ]
    if len(found) != 1 or (span := found[0]) is None:
        return None
    redefined = set(_DEFINED.findall("\n".join([text, *options])))
    for typedef in _TYPEDEF.findall(text):
        redefined.update(re.findall(r"(\w+)\s*(?:[,\[]|$)", typedef))
    if name in redefined or any(
        scanner.kind(at) == "pragma" or texts[at] in redefined for at in span
    ):
        return None
    params = tuple(map(_declared, _split(scanner.spell(span))))
    return None if None in params else tuple(filter(None, params))


def _split(text: str) -> list[str]:
    """Returns the declarations in a parameter list, which may be in parentheses."""
    scanner = Scanner(tokenize_unexpanded(text), _DIALECT)
    span = range(len(scanner.tokens))
    if scanner.texts[0] == "(" and scanner.closer[0] == span[-1]:
        span = scanner.inside(0)
    parts = [scanner.spell(part) for part in scanner.split(span)]
    return [] if parts == ["void"] else parts


def _param(kernel: str, given: object) -> Param:
    if isinstance(given, str):
        if param := _declared(given):
            return param
        raise ArgumentError(
            f"the signature of {kernel!r}: cannot read {given.strip()!r}. Use C's scalar types, "
            "vectors of up to 4, pointers to them, void*, or a NumPy dtype for a struct"
        )
    if isinstance(given, Param):
        if _is_sound(given):
            return given
        raise ArgumentError(f"the signature of {kernel!r}: {given!r} describes no parameter")
    if given is None:  # NumPy would take it for float64.
        raise ArgumentError(f"the signature of {kernel!r}: None describes no parameter")
    dtype = as_dtype(given)
    scalar = dtype.name if dtype.kind in "biuf" else None
    return Param("value", str(dtype), scalar, dtype.itemsize, dtype.alignment)


def _declared(text: str) -> Param | None:
    """Reads one declaration, with CUDA's layout for vectors. None if it is not understood."""
    scanner = Scanner(tokenize_unexpanded(text), _DIALECT)
    span, texts = range(len(scanner.tokens)), scanner.texts
    outer = (at for at in scanner.outer(span) if texts[at] not in _DIALECT.qualifiers)
    shape = "".join("n" if scanner.kind(at) == "name" else texts[at] for at in outer)
    found = declarator(scanner, span)
    if not _SHAPE.fullmatch(shape.replace("::", "n")) or any(
        texts[array.stop] != "]" for array in found.arrays
    ):
        return None
    name = None if found.name is None else texts[found.name]
    words = [_NAMESPACE.sub("", word) for word in found.type]
    spelled, tagged = " ".join(words), bool(words) and words[0] in ("struct", "class", "union")
    pointer = bool(found.pointers or found.arrays)
    qualifiers = [texts[at] for at in found.qualifiers if at in found.specifiers]
    const = pointer and "const" in qualifiers
    if pointer and (words == ["void"] or (tagged and len(words) > 1)):
        return Param("buffer", f"{spelled}*", None, 0, 1, const=const, name=name)
    dtype, lanes = _NAMED.get(spelled) or (_integer(words), 1)
    if dtype is None:
        return None
    element = np.dtype(dtype).itemsize
    size, align = element * lanes, element if lanes == 3 else min(element * lanes, 16)
    if pointer:
        return Param("buffer", f"{spelled}*", dtype, size, align, lanes, const, name)
    return Param("value", spelled, dtype, size, align, lanes, name=name)


def _integer(words: Sequence[str]) -> str | None:
    rest = sorted(word for word in words if word not in _SIGNS)
    bits = _INTEGERS.get(" ".join(rest))
    if not words or not bits or len(words) - len(rest) > 1:
        return None
    return f"{'u' if 'unsigned' in words else ''}int{bits}"


def _is_sound(param: Param) -> bool:
    """Whether a `Param` that the user made has fields which the checks on arguments can use."""
    numbers = param.size, param.align, param.lanes
    if not all(type(number) is int and 0 <= number < 1 << 31 for number in numbers):
        return False
    if not isinstance(param.type, str) or not isinstance(param.name, str | None):
        return False
    if param.kind not in ("buffer", "local", "value") or not isinstance(param.const, bool):
        return False
    if param.dtype is None:
        return True
    if not isinstance(param.dtype, str):
        return False
    filled = as_dtype(param.dtype).itemsize * param.lanes
    return param.kind != "value" or 0 < filled <= param.size
