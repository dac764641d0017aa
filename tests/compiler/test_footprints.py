"""Footprints hold all that a kernel really touches, and for the usual forms no more than that."""

import pickle
from collections import Counter
from itertools import product
from math import prod
from random import Random

import numpy as np
import pytest

import devgraph as dg
from devgraph import backend, lazy
from devgraph.compiler.analyses.footprints import find_footprints, forms
from devgraph.compiler.analyses.footprints.forms import Interval
from devgraph.compiler.analyses.footprints.touches import Guard, launch_limits
from devgraph.compiler.read.parser import read_unit
from devgraph.lazy.codegen import Target
from devgraph_cpu import CpuBackend
from tests.compiler import indexing
from tests.compiler.recorder import Recorder

GRID, BLOCK = (2, 1, 1), (2, 2, 1)


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


@pytest.fixture(scope="module")
def wrapping():
    """A driver on which signed overflow wraps around. C leaves it open, and the kernels have it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXXFLAGS", "-fwrapv")
        return CpuBackend().devices()[0]


def offsets(touch, known, facts, max_passes):
    """Yields each offset of a touch for one work-item."""
    if not facts:
        yield touch.offset.bounds(known).low
    elif isinstance(facts[0], Guard):
        if facts[0].form.bounds(known).low >= 0:
            yield from offsets(touch, known, facts[1:], max_passes)
    else:
        for done in range(min(facts[0].count.bounds(known).low, max_passes)):
            inner = known | {facts[0].counter.name: Interval(done, done)}
            yield from offsets(touch, inner, facts[1:], max_passes)


def predicted(touches, limits, ids, max_passes=10**6):
    """Returns the offset, size and `writes` of all that the work-item with these ids may touch."""
    known = dict(limits)
    for axis, at in enumerate(ids):
        group, local = divmod(at, limits[forms.LOCAL_SIZE[axis].name].low)
        for query, value in (forms.GLOBAL_ID, at), (forms.GROUP_ID, group), (forms.LOCAL_ID, local):
            known[query[axis].name] = Interval(value, value)
    return {
        (offset, touch.size, touch.writes)
        for touch in touches
        for offset in offsets(touch, known, touch.facts, max_passes)
    }


def compared(driver, bodies, arguments):
    """Yields a description, and what was touched and predicted, for each buffer of each launch.

    Both are dicts by the work-item's ids. The prediction is None for the whole argument.
    """
    unit = read_unit(backend.Source(indexing.program(indexing.PLAIN, bodies)))
    touched = indexing.touched(driver, bodies, GRID, BLOCK, arguments)
    items = list(product(*(range(a * b) for a, b in zip(GRID, BLOCK, strict=True))))
    for index, kernel in enumerate(unit.kernels):
        buffers = find_footprints(unit, kernel).buffers
        for n, m in arguments:
            limits = launch_limits(GRID, BLOCK, {2: n, 3: m})
            for position, footprint in buffers.items():
                where = f"{'xy'[position]} with n = {n} and m = {m} in {bodies[index]}"
                real = {ids: touched[index, (n, m), position, ids] for ids in items}
                for _, _, writes in set().union(*real.values()):
                    assert footprint.writes if writes else footprint.reads, where
                if (touches := footprint.under(limits)) is None:
                    yield where, real, None
                else:
                    most = indexing.MAX_PASSES
                    yield (
                        where,
                        real,
                        {i: predicted(touches, limits, i, most) for i in items},
                    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_footprints_hold_every_address_that_random_kernels_touch(wrapping, seed):
    random, understood = Random(seed), Counter()
    bodies = indexing.random_bodies(random, 8 if seed else 4)
    arguments = [(4, 3), (-3, 0), (2**31 - 2, 2**32 - 2)]
    for where, real, expected in compared(wrapping, bodies, arguments):
        if any(real.values()):
            understood[expected is not None] += 1
        for ids in expected or ():
            assert real[ids] <= expected[ids], f"item {ids}, {where}"
    # Answering "the whole argument" every time would be sound too.
    assert understood[True] > understood[False] / 2, understood


TIGHT = [
    "WRITE(y + i); (void)INDEX(x, i + 1);",
    "WRITE(&y[2 * i + 1]); (void)INDEX(x, 2 * i);",
    "VSTORE(i, y); VLOAD(i, x + 1);",
    "if (i < n) WRITE(&y[j * n + i]); else (void)INDEX(x, n - 1 - i);",
    "if (i < 1 || i >= n - 1) return; WRITE(y + i); (void)INDEX(x, (j - 1) * n + i - 1);",
    "WRITE(y + l * get_local_size(0) + u); ATOMIC(x + i / 2 * m + i % 2);",
    "for (int k = 0; k < n; k++) (void)INDEX(x, i * n + k);",
    "for (size_t k = i; k < 4 * m; k += get_global_size(0)) WRITE(y + k);",
    "for (int k = n; k > i; k -= 2) for (int s = 0; s <= k % 3; s++) WRITE(y + k * m + s);",
    "for (a = 0; a < 3; a++) { WRITE(p); p += n; }",
    "a = i - 1; if (a < 0) a = n; WRITE(y + a); (void)INDEX(x, clamp(i - 2, 0, n - 2));",
    "WRITE(skipped(y, i)); fetched(log x + wrapped(i - 1, n), u);",
    "WRITE(&((global Record *)y)[i].rest[j]);",
]


def test_the_usual_forms_have_exactly_the_footprints_that_they_touch(wrapping):
    for where, real, expected in compared(wrapping, TIGHT, [(4, 3), (5, 7)]):
        assert expected is not None, where
        for ids, accesses in real.items():
            # The log has an atomic operation as a write alone.
            read_too = {(at, size, False) for at, size, _ in accesses if "ATOMIC" in where[:-1]}
            assert accesses <= expected[ids] <= accesses | read_too, f"item {ids}, {where}"


@pytest.mark.parametrize(
    ("body", "whole"),
    [
        ("y[i] = x[x[i]];", "x"),
        ("y[i ^ n] = x[i];", "y"),
        ("y[i * 0x40000000] = x[i];", "y"),
        ("for (int k = 0; x[i]; k++) y[k] = 1;", "y"),
        ("int *at = &n; *at = 1; y[n] = x[i];", "y"),
        ("local int a[4]; async_work_group_copy(a, x, 4, 0); y[i] = 1;", "x"),
        ("if (n) goto end; y[i] = 1; end:;", "y"),
        ("(n ? x : y)[i] = 1;", "xy"),
        ("*(global int *)((ulong)x + 4) = y[i];", "xy"),
    ],
)
def test_what_is_not_understood_is_the_whole_argument_and_spoils_no_other(body, whole):
    text = f"kernel void k({indexing.PARAMS}) {{ int i = get_global_id(0); {body} }}"
    unit, limits = read_unit(backend.Source(text)), launch_limits(GRID, BLOCK, {2: 4})
    buffers = find_footprints(unit, unit.kernels[0]).buffers
    assert "".join("xy"[at] for at in buffers if buffers[at].under(limits) is None) == whole


@pytest.mark.parametrize(("type", "understood"), [("int", False), ("float", True)])
def test_calls_that_multiply_do_not_take_for_ever(type, understood):
    text = f"{type} f0({type} a) {{ return a; }}"
    text += "".join(f"{type} f{j + 1}({type} a) {{ return f{j}(f{j}(a)); }}" for j in range(60))
    unit = read_unit(backend.Source(text + "kernel void k(global int *y) { y[0] = f60(1); }"))
    footprint = find_footprints(unit, unit.kernels[0]).buffers[0]
    assert (footprint.touches is not None, footprint.writes) == (understood, True)


# What is computed from a matrix, and which of its elements that needs.
LAZY = {
    "map": (lambda a: a * a + 1, np.s_[:]),
    "broadcast": (lambda a: a[:, :1] + a[:1, :], None),
    "transpose": (lambda a: a.T + 1, np.s_[:]),
    "slice": (lambda a: a[::-2, 3:9] * 2, np.s_[::-2, 3:9]),
    "row sums": (lambda a: lazy.sum(a, axis=1), np.s_[:]),
    "column sums": (lambda a: lazy.sum(a[:, 1:], axis=0), np.s_[:, 1:]),
    "scan": (lambda a: lazy.cumulative_sum(a, axis=1), np.s_[:]),
    "product": (lambda a: a @ a.T, np.s_[:]),
}


@pytest.mark.parametrize("loops", [True, False], ids=["loops", "work-groups"])
@pytest.mark.parametrize("name", LAZY)
def test_lazy_kernels_read_what_they_need_and_write_each_result_from_one_item(
    cpu, name, loops, tmp_path, monkeypatch
):
    Recorder(tmp_path, monkeypatch)
    target = Target.of(cpu)._replace(loops=loops)
    monkeypatch.setattr(Target, "of", lambda device: target)
    # Sizes that no other test has, so that the kernel is compiled here.
    data = np.arange(7 * (43 if loops else 47), dtype=np.float32).reshape(7, -1)
    function, part = LAZY[name]
    size = function(lazy.asarray(data, device=cpu)).numpy().size

    ((source,), (run,)) = (
        [pickle.loads(path.read_bytes()) for path in tmp_path.glob(f"*.{kind}")]
        for kind in ("source", "run")
    )
    node, unit = run.nodes[-1], read_unit(source)
    kernel = unit.functions[node.handle.kernel]
    scalars = [at for at, param in enumerate(kernel.params) if param.type.kind != "pointer"]
    values = (int.from_bytes(value, "little", signed=True) for value in node.vals)
    limits = launch_limits(node.grid, node.block, dict(zip(scalars, values, strict=True)))
    read, written = set(), []
    for address, footprint in zip(
        node.bufs, find_footprints(unit, kernel).buffers.values(), strict=True
    ):
        touches = footprint.under(limits)
        start = address - max(at for at in run.memory if at <= address)
        for ids in product(
            *(range(prod(each)) for each in zip(node.grid, node.block, strict=True))
        ):
            for offset, nbytes, writes in predicted(touches, limits, ids):
                elements = range((start + offset) // 4, (start + offset + nbytes) // 4)
                if writes:
                    written += elements
                elif not footprint.writes:
                    read.update(elements)
    assert sorted(written) == list(range(size))
    assert read == (set(data[part].flat) if part else {*data[0], *data[:, 0]})
