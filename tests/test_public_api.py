"""Released names and signatures keep working, and the reference lists them."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import devgraph as dg
from devgraph import lang, lazy

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
PINNED = Path(__file__).with_name("public_api.txt")


def signature(function):
    try:
        found = inspect.signature(function)
    except ValueError:
        return ""
    params = [
        param.replace(annotation=param.empty)
        for param in found.parameters.values()
        if param.name not in ("self", "cls") and not param.name.startswith("_")
    ]
    text = str(found.replace(parameters=params, return_annotation=found.empty))
    return re.sub(r"<class '([\w.]+)'>", r"\1", text)


def surface(module):
    """Yields a line for each public name, with its signature if it has one."""
    for name in module.__all__:
        value, label = getattr(module, name), f"{module.__name__}.{name}"
        if not inspect.isclass(value):
            yield label + (signature(value) if inspect.isfunction(value) else "")
            continue
        own = {key for base in value.__mro__ if "devgraph" in base.__module__ for key in vars(base)}
        made_by_users = dataclasses.is_dataclass(value) or name in CONSTRUCTED
        yield label + (signature(value) if made_by_users else "")
        for key in sorted(key for key in own if not key.startswith("_")):
            member = getattr(value, key)
            if inspect.isroutine(member):
                yield f"{label}.{key}{signature(member)}"
            elif not dataclasses.is_dataclass(value):
                yield f"{label}.{key}"


CONSTRUCTED = {"DeviceGroup", "GraphBuilder", "GraphCache"}
MODULES = (dg, dg.backend, lang, lazy, lazy.graph, lazy.random)


def test_the_public_names_and_signatures_are_the_pinned_ones():
    """Add lines for new names. Changing or removing a line breaks users' programs."""
    found = [line for module in MODULES for line in surface(module)]
    assert sorted(found) == PINNED.read_text().splitlines()


@pytest.mark.parametrize("line", list(surface(dg)))
def test_the_reference_has_every_name_of_the_core(line):
    name = line.partition("(")[0].rpartition(".")[2]
    assert re.search(rf"`[\w.]*\b{name}\b", PAGE.read_text())
