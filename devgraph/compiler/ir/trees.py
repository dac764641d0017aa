"""Walks and rewrites any tree of nodes. Nothing here recurses, so a tree may have any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, cast

from devgraph.compiler.ir.expressions import Node
from devgraph.compiler.ir.statements import Statement

_Result = TypeVar("_Result")
_Root = TypeVar("_Root", bound=Node)


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    for name in node.CHILDREN:
        held = getattr(node, name)
        if type(held) is tuple:
            found += held
        elif held is not None:
            found.append(held)
    return found


def walk(*roots: Node | None) -> Iterator[Node]:
    """Yields each root and all the nodes below it, in source order with parents first."""
    pending = [root for root in reversed(roots) if root]
    while pending:
        yield (node := pending.pop())
        if node.CHILDREN:
            pending += children(node)[::-1]


def statements_of(*roots: Statement) -> Iterator[Statement]:
    """Like `walk`, but it does not enter expressions."""
    pending = list(reversed(roots))
    while pending:
        yield (statement := pending.pop())
        pending += [part for part in reversed(children(statement)) if isinstance(part, Statement)]


def bottom_up(root: Node, combine: Callable[[Node, list[_Result]], _Result]) -> _Result:
    """Calls `combine(node, the results of its children)` on each node, and returns the root's."""
    order, pending = [], [root]
    while pending:
        node = pending.pop()
        below = children(node) if node.CHILDREN else ()
        order.append((node, len(below)))
        pending += below
    results: list[_Result] = []
    for node, count in reversed(order):
        start = len(results) - count
        results[start:] = [combine(node, results[start:])]
    return results.pop()


def rewrite(root: _Root, change: Callable[[Node], Node]) -> _Root:
    """Returns the tree with `change(node)` in place of each node. Unchanged parts are shared.

    `change` gets a node whose children are already rewritten, and returns it or another that can
    stand in its place. To put several statements in the place of one, return a `Compound`.
    """
    return cast(_Root, bottom_up(root, lambda node, below: change(_with_children(node, below))))


def _with_children(node: Any, below: list[Node]) -> Node:
    if below != children(node):
        new = iter(below)
        fields: dict[str, object] = {}
        for name in node.CHILDREN:
            held = getattr(node, name)
            if held:
                fields[name] = tuple(next(new) for _ in held) if type(held) is tuple else next(new)
        node = replace(node, **fields)
    return cast(Node, node)
