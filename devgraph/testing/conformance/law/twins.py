"""Random graphs of float kernels, each built merged and unmerged, which must leave the same bytes.

No model could give a device's own bits for `sin`, so the unmerged twin is the reference. Steps name
their memory as in `plans.py`, and "n", "start" and "a" are parameters. A draw in which a launch
would race with itself is thrown away.
"""

from __future__ import annotations

import random
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import devgraph as dg
from devgraph.testing.conformance.law.model import number, resolve
from devgraph.testing.conformance.law.plans import WINDOWS, Window
from devgraph.testing.conformance.law.recorders import declare
from devgraph.testing.conformance.support import BLOCK

SOURCE = Path(__file__).parents[1] / "merging.cl"
# Its kernels. The first ones may be given the same view twice.
IN_PLACE = ("scale", "add", "saxpy", "damp", "root", "wave", "pairs", "sweep", "plane", "place")
KERNELS = (*IN_PLACE, "blur", "flip", "rows", "reduce")
# The parameters start on the first three, and steps name the last two.
_POOLS = ("m0", "m1", "m2", "m3", "m4")
_DTYPES = ("float32", "float32", "uint8", "int16", "float64")
_MOST_START = 300


class Step(NamedTuple):
    """A kernel, a "fill" or a "copy", on `count` floats from each (base, start).

    A fill or a copy sees them as `dtype`. With `staged`, the step works on a copy of `dest` in
    scratch. With `loose`, a kernel's views go on to the ends of their bases.
    """

    kind: str
    dest: tuple[str, int | str]
    src: tuple[str, int | str]
    count: int | str
    a: float | str
    dtype: str
    staged: bool
    loose: bool


class Nest(NamedTuple):
    """A "repeat", a "while" or an "if". Its flag is "flags"[at]."""

    kind: str
    count: int | str
    at: int
    body: list


def _dims(kind, count):
    if kind in ("root", "wave"):
        return {"size": count, "block": BLOCK}
    if kind == "plane":
        return {"grid": (2, (count + 11) // 12), "block": (BLOCK, 1)}
    return {"grid": 3 if kind == "sweep" else (count + BLOCK - 1) // BLOCK, "block": BLOCK}


def _view(step, names, base, start):
    memory, start, count = names[base], number(names, start), number(names, step.count)
    if step.kind in KERNELS:
        return memory[start:] if step.loose else memory[start : start + count]
    # Both sides of a copy start at the same byte of a float, so that it makes no NaN.
    width = np.dtype(step.dtype).itemsize
    first = start * 4 // width + (width < 4)
    return memory.view(step.dtype)[first : first + count * 4 // width]


def _operands(step, names):
    """Returns the node's bufs and vals."""
    bufs = [_view(step, names, *step.dest), _view(step, names, *step.src)]
    if step.kind in KERNELS:
        return bufs, [number(names, step.a), number(names, step.count)]
    if step.kind == "copy":
        return bufs, []
    # These bytes make a moderate float wherever they land.
    pattern = np.frombuffer(b"\x3d\x3e\x3c\x3f\x3f\x3c\x3d\x3e", step.dtype)[0]
    return bufs[:1], [number(names, step.a) if step.dtype == "float32" else pattern]


def _is_defined(steps, names):
    """Whether no launch races with itself, and no copy's sides overlap in part."""
    for step in steps:
        if isinstance(step, Nest):
            if not _is_defined(step.body, names):
                return False
        elif step.kind != "fill" and not step.staged:
            dest, src = _operands(step._replace(loose=False), names)[0]
            in_place = step.kind in (*IN_PLACE, "copy") and dest.ctypes.data == src.ctypes.data
            if np.may_share_memory(dest, src) and not in_place:
                return False
    return True


def _record(program, steps, names, b):
    """Returns the last node of each step."""

    def add(step, names):
        bufs, vals = _operands(step, names)
        if step.kind not in KERNELS:
            return (b.add_copy if step.kind == "copy" else b.add_memset)(*bufs, *vals)
        dims = _dims(step.kind, vals[1])
        return b.add_kernel(program[step.kind], *bufs, *vals, **dims)

    def staged(step):
        inner, tmp = names | {"tmp": b.scratch(names["room"])}, ("tmp", step.src[1])
        add(step._replace(kind="copy", dest=tmp, src=step.dest), inner)
        add(step._replace(dest=tmp), inner)
        return add(step._replace(kind="copy", src=tmp), inner)

    def nest(kind, count, at, body):
        flag, later = names["flags"][at : at + 1], names["flags"][at + 1 : at + 2]
        work = partial(_record, program, body, names)
        if kind == "if":
            return b.add_if(flag, work, partial(_record, program, body[:0:-2], names))
        if kind == "repeat":
            return b.add_repeat(number(names, count), work)
        limit = number(names, count) if count != 1 else None
        return b.add_while(
            flag, lambda b: (work(b), b.add_copy(flag, later), b.add_memset(later, 0)), limit
        )

    return [
        nest(*step) if isinstance(step, Nest) else staged(step) if step.staged else add(step, names)
        for step in steps
    ]


class Twins:
    """One random case. Its launches have about `size` work-items, and a patch may give `most`."""

    def __init__(self, seed, kernels, size, most):
        self._rng = rng = random.Random(seed)
        self._kernels, self._size, self._most = kernels, size, most
        self._room = (most + _MOST_START + 5) // 2 * 2
        self._arrays = {name: np.empty(2 * self._room, np.float32) for name in (*_POOLS, "host")}
        # In a tame case most steps cover the same elements, so large ones merge too.
        self._wildness = rng.choice([0, 0, 0.1, 0.2, 0.6])
        self._slides = rng.random() < 0.4
        self.bindings = {"n": size, "start": 0, "a": 0.7, "passes": 2}
        self.bindings |= {name: Window(f"m{k}", 0, self._room) for k, name in enumerate(WINDOWS)}
        self.steps = self._steps(rng.randint(3, 9), 0)

    def _one_of_each(self):
        """Returns a branch with every kind of step, so that all cases share one merged kernel."""
        step = Step("", ("m3", 0), ("m3", 16), 16, "a", "float32", staged=False, loose=False)
        body = [step._replace(kind=kind) for kind in self._kernels]
        body += [step._replace(kind=k, dtype=d) for k in ("fill", "copy") for d in _DTYPES[1:]]
        body += [step._replace(kind="fill", dest=(base, 0)) for base in (*WINDOWS, "m4")]
        return [Nest("if", 1, 7, body)]

    def _pick(self, tame, wild):
        return self._rng.choice(wild if self._rng.random() < self._wildness else tame)

    def _allows(self, steps, bindings):
        return _is_defined(steps, self._arrays | resolve(self._arrays, bindings))

    def _steps(self, count, depth):
        rng, steps = self._rng, []
        while len(steps) < count:
            if depth < 2 and rng.random() < 0.12:
                kind, passes = rng.choice(["repeat", "while", "if"]), rng.choice([1, 3, "passes"])
                body = self._steps(rng.randint(1, 3), depth + 1)
                steps.append(Nest(kind, passes, 4 * depth + rng.randrange(3), body))
            else:
                kind = rng.choice(rng.choice([self._kernels] * 3 + [("fill", "copy")]))
                step = self._step(kind, fixed=rng.random() < 0.25)
                steps += [step] * rng.choice([1, 1, 1, 1, 3]) * self._allows([step], self.bindings)
        return steps

    def _step(self, kind, fixed):
        """No parameter drives a `fixed` step, so `set_*` can change all of it."""
        rng, size = self._rng, self._size
        staged = not fixed and rng.random() < 0.15
        dtype = "float32" if staged or kind in KERNELS else rng.choice(_DTYPES)
        # A parameter may be bound to an odd float, where no float64 can start.
        # No step has both "p0" and "p1", so that a patch may make them overlap in any way.
        windows = (*[rng.choice(WINDOWS[:2])] * 3, "p2")
        bases = _POOLS[3:] + windows * (not fixed and dtype != "float64")
        usual = [0] + ["start"] * (self._slides and not fixed)
        rare = (*bases, "host") if kind == "copy" else bases
        dest, src = (
            (self._pick(bases, rare), self._pick(usual, [*usual, 1, 2, 256])) for _ in range(2)
        )
        count = self._pick([size if fixed else "n"], [size, size - 3, size // 2, 5, 1, 0])
        a = rng.choice([0.3, -0.9, *["a"] * 2 * (not fixed)])
        return Step(kind, dest, src, count, a, dtype, staged, rng.random() < 0.4)

    def _value(self, name):
        rng, size, room = self._rng, self._size, self._room
        if name in WINDOWS:
            pool = rng.choice([self.bindings[name].pool, "m0", rng.choice(_POOLS)])
            return Window(pool, rng.choice([0, 1, 3, 256, size, room]), room)
        sizes = [0, 1, size, size - 1, size // 3, min(size + 9, self._most), self._most]
        starts, passes = [0, 1, 7, 256, _MOST_START], [0, 1, 2, 3, 11]
        return rng.choice({"n": sizes, "start": starts, "passes": passes}.get(name, [0.6, -0.1]))

    def _edit(self, graphs, nodes, pools):
        """Draws one field of a fixed step again, and sets it in both graphs."""
        index = self._rng.randrange(len(self.steps))
        old, field = self.steps[index], self._rng.choice(["dest", "src", "a", "count"])
        if isinstance(old, Nest) or old.staged or (old.kind not in KERNELS and field == "count"):
            return
        if {*old.dest, *old.src, old.count, old.a} & self.bindings.keys():
            return
        new = old._replace(**{field: getattr(self._step(old.kind, fixed=True), field)})
        if not self._allows([new], self.bindings):
            return
        self.steps[index], node, (bufs, vals) = new, nodes[index].index, _operands(new, pools)
        for graph in graphs:
            for position, buffer in enumerate(bufs):
                if field in (("dest", "src")[position], "count"):
                    graph.set_buf(node, position, buffer)
            for position, value in enumerate(vals):
                if field == ("a", "count")[position]:
                    graph.set_val(node, position, value)
            if field == "count":
                graph.set_launch_dims(node, **_dims(new.kind, new.count))

    def check(self, program, patches=8):
        """Compares the twins after each patch, and returns how many steps joined the one before."""
        dev, rng, graphs = program.device, self._rng, []
        pools = {name: dev.empty(2 * self._room) for name in _POOLS}
        pools |= {"host": dev.pinned(2 * self._room), "flags": dev.empty(8, np.int32)}
        for merge in (False, True):
            b = dg.GraphBuilder(dev)
            names = pools | declare(b, resolve(pools, self.bindings)) | {"room": self._room}
            nodes = _record(program, self.steps, names, b)
            _record(program, self._one_of_each(), names, b)
            graphs.append(b.build(merge=merge))
        merged = sum(graphs[1].why_not_merged(node.index) is None for node in nodes)
        self._compare(graphs, pools, {})
        for turn in range(patches):
            # The engine specialises a patch that names the same parameters as the one before.
            if turn % 4 == 0:
                patched = rng.sample(list(self.bindings), rng.choice([1, 2, 3, 7]))
            draws = ({name: self._value(name) for name in patched} for _ in range(20))
            patch = next(
                (one for one in draws if self._allows(self.steps, self.bindings | one)), {}
            )
            self.bindings |= patch
            for _ in range(rng.choice([0, 0, 4])):
                self._edit(graphs, nodes, pools)
            self._compare(graphs, pools, patch)
        return merged

    def _compare(self, graphs, pools, patch):
        source, results = np.random.default_rng(self._rng.getrandbits(32)), []
        fresh = {name: source.random(2 * self._room, np.float32) - 0.4 for name in self._arrays}
        fresh["flags"] = source.integers(0, 4, 8, np.int32)
        for graph in graphs:
            for name, buffer in pools.items():
                buffer.write(fresh[name])
            graph.replay(**resolve(pools, patch))
            results.append({name: buffer.numpy() for name, buffer in pools.items()})
        for name in pools:
            plain, merged = (result[name] for result in results)
            # Which NaN comes of two is up to the compiler.
            differs = (plain.view(np.uint32) != merged.view(np.uint32)) & (
                (plain == plain) | (merged == merged)
            )
            at = np.flatnonzero(differs)[:6]
            assert not at.size, "\n".join(
                [
                    f"{name}{at} is {merged[at]} merged, and {plain[at]} unmerged",
                    f"after the patch {patch}, with {self.bindings}, of",
                    *map(str, self.steps),
                ]
            )
