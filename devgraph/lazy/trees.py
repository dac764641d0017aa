"""Nested tuples, lists and dicts, as a list of leaves and a hashable structure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None
"""None for a leaf, else a container's type, its keys if it is a dict, and its children."""


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(node: Any, leaves: list[Any]) -> Structure:
    kind = type(node)
    if kind is tuple or kind is list or (isinstance(node, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([_flatten(child, leaves) for child in node])
    if kind is dict:
        return kind, tuple(node), tuple([_flatten(child, leaves) for child in node.values()])
    leaves.append(node)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)
