"""Lowered nodes: the plain data that a backend runs.

The core has validated all of it. An address is an integer, additive within one allocation, and 0
is the null pointer. `deps` are indices of earlier nodes in the same list, without repeats.
Records are never changed after they are handed over, so a backend may keep them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Dims = tuple[int, int, int]


class LaunchOptions(NamedTuple):
    """Rarely used launch settings. Only those that `DeviceInfo` offers are ever set."""

    shared_bytes: int = 0
    cluster: Dims | None = None
    attributes: tuple[tuple[str, int], ...] = ()


class Kernel(NamedTuple):
    """A launch of `grid` work-groups with `block` work-items each.

    `bufs` are the "buffer" parameters in declared order and `vals` the others: a value's packed
    bytes, or the int size in bytes, possibly 0, of a "local" one.

    Any two `bufs` may overlap, wholly or in part, even a `const` one and a writable one. A buf may
    start at any multiple of its parameter's alignment, so at an odd byte for a pointer to `char`.
    """

    handle: Any
    grid: Dims
    block: Dims
    bufs: tuple[int, ...]
    vals: tuple[bytes | int, ...]
    deps: tuple[int, ...] = ()
    options: LaunchOptions = LaunchOptions()


class Copy(NamedTuple):
    """A copy between ranges that do not overlap. Either side, or both, may be pinned memory.

    Its bufs are `(dest, src)` and its vals `(nbytes,)`.
    """

    dest: int
    src: int
    nbytes: int
    deps: tuple[int, ...] = ()


class Memset(NamedTuple):
    """`repeats` copies of `pattern` in device memory. Any pattern length and alignment can occur.

    Its bufs are `(dest,)` and its vals `(pattern, repeats)`.
    """

    dest: int
    pattern: bytes
    repeats: int
    deps: tuple[int, ...] = ()


class Empty(NamedTuple):
    """No work: it only passes on the order of its `deps`."""

    deps: tuple[int, ...] = ()


NO_LIMIT = 2**63 - 1
"""The most passes that a `Loop` can be given. It stands for a loop that only its flag ends."""


class Loop(NamedTuple):
    """Runs `bodies[0]` while its flag is set, and at most `vals[0]` times, which may be 0.

    The flag is the `flag_bytes` bytes of device memory at `bufs[0]`. There are 1, 2, 4 or 8, at
    a multiple of their number, and the flag is set unless all are zero. It is read before each
    pass. A loop with no bufs has no flag, and runs exactly `vals[0]` times.

    A body is a list of nodes, possibly none, whose `deps` count within it. It starts after the
    loop's own `deps`, and each pass ends before the next starts or the flag is read.
    """

    bufs: tuple[int, ...]
    vals: tuple[int]
    flag_bytes: int
    bodies: Sequence[Sequence[Node]]
    deps: tuple[int, ...] = ()


class Branch(NamedTuple):
    """Runs `bodies[0]` if its flag is set, and otherwise `bodies[1]`, which may have no nodes.

    It has either one buf, a flag as in a `Loop`, or one val, which is 1 for set and 0 for not.
    The flag is read once, so the first body may clear it.
    """

    bufs: tuple[int, ...]
    vals: tuple[int, ...]
    flag_bytes: int
    bodies: Sequence[Sequence[Node]]
    deps: tuple[int, ...] = ()


class Child(NamedTuple):
    """Runs `graph`, a `ForeignGraph` from the device's own `Interop.adopt`. It has no sites."""

    graph: Any
    deps: tuple[int, ...] = ()


Node = Kernel | Copy | Memset | Empty | Loop | Branch | Child

Field = Literal["buf", "val", "dims"]


class Site(NamedTuple):
    """A place that a patch writes: a position among a node's bufs or vals, or its dims (0).

    `node` is a place in `all_nodes`, which is the node's index unless it lies in a body.
    """

    node: int
    field: Field
    position: int


def bodies_of(node: Node) -> Sequence[Sequence[Node]]:
    """Returns the lists of nodes that a node holds. Most kinds hold none."""
    return getattr(node, "bodies", ())


def all_nodes(nodes: Sequence[Node]) -> Sequence[Node]:
    """Returns `nodes`, followed by `all_nodes` of each of their bodies in turn.

    If there is no loop or branch among them, it returns the very sequence that it was given.
    """
    for kind in set(map(type, nodes)):
        if hasattr(kind, "bodies"):
            bodies = [body for node in nodes for body in bodies_of(node)]
            return [*nodes, *(each for body in bodies for each in all_nodes(body))]
    return nodes


def is_zero_sized(node: Node) -> bool:
    """Whether a kernel, copy or memset has nothing to do."""
    if isinstance(node, Kernel):
        return 0 in node.grid
    if isinstance(node, Copy):
        return node.nbytes == 0
    return isinstance(node, Memset) and node.repeats == 0


def patched(node: Node, field: Field, position: int, value: Any) -> Node:
    """Returns `node` with one site changed. The value of "dims" is `(grid, block)`."""
    if isinstance(node, (Copy, Memset, Empty)):
        if field == "val":
            position += 2 if isinstance(node, Copy) else 1
        return node._replace(**{node._fields[position]: value})
    # Every other kind of node keeps its bufs and vals in two tuples, as a kernel does.
    assert not isinstance(node, Child)
    if field == "dims":
        assert isinstance(node, Kernel)
        grid, block = value
        return node._replace(grid=grid, block=block)
    if field == "buf":
        return node._replace(bufs=(*node.bufs[:position], value, *node.bufs[position + 1 :]))
    vals: Any = (*node.vals[:position], value, *node.vals[position + 1 :])
    return node._replace(vals=vals)
