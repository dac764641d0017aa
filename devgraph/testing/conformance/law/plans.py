"""Random graphs as plain data, and Hypothesis strategies for them.

Steps name their memory. "m0" and "m1" are device buffers and "host" is pinned. "p0" to "p2" are
buffer parameters, each bound to a window on "m0", "m1" or "m2", so that rebinding makes them
alias. "tmp" is the innermost scratch buffer. A number may be the parameter "start", "size" or
"salt".
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from hypothesis import strategies as st

POOL_SIZE, WINDOW_SIZE = 16, 8
POOLS = ("m0", "m1", "m2", "host")
WINDOWS = ("p0", "p1", "p2")
SCALARS = ("start", "size", "salt")


class Piece(NamedTuple):
    base: str
    start: int | str
    size: int | str


class Window(NamedTuple):
    pool: str
    offset: int


class Action(NamedTuple):
    """One node. Its edges are "inferred", "listed", listed through a "join", or "omitted"."""

    kind: str
    dest: Piece
    src: Piece | None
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
    result: Piece
    seeded: bool


class Child(NamedTuple):
    """A graph built apart. Its windows take `windows`; None, or a scalar left out, is unbound."""

    steps: tuple
    windows: tuple[str | None, ...]
    scalars: tuple[str, ...]


class Edit(NamedTuple):
    """A `set_*` call on one of the fields that no parameter drives: a new place, or a number."""

    choice: int
    place: Window
    number: int


class Patch(NamedTuple):
    bindings: dict
    edits: tuple[Edit, ...] = ()


class Case(NamedTuple):
    steps: tuple
    bindings: dict
    patches: list[Patch]


def _views(bases, sizes):
    starts = (0, 1, 2, 4, "start")
    return [Piece(*parts) for parts in itertools.product(bases, starts, sizes)]


def _copy(dest, src, edges):
    # Within one base, most copies would overlap in part whatever the bindings.
    if src.base == dest.base and src.start != dest.start:
        src = src._replace(base="host" if dest.base != "host" else "m0")
    return Action("copy", dest, src._replace(size=dest.size), edges=edges)


_BASES, _SIZES = ("p0", "p1", "tmp", "m0", "m1", "p2"), (4, 4, 1, 3, "size", "size", 0)
# Draws are what Hypothesis spends its time on, so each of these is a single one.
_VIEWS = st.sampled_from(_views(_BASES, _SIZES))
_ENDS = st.sampled_from(_views((*_BASES, "host"), _SIZES))
_RESULTS = st.sampled_from(_views(("m0", "p0", "tmp"), [4]))
_KINDS = st.sampled_from(["fold", "fold", "fold", "memset", "copy"])
_NESTINGS = st.sampled_from([Action, Scratch, Action, Scratch, Region, Child, Action])
_SALTS = st.sampled_from([1, 0, 0x01020304, "salt", "salt"])
_GRIDS = st.sampled_from([1, 1, 2, "size"])
_BOUND_WINDOWS = st.sampled_from(list(itertools.product([*WINDOWS, "tmp", None], repeat=3)))
_BOUND_SCALARS = st.sampled_from([SCALARS, (), ("salt",), ("start", "size")])
_WINDOW = st.sampled_from([Window(pool, at) for at in (0, 8, 1, 2, 4, 7) for pool in POOLS[:3]])
_VALUES = {
    **dict.fromkeys(WINDOWS, _WINDOW),
    "start": st.sampled_from(range(5)),
    "size": st.sampled_from([4, 0, 1, 2, 3]),
    "salt": st.sampled_from([1, 0, 7, 0x01020304, 2**32 - 1]),
}
_EDITS = st.builds(Edit, st.sampled_from(range(12)), _WINDOW, st.sampled_from([2, 0, 1]))


def _step(draw, edges, depth):
    nesting = draw(_NESTINGS) if depth else Action
    if nesting is Action:
        kind = draw(_KINDS)
        if kind == "copy":
            return _copy(draw(_ENDS), draw(_ENDS), draw(edges))
        if kind == "memset":
            return Action(kind, draw(_VIEWS), None, draw(_SALTS), edges=draw(edges))
        return Action(kind, draw(_VIEWS), draw(_VIEWS), draw(_SALTS), draw(_GRIDS), draw(edges))
    steps = tuple(_step(draw, edges, depth - 1) for _ in range(draw(st.integers(0, 3))))
    if nesting is Scratch:
        return Scratch(steps, draw(_RESULTS), draw(st.booleans()))
    if nesting is Region:
        return Region(steps, draw(st.booleans()))
    return Child(steps, draw(_BOUND_WINDOWS), draw(_BOUND_SCALARS))


def _patches(draw):
    """Patches come in runs that name the same parameters, since the engine specialises those."""
    patches = []
    for _ in range(draw(st.integers(2, 3))):
        names = [name for name in _VALUES if draw(st.booleans())]
        for _ in range(draw(st.sampled_from([3, 1, 4]))):
            bindings = {name: draw(_VALUES[name]) for name in names}
            count = draw(st.sampled_from([0, 0, 0, 0, 1, 2]))
            patches.append(Patch(bindings, tuple(draw(_EDITS) for _ in range(count))))
    return patches


@st.composite
def _steps(draw, edges, depth):
    return _step(draw, edges, depth)


@st.composite
def cases(draw, *, edges=("inferred",), depth=0):
    """Graphs with steps nested up to `depth`, their first bindings, and patches."""
    step = _steps(st.sampled_from(edges), depth)
    steps = draw(st.lists(step, min_size=3 if depth else 4, max_size=7 if depth else 14))
    bindings = {name: draw(values) for name, values in _VALUES.items()}
    return Case(tuple(steps), bindings, _patches(draw))
