"""Places in the user's source, and the errors and line markers that name them."""

from __future__ import annotations

import re
from typing import NamedTuple, Protocol

from devgraph.backend import CompileError


class Location(NamedTuple):
    file: str
    line: int


class Located(Protocol):
    """A `Location`, or a token."""

    @property
    def file(self) -> str: ...
    @property
    def line(self) -> int: ...


def error_at(at: Located, message: str) -> CompileError:
    """Returns an error worded as a compiler would, for the caller to raise."""
    return CompileError(f"{at.file}:{at.line}: error: {message}")


def too_deep(at: Located) -> CompileError:
    """Returns the error to raise in place of a `RecursionError`."""
    cause = "the source nests too deeply for what is left of Python's stack"
    return error_at(at, f"{cause}: simplify it, or raise the limit with sys.setrecursionlimit")


def line_marker(at: Located) -> str:
    """Returns the directive that puts the next line at this place."""
    file = re.sub(r'["\\\x00-\x1f\x85\u2028\u2029\ud800-\udfff]', "_", at.file)
    return f'#line {at.line} "{file}"\n'
