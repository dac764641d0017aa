"""Matching the nested tuples, lists and dicts that users give with each other."""

from __future__ import annotations

from typing import Any

from devgraph.backend import ArgumentError
from devgraph.runtime import trees
from devgraph.runtime.layout import describe


def leaves_like(message: str, tree: object, structure: trees.Structure) -> list[Any]:
    """The leaves of `tree` in the order of `structure`, as a dict's keys may come in any order."""
    leaves, own = trees.flatten(tree)
    if own == structure:
        return leaves
    wanted, paths = trees.paths(structure, "_"), trees.paths(own, "_")
    if sorted(paths) != sorted(wanted):
        raise ArgumentError(f"{message}: expected {', '.join(wanted)}, got {', '.join(paths)}")
    by_path = dict(zip(paths, leaves, strict=True))
    return [by_path[path] for path in wanted]


def spread(what: str, option: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, the leaf of `option` that stands for it or for a container of it."""
    leaves, structure = trees.flatten(tree)
    if trees.flatten(option)[1] is None:
        return [option] * len(leaves)
    keys, own = _keys(tree) if structure else None, _keys(option)
    if keys is None or keys != own:
        found = f"the keys {list(keys)}" if isinstance(tree, dict) and keys else None
        found = found or ("a single value" if keys is None else f"{len(keys)} entries")
        raise ArgumentError(f"{what} is {describe(option)}, which does not match {found}")
    return [leaf for key in keys for leaf in spread(f"{what}[{key!r}]", option[key], tree[key])]


def _keys(container: Any) -> Any:
    return container.keys() if isinstance(container, dict) else range(len(container))
