"""Putting errors and warnings into words, for every layer above."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from devgraph.backend import ArgumentError

OWN_MODULES = (
    "devgraph.builder",
    "devgraph.engine",
    "devgraph.lang",
    "devgraph.lazy",
    "devgraph.runtime",
)


def bad_input(usual: type[BaseException], message: str) -> ArgumentError:
    """Returns an `ArgumentError` that is also of the class that Python or NumPy would raise."""
    return _argument_error(usual)(message)  # type: ignore[arg-type]


def refusal(error: Exception, message: str) -> ArgumentError:
    """Returns `bad_input` for another library's error, of its nearest built-in class."""
    usual: Any = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return bad_input(ValueError if issubclass(usual, UnicodeError) else usual, message)


@cache
def _argument_error(usual: type[BaseException]) -> type[ArgumentError]:
    if issubclass(ArgumentError, usual):
        return ArgumentError
    members = {
        "__module__": ArgumentError.__module__,
        # A KeyError would put its message in quotes.
        "__str__": Exception.__str__,
        "__reduce__": lambda error: (bad_input, (usual, str(error))),
    }
    return type("ArgumentError", (ArgumentError, usual), members)


@contextmanager
def using_file(deed: str, path: object) -> Iterator[None]:
    """Turns a failure to read or write a user's file into an `ArgumentError` of its class too."""
    try:
        yield
    except OSError as error:
        failure: Any = bad_input(type(error), f"cannot {deed} {path}: {error.strerror}")
        failure.errno, failure.strerror = error.errno, error.strerror
        failure.filename = error.filename
        raise failure from error
    except ValueError as error:
        raise ArgumentError(f"cannot {deed} {str(path)!r}: {error}") from error


def warn(message: str) -> None:
    """Gives a `RuntimeWarning` at the line of the nearest caller outside devgraph."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(OWN_MODULES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
