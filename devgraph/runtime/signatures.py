"""Parsing the signatures that users give for a vendor's binary."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, Param, Signatures
from devgraph.runtime.layout import as_dtype, describe

_SIGNED = {"char": "int8", "short": "int16", "int": "int32", "long": "int64"}
_FIXED = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SCALARS = {
    **_SIGNED,
    **{f"u{name}": f"u{dtype}" for name, dtype in _SIGNED.items()},
    **{f"unsigned {name}": f"u{dtype}" for name, dtype in _SIGNED.items()},
    **{f"{dtype}_t": dtype for dtype in _FIXED},
    "signed char": "int8",
    "unsigned": "uint32",
    "long long": "int64",
    "unsigned long long": "uint64",
    "size_t": "uint64",
    "bool": "bool",
    "half": "float16",
    "__half": "float16",
    "float": "float32",
    "double": "float64",
}
_IGNORED = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__global", "global"}
_VECTOR = re.compile(r"(u?(?:char|short|int|long)|half|float|double)([24])")


def parse_signatures(signatures: Any) -> Signatures:
    """Reads `{"saxpy": "float *y, const float *x, float a, int n"}`.

    A signature may also be a list with one entry per parameter: a declaration, a `Param`, or
    the NumPy dtype of a value, which is how a struct is given.
    """
    if not isinstance(signatures, Mapping):
        raise ArgumentError(f"signatures maps kernels to parameters, got {describe(signatures)}")
    parsed = {}
    for name, params in signatures.items():
        if isinstance(params, str):
            text = params.strip().removeprefix("(").removesuffix(")").strip()
            params = [] if text in ("", "void") else text.split(",")
        if not isinstance(name, str) or not isinstance(params, list | tuple):
            raise ArgumentError(
                f"the signature of {name!r} must be a str or a list, got {describe(params)}"
            )
        parsed[name] = tuple(_param(name, param) for param in params)
    return parsed


def _param(kernel: str, declared: Any) -> Param:
    if isinstance(declared, Param):
        return declared
    if not isinstance(declared, str):
        dtype = as_dtype(declared)
        scalar = dtype.name if dtype.kind in "biuf" else None
        return Param("value", str(dtype), scalar, dtype.itemsize, dtype.alignment)
    before, star, after = declared.partition("*")
    words = [word for word in before.split() if word not in _IGNORED]
    names = [word for word in after.split() if word not in _IGNORED]
    if not star and len(words) > 1 and words[-1] not in _SCALARS:
        names = [words.pop()]
    if words[-2:] in (["short", "int"], ["long", "int"]):
        words.pop()
    spelled = " ".join(words)
    const = bool(star) and "const" in before.split()
    name = names[0] if names else None
    vector = _VECTOR.fullmatch(spelled)
    element = _SCALARS.get(vector[1] if vector else spelled)
    if len(names) <= 1 and "*" not in after:
        if element is not None:
            lanes = int(vector[2]) if vector else 1
            size = np.dtype(element).itemsize * lanes
            kind: Any = "buffer" if star else "value"
            return Param(kind, spelled + star, element, size, min(size, 16), lanes, const, name)
        if star and words[:1] in (["void"], ["struct"]):
            return Param("buffer", spelled + star, None, 0, 1, const=const, name=name)
    raise ArgumentError(
        f"the signature of {kernel!r}: cannot read {declared.strip()!r}. Use C's scalar types, "
        "vectors of 2 or 4, pointers to them, void*, or a NumPy dtype for a struct"
    )
