"""Turning a plan into a builder's calls, or into a node list."""

from __future__ import annotations

import numpy as np

import devgraph as dg
from devgraph.testing.conformance.law.model import (
    CHILD_BINDINGS,
    Model,
    Walk,
    contents,
    cut,
    number,
    resolve,
    scope,
)
from devgraph.testing.conformance.law.plans import (
    POOL_SIZE,
    POOLS,
    WINDOW_SIZE,
    WINDOWS,
)


def allocate(dev, seed=0):
    pools = {}
    for name, array in contents(seed).items():
        pools[name] = (dev.pinned if name == "host" else dev.empty)(POOL_SIZE, np.uint32)
        pools[name].write(array)
    return pools


def declare(b, values):
    return {name: b.param(name, value) for name, value in values.items()}


class Recorder(Walk):
    """Records the steps.

    `pools` is None where they are parameters. `needs` are the model's predecessors, or None to have
    every edge inferred. `keep` makes all scratch an output, so that none is shared.

    Attributes:
        handles: For each node, what a later one lists in order to follow it.
        explicit: For each node with listed edges, the nodes that it is sure to follow.
    """

    def __init__(self, calls, b, pools, needs=None, *, keep=False, is_child=False):
        self._calls, self._b, self._pools = calls, b, pools
        self._needs, self._keep, self._is_child = needs, keep, is_child
        self._given = frozenset()
        self.handles = []
        self.explicit = {}

    def op(self, op, names):
        b, options = self._b, {"deps": self._deps(op.edges)}
        dest, src = cut(names, op.dest), op.src and cut(names, op.src)
        if op.kind == "fold":
            salt, grid = number(names, op.salt), number(names, op.grid)
            node = self._calls.fold(b.add_kernel, dest, src, salt, grid=grid, **options)
        elif op.kind == "memset":
            node = b.add_memset(dest, number(names, op.salt), **options)
        else:
            node = b.add_copy(dest, src, **options)
        self.handles.append(node)

    def _deps(self, edges):
        if edges == "inferred" or self._needs is None:
            return None
        index = len(self.handles)
        omitted = edges == "omitted" and not self._is_child
        own = set() if omitted else self._needs[index] - self._given
        self.explicit[index] = own | self._given
        deps = [self.handles[i] for i in sorted(own)]
        return [self._b.add_empty(deps=deps)] if edges == "join" else deps

    def scratch(self):
        buffer = self._b.scratch(WINDOW_SIZE, np.uint32)
        if self._keep:
            self._b.add_output(buffer)
        return buffer

    def region(self, step, names):
        first, given = len(self.handles), self._given
        deps = self.handles[:] if step.listed else []
        self._given = given.union(range(len(deps)))
        join = self._b.region(lambda b: self.walk(step.steps, names), deps=deps)
        self._given = given
        self.handles[first:] = [join] * (len(self.handles) - first)

    def child(self, step, names, bound):
        dev = self._b.device
        b = dg.GraphBuilder(dev)
        pools = self._pools or allocate(dev)
        values = resolve(pools, CHILD_BINDINGS)
        if self._pools is None:
            # A cached graph has no buffers of its own to leave in a child, so it binds them all.
            outer = {name: names[name] for name in POOLS}
            windows = resolve(outer, {name: CHILD_BINDINGS[name] for name in WINDOWS})
            pools, bound = declare(b, pools), {**outer, **windows, **bound}
        needs = None
        if self._needs is not None and not self._is_child:
            needs = Model(step.steps, contents(), CHILD_BINDINGS).predecessors()
        inner = Recorder(self._calls, b, self._pools, needs, is_child=True)
        inner.walk(step.steps, scope(pools, declare(b, values)))
        first = len(self.handles)
        for index, deps in inner.explicit.items():
            self.explicit[first + index] = {*range(first), *(first + i for i in deps)}
        self.handles += [self._b.add_graph(b.build(), **bound)] * len(inner.handles)


class Lister(Walk):
    """Turns steps with no nesting into the records of a node list."""

    def __init__(self, kernel, steps, pools, bindings):
        self._kernel, self.nodes = kernel, []
        self.walk(steps, scope(pools, resolve(pools, bindings)))

    def op(self, op, names):
        dest, src, salt = cut(names, op.dest), op.src and cut(names, op.src), number(names, op.salt)
        if op.kind == "fold":
            grid, vals = number(names, op.grid), (dest.size, src.size, salt, 0)
            node = dg.Kernel(handle=self._kernel, grid=grid, block=1, bufs=(dest, src), vals=vals)
        elif op.kind == "memset":
            node = dg.Memset(dest=dest, value=salt)
        else:
            node = dg.Copy(dest=dest, src=src, nbytes=dest.nbytes)
        self.nodes.append(node)
