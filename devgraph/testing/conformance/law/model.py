"""The NumPy model. Arrays and buffers take the same slices, so one walk drives it and a builder."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from devgraph.testing.conformance.law.plans import (
    POOL_SIZE,
    POOLS,
    WINDOW_SIZE,
    WINDOWS,
    Action,
    Child,
    Piece,
    Region,
    Scratch,
    Window,
)
from devgraph.testing.conformance.support import fold, words

WHOLE_TMP = Piece("tmp", 0, WINDOW_SIZE)

# What a child graph's parameters hold when it is built, and so keep where they are unbound.
CHILD_BINDINGS = {
    **{"p0": Window("m0", 8), "p1": Window("m2", 0), "p2": Window("m2", 8)},
    **{"start": 1, "size": 3, "salt": 5},
}


def number(names, value):
    return names[value] if isinstance(value, str) else value


def cut(names, view):
    start = number(names, view.start)
    return names[view.base][start : start + number(names, view.size)]


def resolve(pools, bindings):
    return {
        name: pools[value.pool][value.offset : value.offset + WINDOW_SIZE]
        if isinstance(value, Window)
        else value
        for name, value in bindings.items()
    }


def scope(pools, values):
    return {**pools, **values, "tmp": pools["m1"][-WINDOW_SIZE:]}


def contents(seed=0):
    return {name: words(POOL_SIZE, 1000 * seed + 100 * i) for i, name in enumerate(POOLS)}


class Walk:
    """Visits steps in recorded order. Subclasses give `op`, `scratch`, `region` and `child`."""

    def walk(self, steps, names):
        for step in steps:
            if isinstance(step, Action):
                self.op(step, names)
            elif isinstance(step, Scratch):
                self._walk_scratch(step, names)
            elif isinstance(step, Region):
                self.region(step, names)
            else:
                self.child(step, names, self._child_bindings(step, names))

    def _walk_scratch(self, step, names):
        # A copy from shared memory orders scratch buffers, which lets them share; a fill does not.
        if step.seeded:
            first = Action("copy", WHOLE_TMP, Piece("m0", 0, WINDOW_SIZE))
        else:
            first = Action("memset", WHOLE_TMP, None, "salt")
        inner = {**names, "tmp": self.scratch(), "outer": names[step.result.base]}
        last = Action("fold", step.result._replace(base="outer"), WHOLE_TMP)
        self.walk((first, *step.steps, last), inner)

    def _child_bindings(self, step, names):
        scalars = {"start": 4 - names["start"], "size": names["size"], "salt": names["salt"] // 2}
        windows = zip(WINDOWS, step.windows, strict=True)
        return {
            **{name: names[source] for name, source in windows if source},
            **{name: scalars[name] for name in step.scalars},
        }


class Access(NamedTuple):
    """The memory that a node counts as using, where a slice by parameters is its whole buffer."""

    op: Action
    written: np.ndarray
    read: np.ndarray

    def conflicts(self, other):
        pairs = (
            (self.written, other.written),
            (self.written, other.read),
            (self.read, other.written),
        )
        return any(np.shares_memory(*pair) for pair in pairs)


class Model(Walk):
    """Runs the steps on copies of `arrays`."""

    def __init__(self, steps, arrays, bindings):
        self.arrays = {name: array.copy() for name, array in arrays.items()}
        self.accesses, self.temporaries = [], []
        self.bad_copy = False
        self._depth = 0
        self.walk(steps, scope(self.arrays, resolve(self.arrays, bindings)))

    def op(self, op, names):
        dest, src = cut(names, op.dest), op.src and cut(names, op.src)
        if op.kind == "fold":
            fold(dest, src, number(names, op.salt), grid=number(names, op.grid))
        elif op.kind == "memset":
            dest[:] = number(names, op.salt)
        else:
            self.bad_copy |= np.shares_memory(dest, src) and dest.ctypes.data != src.ctypes.data
            dest[:] = src
        written, read = (self._reach(names, view) for view in (op.dest, op.src or op.dest))
        self.accesses.append(Access(op, written, read))

    def _reach(self, names, view):
        patched = isinstance(view.start, str) or isinstance(view.size, str)
        return names[view.base] if patched else cut(names, view)

    def scratch(self):
        array = np.zeros(WINDOW_SIZE, np.uint32)
        if not self._depth:
            self.temporaries.append(array)
        return array

    def region(self, step, names):
        self.walk(step.steps, names)

    def child(self, step, names, bound):
        self._depth += 1
        self.walk(step.steps, scope(self.arrays, resolve(self.arrays, CHILD_BINDINGS) | bound))
        self._depth -= 1

    def predecessors(self):
        """For each node, the earlier ones that it conflicts with."""
        return [
            {i for i, earlier in enumerate(self.accesses[:j]) if access.conflicts(earlier)}
            for j, access in enumerate(self.accesses)
        ]


def children_build(steps):
    """Whether each child graph is valid on its own, under the bindings that it is built with."""
    return all(
        children_build(step.steps)
        and not (isinstance(step, Child) and Model(step.steps, contents(), CHILD_BINDINGS).bad_copy)
        for step in steps
        if not isinstance(step, Action)
    )
