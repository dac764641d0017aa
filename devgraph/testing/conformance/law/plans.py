"""Random graphs as plain data.

Steps name their memory. "m0", "m1" and "flags" are device buffers and "host" is pinned. "p0" to
"p2" are buffer parameters, each bound to a window on "m0", "m1" or "m2", so that rebinding makes
them alias. "flag" is a parameter of one word. "tmp" is the innermost scratch buffer. A number may
be the parameter "start", "size" or "salt", or the name of one of the `FORMULAS`.
"""

from __future__ import annotations

from typing import NamedTuple

POOL_SIZE, WINDOW_SIZE = 16, 8
POOLS = ("m0", "m1", "m2", "host", "flags")
WINDOWS = ("p0", "p1", "p2")
BUFFER_PARAMS = (*WINDOWS, "flag")
SCALARS = ("start", "size", "salt")

# Each takes something with `equal`, `minimum` and `maximum`, and then "start" and "size".
FORMULAS = {
    "size - 1": lambda _, start, size: size - 1,
    "size - start": lambda _, start, size: size - start,
    "size < start": lambda _, start, size: size < start,
    "size <= 2": lambda _, start, size: size <= 2,
    "start > 1": lambda _, start, size: start > 1,
    "size >= start": lambda _, start, size: size >= start,
    "size equals 4": lambda math, start, size: math.equal(size, 4),
    "at most 2": lambda math, start, size: math.minimum(size, 2),
    "excess": lambda math, start, size: math.maximum(size - start, 0),
    "1 or 2": lambda _, start, size: 2 ** (start % 2),
    # A word that is zero after it has been multiplied by 4 "size" times, and no sooner.
    "countdown": lambda _, start, size: 4 ** (16 - size) % 2**32,
}


class Piece(NamedTuple):
    base: str
    start: int | str
    size: int | str


class Window(NamedTuple):
    pool: str
    offset: int
    size: int = WINDOW_SIZE


class Action(NamedTuple):
    """One node with no body: a "fold", a "memset", a "copy" or one of the `HOST_STEPS`.

    Its edges are "inferred", "listed", listed through a "join", "omitted", or those of a recording
    "context".
    """

    kind: str
    dest: Piece
    src: Piece | None
    salt: int | str = 0
    grid: int | str = 1
    edges: str = "inferred"


# Whether each kind of host step writes its `dest` and its `src`. It gets the others read-only.
HOST_STEPS = {"host fold": (True, False), "host mix": (True, True), "host look": (False, False)}


class Flag(NamedTuple):
    """One element of some words that are seen as `dtype`."""

    words: Piece
    dtype: str
    element: int


class Control(NamedTuple):
    """A "while", an "if" or a "repeat".

    `number` is the limit of a "while", the count of a "repeat", or the condition of an "if" that
    has no flag. An "if" has a second body where it has an `otherwise`.
    """

    kind: str
    flag: Flag | None
    number: int | str | None
    bodies: tuple[tuple, ...]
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
    """A graph built apart. Its windows take `windows`, and `others` names its other bindings.

    A window that takes None, or another parameter that is left out, is unbound.
    """

    steps: tuple
    windows: tuple[str | None, ...]
    others: tuple[str, ...]


class Frozen(NamedTuple):
    """Steps that keep these bindings, as a body does in a graph that is patched by position."""

    steps: tuple
    bindings: dict


class Edit(NamedTuple):
    """A `set_*` call on one of the fields that no parameter drives: a new place, or a number."""

    choice: int
    place: Window
    number: int


class Patch(NamedTuple):
    """One with `check` has no bindings, and calls `graph.check` in place of a replay."""

    bindings: dict
    edits: tuple[Edit, ...] = ()
    debug: bool = False
    check: bool = False


class Case(NamedTuple):
    steps: tuple
    bindings: dict
    patches: list[Patch]


def all_steps(steps):
    """Yields the steps and all those inside them."""
    for step in steps:
        yield step
        if not isinstance(step, Action):
            for inner in step.bodies if isinstance(step, Control) else [step.steps]:
                yield from all_steps(inner)
