"""Visiting recorded operations in an order in which they can run, with no recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from devgraph.lazy.trace.array import Application, Array


def walk(
    roots: Sequence[Array], inside: Callable[[Array], bool], seen: set[Application]
) -> Iterator[tuple[Array, Application]]:
    """Each operation that `roots` need, with one of its outputs, after those that it needs.

    The walk stops at an array that is not `inside`, and at what is in `seen`, which it adds to.
    """
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        array, ready = stack.pop()
        application = array._core.application
        if ready:
            assert application is not None
            yield array, application
        elif inside(array) and application is not None and application not in seen:
            seen.add(application)
            stack.append((array, True))
            stack += [(each, False) for each in reversed(application.inputs)]
