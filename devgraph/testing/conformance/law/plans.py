"""Random graphs as plain data, and Hypothesis strategies for them.

Steps name their memory. "m0" and "m1" are device buffers and "host" is pinned. "p0" to "p2" are
buffer parameters, each bound to a window on "m0", "m1" or "m2", so that rebinding makes them
alias. "tmp" is the innermost scratch buffer. A number may be the parameter "start", "size" or
"salt".
"""

from __future__ import annotations

from typing import NamedTuple

from hypothesis import strategies as st

POOL_SIZE, WINDOW_SIZE = 16, 8
POOLS = ("m0", "m1", "m2", "host")
WINDOWS = ("p0", "p1", "p2")
SCALARS = ("start", "size", "salt")


class View(NamedTuple):
    base: str
    start: int | str
    size: int | str


class Window(NamedTuple):
    pool: str
    offset: int


class Op(NamedTuple):
    """One node. Its edges are "inferred", "listed", listed through a "join", or "omitted"."""

    kind: str
    dest: View
    src: View | None
    salt: int | str = 0
    grid: int | str = 1
    edges: str = "inferred"


class Region(NamedTuple):
    """With `listed`, the region's own deps stand in for its nodes' edges to the outside."""

    steps: tuple
    listed: bool


class Scratch(NamedTuple):
    """Steps with a new "tmp", which is filled before them and folded into `result` after."""

    steps: tuple
    result: View
    seeded: bool


class Child(NamedTuple):
    """A graph built apart. Its windows take `windows`; None, or a scalar left out, is unbound."""

    steps: tuple
    windows: tuple[str | None, ...]
    scalars: tuple[str, ...]


class Case(NamedTuple):
    steps: tuple
    bindings: dict
    patches: list[dict]


def _views(bases, sizes):
    return st.builds(View, st.sampled_from(bases), st.sampled_from([0, 1, 2, 4, "start"]), sizes)


def _ops(edges):
    bases = ("p0", "p1", "tmp", "m0", "m1", "p2")
    sizes = st.sampled_from([4, 1, 2, 3, "size", "size", 0])
    views, salts = _views(bases, sizes), st.sampled_from([1, 0, 0x01020304, "salt", "salt"])
    grids, edges = st.sampled_from([1, 1, 2, "size"]), st.sampled_from(edges)
    folds = st.builds(Op, st.just("fold"), views, views, salts, grids, edges)
    fills = st.builds(Op, st.just("memset"), views, st.none(), salts, edges=edges)

    def copy(dest, src, edges):
        # Within one base, most copies would overlap in part whatever the bindings.
        if src.base == dest.base and src.start != dest.start:
            src = src._replace(base="host" if dest.base != "host" else "m0")
        return Op("copy", dest, src._replace(size=dest.size), edges=edges)

    ends = _views((*bases, "host"), sizes)
    # `one_of` drops repeats, so the weights go through `sampled_from`.
    kinds = [folds, folds, folds, fills, st.builds(copy, ends, ends, edges)]
    return st.sampled_from(range(len(kinds))).flatmap(kinds.__getitem__)


def _steps(step, least, most):
    return st.lists(step, min_size=least, max_size=most).map(tuple)


def _nested(ops, depth):
    if depth == 0:
        return ops
    inner = _steps(_nested(ops, depth - 1), 0, 3)
    windows = st.tuples(*[st.sampled_from([*WINDOWS, "tmp", None])] * len(WINDOWS))
    scalars = st.sampled_from([SCALARS, (), ("salt",), ("start", "size")])
    return st.one_of(
        ops,
        st.builds(Scratch, inner, _views(("m0", "p0", "tmp"), st.just(4)), st.booleans()),
        st.builds(Region, inner, st.booleans()),
        st.builds(Child, inner, windows, scalars),
    )


_window = st.builds(Window, st.sampled_from(POOLS[:3]), st.sampled_from([0, 8, 1, 2, 4, 7]))
_VALUES = {
    **dict.fromkeys(WINDOWS, _window),
    "start": st.integers(0, 4),
    "size": st.integers(0, 4),
    "salt": st.integers(0, 2**31),
}


def cases(*, edges=("inferred",), depth=0):
    """Graphs with steps nested up to `depth`, their first bindings, and patches."""
    patches = st.lists(st.fixed_dictionaries({}, optional=_VALUES), min_size=2, max_size=5)
    steps = _steps(_nested(_ops(edges), depth), 3, 6 if depth else 12)
    return st.builds(Case, steps, st.fixed_dictionaries(_VALUES), patches)
