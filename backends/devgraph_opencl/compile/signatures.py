"""Turns parameter declarations into `Param`s.

The driver's argument info leaves typedefs unresolved and has no sizes, and `clSetKernelArg` checks
none. Built-in types are read off the declaration; the compiler is asked about the others.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from devgraph.backend import Param
from devgraph.compiler import error_at
from devgraph_opencl.compile.declarations import (
    QUALIFIERS,
    TAGS,
    TYPE_WORDS,
    Declarations,
    Declared,
)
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


def refuse_objects(kernel: str, param: Declared) -> None:
    """Raises for a parameter that no devgraph value can fill."""
    if word := next(filter(_OBJECT.fullmatch, param.words), None):
        raise error_at(
            param.token,
            f"parameter '{param.name}' of kernel '{kernel}' has type {word}; devgraph has no "
            "images, samplers, pipes or device queues, so pass a __global pointer instead",
        )


def question(param: Declared, found: Declarations) -> Question | None:
    """Returns what `describe` must know from the compiler: size, alignment, and 2 if signed."""
    words = _type_words(param)
    plain = _built_in(words) and "__attribute__" not in param.words
    if plain or _is_opaque(words, found):
        return None
    pointer = param.base + " *" * (param.stars if param.space else 1)
    value = f"*({pointer})0"
    is_integer = "enum" in words or (words[-1:] and words[-1] in _WORD_SIZED)
    signed = f"1 + ((__typeof__({value}))-1 < 0)" if is_integer else "1"
    return f"sizeof({value})", f"__alignof__(__typeof__({value}))", signed


def describe(
    param: Declared,
    found: Declarations,
    type_name: str,
    const: bool,
    answers: Mapping[Question, Answer],
) -> Param:
    words = _type_words(param)
    dtype, size, lanes = _built_in(words) or (None, 0, 1)
    align = size or 1
    if asked := question(param, found):
        element = size // (4 if lanes == 3 else lanes)
        size, align, sign = answers[asked]
        if "enum" in words or (words and words[-1] in _WORD_SIZED):
            dtype = f"{'' if sign == 2 else 'u'}int{8 * size}"
        elif dtype and size % element:
            dtype, lanes = None, 1
        elif dtype and size != element * (4 if lanes == 3 else lanes):
            lanes = 3 if ("ext_vector_type", "(", "3") in _triples(param) else size // element
    if param.is_buffer:
        return Param("buffer", type_name, dtype, size, align, lanes, const, param.name)
    return Param(
        "local" if param.space else "value", type_name, dtype, size, align, lanes, False, param.name
    )


def _triples(param: Declared) -> list[tuple[str, str, str]]:
    return list(zip(param.words, param.words[1:], param.words[2:], strict=False))


def _type_words(param: Declared) -> list[str]:
    """Returns the words that name the value's or the pointee's type."""
    words, depth = [], 0
    for word in param.words:
        depth += (word == "(") - (word == ")")
        if not depth and word not in QUALIFIERS and word not in ("*", ")", "__attribute__"):
            words.append(word)
    return words


def _is_opaque(words: list[str], found: Declarations) -> bool:
    tagged = len(words) == 2 and words[0] in TAGS and words[1] != "{}"
    return words == ["void"] or (tagged and " ".join(words) not in found.complete)


def _built_in(words: list[str]) -> tuple[str, int, int] | None:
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
