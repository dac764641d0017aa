"""Turns parameter declarations into `Param`s.

The driver's argument info leaves typedefs unresolved and has no sizes, and `clSetKernelArg` checks
none. Built-in types are read off the declaration; the compiler is asked about the others.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from devgraph.backend import Param
from devgraph.compiler.locations import error_at
from devgraph.compiler.read.scanner.dialects import OPENCL_C, TYPE_WORDS
from devgraph_opencl.compile.outline import Outline, Resolved
from devgraph_opencl.compile.programs import Answer, Question

_SCALARS = {
    "bool": ("bool", 1),
    "half": ("float16", 2),
    "float": ("float32", 4),
    "double": ("float64", 8),
    **{
        sign + name: (f"{sign}int{8 * size}", size)
        for sign in ("", "u")
        for name, size in (("char", 1), ("short", 2), ("int", 4), ("long", 8))
    },
}
_BUILT_IN = re.compile(rf"(?:atomic_)?({'|'.join(_SCALARS)})(2|3|4|8|16)?")
_WORD_SIZED = ("size_t", "ptrdiff_t", "intptr_t", "uintptr_t")
_OBJECT = re.compile(r"image[123]d_\w*t|sampler_t|pipe|queue_t")


def refuse_objects(kernel: str, param: Resolved) -> None:
    """Raises for a parameter that no devgraph value can fill."""
    if word := next(filter(_OBJECT.fullmatch, param.type), None):
        raise error_at(
            param.token,
            f"parameter '{param.name}' of kernel '{kernel}' has type {word}; devgraph has no "
            "images, samplers, pipes or device queues, so pass a __global pointer instead",
        )


def question(param: Resolved, outline: Outline) -> Question | None:
    """Returns what `describe` must know from the compiler: size, alignment, and 2 if signed."""
    words = param.type
    plain = _built_in(words) and not param.attributes
    if plain or _is_opaque(words, outline):
        return None
    pointer = param.base + " *" * (param.stars if param.space else 1)
    value = f"*({pointer})0"
    signed = f"1 + ((__typeof__({value}))-1 < 0)" if _is_other_integer(words) else "1"
    return f"sizeof({value})", f"__alignof__(__typeof__({value}))", signed


def describe(
    param: Resolved,
    outline: Outline,
    type_name: str,
    const: bool,
    answers: Mapping[Question, Answer],
) -> Param:
    words = param.type
    dtype, size, lanes = _built_in(words) or (None, 0, 1)
    align = size or 1
    if asked := question(param, outline):
        element = size // (4 if lanes == 3 else lanes)
        size, align, sign = answers[asked]
        if _is_other_integer(words):
            dtype = f"{'' if sign == 2 else 'u'}int{8 * size}"
        elif dtype and size % element:
            dtype, lanes = None, 1
        elif dtype and size != element * (4 if lanes == 3 else lanes):
            lanes = 3 if "ext_vector_type ( 3 " in param.attributes else size // element
    if param.is_buffer:
        return Param("buffer", type_name, dtype, size, align, lanes, const, param.name)
    return Param(
        "local" if param.space else "value", type_name, dtype, size, align, lanes, False, param.name
    )


def _is_other_integer(words: tuple[str, ...]) -> bool:
    """Whether a type is an integer whose size and sign only the compiler knows."""
    return "enum" in words or any(word in _WORD_SIZED for word in words)


def _is_opaque(words: tuple[str, ...], outline: Outline) -> bool:
    tagged = len(words) == 2 and words[0] in OPENCL_C.tags and words[1] != "{}"
    return words == ("void",) or (tagged and " ".join(words) not in outline.complete)


def _built_in(words: tuple[str, ...]) -> tuple[str, int, int] | None:
    """Returns the dtype, size and lanes of a scalar or vector type."""
    name = " ".join(words)
    if words and TYPE_WORDS.issuperset(words):
        sized = [word for word in words if word not in ("signed", "unsigned", "int")]
        name = ("u" if "unsigned" in words else "") + (" ".join(sized) or "int")
    match = _BUILT_IN.fullmatch(name)
    if not match:
        return None
    dtype, size = _SCALARS[match[1]]
    lanes = int(match[2] or 1)
    return dtype, size * (4 if lanes == 3 else lanes), lanes
