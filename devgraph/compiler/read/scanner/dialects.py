"""The words that the scanner must know. One language's keyword may be a plain name in another."""

from __future__ import annotations

import re
from typing import NamedTuple

CONST = frozenset(["const", "__const", "__const__"])
# The keywords that combine into one type, as in `unsigned long int`.
TYPE_WORDS = frozenset([
    "signed", "unsigned", "char", "short", "int", "long", "float", "double", "_Complex", "__int128",
])  # fmt: skip
# These make a type of what follows them in parentheses.
TYPE_OPERATORS = frozenset(["decltype", "typeof", "__typeof", "__typeof__", "_Atomic"])
# The words of OpenCL C for what some backend lacks: images and other objects, and assembly.
OPENCL_OBJECTS = re.compile(
    r"image[123]d\w*_t|(read|write)_image\w+|(sampler|(clk_)?event|queue)_t|pipe|(__)?asm(__)?"
)

_QUALIFIERS = CONST | {
    "volatile", "__volatile__", "__restrict", "__restrict__", "register", "typedef", "static",
    "extern", "inline",
}  # fmt: skip
_ATTRIBUTES = frozenset(["__attribute__", "__attribute", "_Alignas", "[["])
_SPACES = ("global", "constant", "local", "private", "generic", "read_only", "write_only")


class Dialect(NamedTuple):
    """A language of the C family.

    Attributes:
        qualifiers: The words of a declaration that are neither part of its type's name nor what it
            declares. Storage classes count.
        tags: The words that introduce a type, as `struct` does.
        attributes: The words that the scanner passes over, along with their brackets.
        is_cxx: Whether there are namespaces, templates and operator functions.
    """

    qualifiers: frozenset[str]
    tags: frozenset[str]
    attributes: frozenset[str]
    is_cxx: bool


OPENCL_C = Dialect(
    qualifiers=_QUALIFIERS | {"restrict", *_SPACES, *(f"__{word}" for word in _SPACES)},
    tags=frozenset(["struct", "union", "enum"]),
    attributes=_ATTRIBUTES,
    is_cxx=False,
)
CUDA_CXX = Dialect(
    qualifiers=_QUALIFIERS | {
        "constexpr", "template", "typename", "__device__", "__host__", "__constant__",
        "__shared__", "__managed__", "__grid_constant__",
    },
    tags=OPENCL_C.tags | {"class"},
    attributes=_ATTRIBUTES | {
        "alignas", "__align__", "__builtin_align__", "__declspec", "__launch_bounds__",
        "__cluster_dims__", "__maxnreg__",
    },
    is_cxx=True,
)  # fmt: skip
