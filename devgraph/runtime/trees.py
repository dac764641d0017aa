"""Nested containers, as a list of leaves and a hashable structure."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

from devgraph.runtime.keys import key_of
from devgraph.runtime.messages import bad_input

Structure: TypeAlias = (
    tuple[type, tuple["Structure", ...], tuple[Any, ...] | None, tuple[Hashable, ...] | None] | None
)
"""None for a leaf. A container has its type and its children. A dict also has its names, and the
names' keys, which tell apart names that Python calls equal, such as 2 and 2.0."""

Opens: TypeAlias = Callable[[Any], bool]
"""Says whether to look into a tuple, list or dict. If not, it is a leaf like any other value."""

_CONTAINERS = (tuple, list, dict)


def _is_plain_container(node: object) -> bool:
    kind = type(node)
    return kind in _CONTAINERS or (isinstance(node, tuple) and hasattr(kind, "_make"))


def flatten(tree: object, opens: Opens = _is_plain_container) -> tuple[list[Any], Structure]:
    """By default, it looks into tuples, named tuples, lists and dicts, but no other subclass."""
    leaves: list[Any] = []
    try:
        if isinstance(tree, _CONTAINERS) and opens(tree):
            return leaves, _flatten(tree, opens, leaves)
    except RecursionError:
        message = f"this {type(tree).__name__} holds itself, or is nested too deeply"
        raise bad_input(RecursionError, message) from None
    return [tree], None


def _flatten(node: Any, opens: Opens, leaves: list[Any]) -> Structure:
    kind = type(node)
    children: list[Structure] = []
    for child in node.values() if kind is dict else node:
        if isinstance(child, _CONTAINERS) and opens(child):
            children.append(_flatten(child, opens, leaves))
        else:
            children.append(None)
            leaves.append(child)
    if kind is dict:
        return kind, tuple(children), tuple(node), tuple(map(key_of, node))
    return kind, tuple(children), None, None


def unflatten(structure: Structure, leaves: Iterator[Any], sequence: type | None = None) -> Any:
    """Puts `leaves` into new containers. `sequence` replaces the type of each list and tuple."""
    if structure is None:
        return next(leaves)
    kind, children, names, _ = structure
    items = [unflatten(child, leaves, sequence) for child in children]
    if names is not None:
        return dict(zip(names, items, strict=True))
    return (sequence or getattr(kind, "_make", kind))(items)


def paths(structure: Structure, name: str) -> list[str]:
    """Returns the way to each leaf of a tree called `name`, such as "xs[0]"."""
    if structure is None:
        return [name]
    _, children, names, _ = structure
    found = []
    for place, child in enumerate(children):
        path = f"{name}[{names[place] if names else place!r}]"
        found += paths(child, path) if child else [path]
    return found
