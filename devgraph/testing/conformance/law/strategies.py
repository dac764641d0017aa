"""Hypothesis strategies for plans.

Hypothesis spends its time on draws, so each choice is a single draw from a list.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from devgraph.testing.conformance.law.plans import (
    HOST_STEPS,
    POOLS,
    SCALARS,
    WINDOWS,
    Action,
    Case,
    Child,
    Control,
    Edit,
    Flag,
    Patch,
    Piece,
    Region,
    Scratch,
    Window,
)

# The kinds of step that a plan may have. One that is listed twice is drawn twice as often.
PLAIN = ("fold", "fold", "fold", "memset", "copy")
HOSTS = ("host", "host")
GROUPS = ("scratch", "child", "scratch", "region")
CONTROL = ("while", "if", "repeat", "while", "if")


def _views(bases, sizes):
    starts = (0, 1, 2, 4, "start")
    return [Piece(*parts) for parts in itertools.product(bases, starts, sizes)]


_BASES, _SIZES = ("p0", "p1", "tmp", "m0", "m1", "p2"), (4, 4, 1, 3, "size", "size", 0)
_VIEWS = st.sampled_from(_views(_BASES, _SIZES))
_ENDS = st.sampled_from(_views((*_BASES, "host"), _SIZES))
_RESULTS = st.sampled_from(_views(("m0", "p0", "tmp"), [4]))
_HOST_STEPS = st.sampled_from(list(HOST_STEPS))
_SALTS = st.sampled_from([1, 0, 0x01020304, "salt", "salt"])
_GRIDS = st.sampled_from([1, 1, 2, "size"])
_LENGTHS = st.sampled_from([1, 2, 1, 0, 2, 3, 1, 2])
_BOUND_WINDOWS = st.sampled_from(list(itertools.product([*WINDOWS, "tmp", None], repeat=3)))
_BOUND_OTHERS = st.sampled_from([(*SCALARS, "flag"), (), ("salt", "flag"), ("start", "size")])

# "size - 1" is sometimes negative, and must then be refused.
_COUNTS = [2, "size", 3, "at most 2", 0, "excess", 1, "1 or 2", "size", "size - 1"]
_REPEATS = st.sampled_from(_COUNTS)
_LIMITS = st.sampled_from([each for count in _COUNTS for each in (None, count)])
_COMPARISONS = ["size < start", "size <= 2", "start > 1", "size >= start", "size equals 4"]
# None stands for a flag in memory.
_CONDITIONS = st.sampled_from(
    [each for number in [*_COMPARISONS, "salt", 7, "size - start", 0] for each in (None, number)]
)
_FLAG_BASES = st.sampled_from(["tmp", "flag", "flags", "tmp", "flag", "flags", "p0", "m0"])
_FLAG_ELEMENTS = st.sampled_from(
    [
        *[("uint32", 0), ("int8", 3), ("int64", 0), ("uint16", 1), ("bool", 0), ("int32", 0)],
        *[("uint8", 1), ("uint64", 0), ("int16", 0)],
    ]
)
# After how many passes a flag is clear, and what clears it. With None, nothing is added to set the
# flag, or to clear it. A node whose body leaves its flag alone has edges for the flag's sake only.
_PASSES = {
    "while": st.sampled_from([2, "size", 3, 1, 0, 2, "size", None]),
    "if": st.sampled_from(["size", 1, 0, 1, 0, None]),
}
_TICKS = {
    "while": st.sampled_from(["host fold", "copy", "fold", None, "memset", "host fold", None]),
    "if": st.sampled_from([None, "memset", None, "fold", "host fold"]),
}
# With this salt, folding a word into itself multiplies it by 4. So it is zero within 16 passes.
_TIMES_FOUR = 2**32 - 1

_WINDOW = st.sampled_from([Window(pool, at) for at in (0, 8, 1, 2, 4, 7) for pool in POOLS[:3]])
_FLAG_WORDS = [("flags", 12), ("flags", 13), ("flags", 1), ("m0", 2), ("m2", 9), ("flags", 3)]
_VALUES = {
    **dict.fromkeys(WINDOWS, _WINDOW),
    "flag": st.sampled_from([Window(pool, at, 1) for pool, at in _FLAG_WORDS]),
    "start": st.sampled_from(range(5)),
    "size": st.sampled_from([4, 0, 1, 2, 3]),
    "salt": st.sampled_from([1, 0, 7, 0x01020304, 2**32 - 1]),
}
_PATCHED = st.sampled_from(
    sorted(
        (names for n in range(len(_VALUES) + 1) for names in itertools.combinations(_VALUES, n)),
        key=lambda names: abs(len(names) - 3),
    )
)
_RUNS = st.sampled_from([3, 1, 4])
# The number of edits in a patch, and whether it is replayed with `debug`.
_EXTRAS = st.sampled_from([*[(0, False)] * 8, *[(1, False), (2, False)] * 2, (1, True)])
_EDITS = st.builds(Edit, st.sampled_from(range(12)), _WINDOW, st.sampled_from([2, 0, 1]))


class _Menu(NamedTuple):
    """What to draw from. `kinds[depth]` is for steps that may hold `depth` more levels."""

    kinds: list[st.SearchStrategy]
    edges: st.SearchStrategy
    has_hosts: bool


def _steps(draw, menu, depth):
    """Returns one step, after the steps that set its flag if it has one."""
    kind = draw(menu.kinds[depth])
    if kind in (*PLAIN, *HOSTS):
        return (_action(draw, kind, draw(menu.edges)),)
    body = _body(draw, menu, depth)
    if kind == "scratch":
        return (Scratch(body, draw(_RESULTS), draw(st.booleans())),)
    if kind == "region":
        return (Region(body, draw(st.booleans())),)
    if kind == "child":
        return (Child(body, draw(_BOUND_WINDOWS), draw(_BOUND_OTHERS)),)
    number = draw({"while": _LIMITS, "if": _CONDITIONS, "repeat": _REPEATS}[kind])
    otherwise = (_body(draw, menu, depth),) if kind == "if" and draw(st.booleans()) else ()
    flag, setting, tick = None, (), ()
    if kind == "while" or number is None:
        flag, setting, tick = _countdown(draw, menu, depth, kind, number)
    return (*setting, Control(kind, flag, number, (body + tick, *otherwise), draw(menu.edges)))


def _body(draw, menu, depth):
    return tuple(step for _ in range(draw(_LENGTHS)) for step in _steps(draw, menu, depth - 1))


def _action(draw, kind, edges):
    if kind == "fold":
        return Action(kind, draw(_VIEWS), draw(_VIEWS), draw(_SALTS), draw(_GRIDS), edges)
    if kind == "memset":
        return Action(kind, draw(_VIEWS), None, draw(_SALTS), edges=edges)
    dest, src = draw(_ENDS), draw(_ENDS)
    if kind == "host":
        # Two views of one base often overlap.
        src = src._replace(base=dest.base) if draw(st.booleans()) else src
        return Action(draw(_HOST_STEPS), dest, src, draw(_SALTS), edges=edges)
    # Within one base, most copies would overlap in part whatever the bindings.
    if src.base == dest.base and src.start != dest.start:
        src = src._replace(base="host" if dest.base != "host" else "m0")
    return Action(kind, dest, src._replace(size=dest.size), edges=edges)


def _countdown(draw, menu, depth, kind, limit):
    """Returns a flag, steps that set it, and steps that clear it after some passes.

    Each depth has words of its own in "flags". A flag elsewhere is open to the other steps, which
    may keep it set for ever. The model finds that out, and such a replay is never made.
    """
    base, (dtype, element), edges = draw(_FLAG_BASES), draw(_FLAG_ELEMENTS), draw(menu.edges)
    bits = 8 if dtype == "bool" else int(dtype.lstrip("uint"))
    if bits == 64 and base in ("flag", "p0"):
        base = "flags"  # A parameter may be bound to an odd word.
    at = {"flags": 2 * depth - 1, "flag": 0, "tmp": 7, "p0": "start", "m0": 9}[base]
    word, spare = Piece(base, at, 1), Piece("flags", 8 + depth, 1)
    words = Piece(base, at - 1, 2) if bits == 64 else word
    # Only the flag's top byte is set. The bit leaves it for its neighbour, if it has one.
    top, passes = min(32, bits * (element + 1)), draw(_PASSES[kind])
    setting = [Action("memset", words, None)] if bits == 64 else []
    if passes == "size":
        setting.append(Action("memset", word, None, "countdown" if top == 32 else "salt"))
    elif passes is not None:
        setting.append(Action("memset", word, None, 2 ** (top - 2 * passes) % 2**32))
    how = draw(_TICKS[kind])
    if how == "copy":
        setting.append(Action("memset", spare, None, 2 ** (top - 1)))
        tick = [Action("copy", word, spare), Action("memset", spare, None)]
    elif how == "memset":
        tick = [Action("memset", word, None)]
    elif how or (kind == "while" and limit is None):
        tick = [Action(how if how and menu.has_hosts else "fold", word, word, _TIMES_FOUR)]
    else:
        tick = []
    return Flag(words, dtype, element), *(
        tuple(step._replace(edges=edges) for step in steps) for steps in (setting, tick)
    )


def _patches(draw):
    """Patches come in runs that name the same parameters, since the engine specialises those."""
    patches = []
    for _ in range(2):
        names = draw(_PATCHED)
        for _ in range(draw(_RUNS)):
            bindings, (edits, debug) = {name: draw(_VALUES[name]) for name in names}, draw(_EXTRAS)
            patches.append(Patch(bindings, tuple(draw(_EDITS) for _ in range(edits)), debug))
        if len(patches) % 2:
            # It repeats the latest edits, if there were any, so that a check has some to commit.
            staged = next((patch.edits for patch in reversed(patches) if patch.edits), ())
            patches.append(Patch({}, staged, check=True))
    return patches


_some_steps = st.composite(_steps)


@st.composite
def _cases(draw, groups):
    steps = tuple(step for group in draw(groups) for step in group)
    return Case(steps, {name: draw(values) for name, values in _VALUES.items()}, _patches(draw))


def cases(*levels, edges=("inferred",), length=(4, 14)):
    """Graphs with their first bindings and patches.

    `levels` gives the kinds of step at the top, then the kinds inside those, and so on. The last
    holds no steps that nest. `length` gives the fewest and the most steps at the top.
    """
    kinds = [st.sampled_from(level) for level in reversed(levels)]
    menu = _Menu(kinds, st.sampled_from(edges), any("host" in level for level in levels))
    steps = _some_steps(menu, len(levels) - 1)
    return _cases(st.lists(steps, min_size=length[0], max_size=length[1]))


def mergeable(*levels, **options):
    """`cases` that end in one node of each kind, so that most share one merged kernel."""
    body = [Action("memset", Piece(base, 0, 1), None) for base in (*WINDOWS, "m0", "m1")]
    body += [Action(kind, Piece("m0", 0, 1), Piece("m0", 1, 1)) for kind in ("copy", "fold")]
    never = Control("if", None, 0, (tuple(body),))
    return cases(*levels, **options).map(lambda case: case._replace(steps=(*case.steps, never)))


def seeded(examples):
    """The default profile's 100 examples give `examples`, and another profile scales them."""
    return settings(
        max_examples=max(1, examples * settings().max_examples // 100),
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much],
    )
