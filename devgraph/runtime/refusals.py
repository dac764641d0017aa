"""Adds to a compiler's refusal what the user can do about it, for every backend alike."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from devgraph import backend
from devgraph.backend import CompileError, Error, Module, Source, UnsupportedError
from devgraph.compiler.read.selection import Selection
from devgraph.compiler.read.whole_files import survey

_MAX_TRIES = 8
_MAX_LISTED = 40
_UNSUPPORTED = re.compile(r"not support|unsupported")


def recover(driver: backend.Device, source: Source, error: Error) -> Module:
    """Raises `error` with advice, unless it is about a feature that no kernel reaches."""
    selection, missing = survey(source)
    advice = [
        f"The header <{name}> was not found, and was passed over. If device code needs it, pass "
        "its folder in include_dirs."
        for name in missing
    ]
    if selection and selection.kernels and source.kernels is None:
        everything = list(selection.kernels)
        if not _blamed(selection, everything, error) and _UNSUPPORTED.search(str(error)):
            with suppress(Error):
                return driver.compile(replace(source, kernels=tuple(everything)))
        if working := _working(driver, source, selection, error):
            listed = repr(working[:_MAX_LISTED])[:-1] + ", ..." * (len(working) > _MAX_LISTED)
            advice.append(f"These kernels compile without the others: kernels={listed}]")
    error.args = ("\n".join([str(error), *advice]),)
    raise error


def _working(
    driver: backend.Device, source: Source, selection: Selection, error: Error
) -> list[str]:
    """Leaves out the kernels that each error points to, until the rest compile."""
    names = list(selection.kernels)
    for _ in range(_MAX_TRIES):
        blamed = _blamed(selection, names, error)
        names = [name for name in names if name not in blamed]
        if not blamed or not names:
            break
        try:
            driver.compile(replace(source, kernels=tuple(names))).close()
        except (CompileError, UnsupportedError) as later:
            error = later
        except Error:
            break
        else:
            return names
    return []


def _blamed(selection: Selection, names: list[str], error: Error) -> set[str]:
    """Returns the kernels that reach a line which a message names, or else that it names itself."""
    lines = [line for line in str(error).splitlines() if "warning" not in line]
    places = {name: selection.places(name) for name in names}
    # An error inside a template or a built-in may be followed by the place that uses it.
    for chosen in ([line for line in lines if "error" in line], lines):
        found = (re.match(r"(.+?)[:(](\d+)[:)]", line) for line in chosen)
        named = {(match[1], int(match[2])) for match in found if match}
        if blamed := {name for name in names if not named.isdisjoint(places[name])}:
            return blamed
    return set(names).intersection(re.findall(r"""['"]([\w:]+)['"]""", str(error)))
