"""Reductions, scans, indexing, products and row functions, in both shapes of code."""

import itertools

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.compiler.ir.builtins import NEVER_INLINED
from devgraph.lazy.codegen import Target
from tests.lazy.checks import DTYPES, assert_same, check, corners, kernel_count, sample


def both(name, x, view=lambda x: x, **options):
    def function(xp):
        return lambda x: getattr(xp, name)(view(x), **options)

    return (name, x.shape, x.dtype, options), function(lazy), [x], function(np)(x)


def scanned(name, x, axis, reverse=False, exclusive=False):
    ufunc = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}[name]
    lines = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    expected = ufunc.accumulate(lines)
    if exclusive:
        ends = {"b": (False, True), "f": (-np.inf, np.inf)}.get(x.dtype.kind)
        low, high = ends or (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        expected = np.roll(expected, 1, 0)
        expected[0] = {"sum": 0, "prod": 1, "max": low, "min": high}[name]
    options = {"axis": axis, "reverse": reverse, "exclusive": exclusive}
    function = getattr(lazy, f"cumulative_{name}")
    expected = np.moveaxis(expected[:: -1 if reverse else 1], 0, axis)
    return (name, x.shape, x.dtype, options), lambda x: function(x, **options), [x], expected


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def test_reductions_of_rows_columns_and_pieces(shaped):
    holes = sample((5, 37))
    holes[1, 30] = holes[1, 35] = np.nan
    holes[2], holes[3, 4], holes[3, 20] = -np.inf, np.inf, np.inf
    cases = [
        both("sum", sample((2, 2, 4200), "i1"), axis=(0, 2)),
        both("min", sample((300, 515), "i2"), axis=0, keepdims=True),
        both("argmax", holes, axis=1),
        both("mean", holes, axis=-1),
    ]
    check(shaped, cases, 1e-5)


def test_long_formulas_reach_every_element_of_ragged_and_transposed_rows(shaped):
    def formula(x, y):
        for _ in range(10):
            x = x * y - y
        return x

    x, y, line = sample((70, 300), "i4"), sample((300, 70), "i4"), sample(20_011, "i4")
    cases = [
        ("transposed", lambda x, y: formula(x, y.T), [x, y], formula(x, y.T)),
        ("ragged", lambda x: formula(x, x[::-1]), [line], formula(line, line[::-1])),
    ]
    check(shaped, cases)


def test_scans(shaped):
    cases = [
        scanned("sum", sample((2, 150), "i1"), 1, reverse=True),
        scanned("max", sample((3, 515)), 0, exclusive=True),
    ]
    check(shaped, cases)


def test_matmul_with_edges_batches_and_transposes(shaped, request):
    if "PoCL 6." in shaped.description and not Target.of(shaped).loops:
        reason = "PoCL 6.0 miscompiles this tiled kernel, also without devgraph"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    a, b = sample((2, 1, 13, 260)), sample((3, 19, 260), seed=1)
    check(shaped, [("matmul", lambda a, b: a @ b.mT, [a, b], a @ b.swapaxes(1, 2))], 1e-4)


def test_tiny_products_have_the_bits_of_larger_ones(dev):
    a, b = sample((3, 6, 7)), sample((3, 9, 7), seed=1)
    both = lazy.compile(lambda a, b: (a @ b[:, :5].mT, a @ b.mT))
    tiny, larger = both(*(lazy.asarray(each, device=dev) for each in (a, b)))
    assert_same(larger, a @ b.swapaxes(1, 2), tolerance=1e-4)
    assert_same(tiny, larger.numpy()[..., :5], tolerance=0)


@pytest.mark.slow
def test_products_in_every_layout_share_their_inner_loop(shaped):
    a, b = sample((66, 130)), sample((130, 123), seed=1)
    flipped_a, flipped_b = a.T.copy(), b.T.copy()
    cases = [
        ("a.T", lambda a, b: a.T @ b, [flipped_a, b], a @ b),
        ("b.T", lambda a, b: a @ b.T, [a, flipped_b], a @ b),
        ("backwards", lambda a, b: a[::-1, ::-1] @ b[::-1], [a, b], a[::-1] @ b),
    ]
    check(shaped, cases, 1e-4)
    if Target.of(shaped).loops:
        given = [lazy.asarray(each, device=shaped) for each in (a, b)]
        both = lazy.compile(lambda a, b: (a @ b, a[2:] @ b))
        assert both.lower(*given).source.count(f"void {NEVER_INLINED}matmul_tile") == 1


@pytest.mark.slow
def test_each_size_of_tile_and_operands_that_are_not_in_memory(shaped):
    sizes = [(9, 20, 10), (33, 3, 31), (2, 2, 2), (70, 300, 64), (300, 40, 81)]
    pairs = [(sample((m, k)), sample((k, n), seed=1)) for m, k, n in sizes]
    cases = [((a.shape, b.shape), lazy.matmul, [a, b], a @ b) for a, b in pairs]
    b, steps = pairs[0][1], np.arange(180).reshape(9, 20)
    cases += [
        (
            "constant",
            lambda b: lazy.full((9, 20), 2, dtype="f4") @ b,
            [b],
            2 * b.sum(0)[None][[0] * 9],
        ),
        ("arange", lambda b: lazy.arange(180).reshape(9, 20) @ b, [b], steps @ b),
    ]
    check(shaped, cases, 1e-4)


def test_each_row_function_is_one_kernel_with_its_formula(shaped):
    x, weight = sample((5, 70)) * 50, sample(70)
    x[1, ::2], x[2], x[3, 5] = -np.inf, -np.inf, np.nan
    far = sample((3, 70)) + np.float32(1000)

    @lazy.compile
    def functions(x, far, weight):
        norms = lazy.layer_norm(far, weight, weight[::-1]), lazy.rms_norm(far, eps=0.5)
        return lazy.softmax(x * 3), lazy.logsumexp(x + 1), *norms

    args = [lazy.asarray(array, device=shaped) for array in (x, far, weight)]
    expected = [
        softmax(x * 3),
        np.logaddexp.reduce(x + 1, axis=-1),
        layer_norm(far, weight, weight[::-1]),
        far / np.sqrt((far * far).mean(-1, keepdims=True) + 0.5),
    ]
    for actual, wanted in zip(functions(*args), expected, strict=True):
        assert_same(actual, wanted, tolerance=5e-4)
    assert kernel_count(functions, *args) == 4


def test_indices_out_of_range_touch_nothing_outside(shaped):
    memory = shaped.asarray(np.concatenate([np.full(8, -1), np.arange(10), np.full(8, -1)]))
    x = lazy.asarray(memory[8:18]).reshape(2, 5)
    wild = np.array([[0, -1, 5, -6, 2**63 - 1, -(2**63), 2**32 + 1, 3, 3]])
    updates = lazy.asarray(np.arange(100, 109))

    @lazy.compile
    def indexed(x, wild):
        return [
            lazy.take_along_axis(x, wild),
            lazy.take_along_axis(x, lazy.astype(wild, lazy.uint64)),
            lazy.scatter(x, wild, updates),
            lazy.scatter(x, wild, updates, reduce="sum"),
        ]

    taken, unsigned, replaced, summed = (r.numpy().tolist() for r in indexed(x, wild))
    assert taken == [[0, 4, 4, 0, 4, 0, 4, 3, 3], [5, 9, 9, 5, 9, 5, 9, 8, 8]]
    assert unsigned[0] == [0, 4, 4, 4, 4, 4, 4, 3, 3]
    assert replaced == [[100, 1, 2, 108, 101], [100, 6, 7, 108, 101]]
    assert summed == [[100, 1, 2, 218, 105], [105, 6, 7, 223, 110]]


def test_any_byte_but_zero_is_one_true(shaped):
    @lazy.custom(outputs=lambda x: (x.shape, "?"))
    def as_bool(b, x, out):
        b.add_copy(out.buffer, x.buffer.view("?"))

    raw = np.resize(np.array([0, 1, 2, 255, 4, 0, 128], np.uint8), (3, 20))
    plain, index = raw != 0, np.arange(20)[None, ::-1]
    forms = [
        lambda xp, m: m.astype("i4") + (m == m[::-1]) + (m & m[::-1]) + (m > m[::-1]),
        lambda xp, m: xp.sum(m, axis=1) + xp.argmax(m, axis=1) + xp.all(m[:, 1:5], axis=1),
        lambda xp, m: getattr(xp, "concat", np.concatenate)([m, index]),
        lambda xp, m: xp.take_along_axis(m, index, axis=1),
        lambda xp, m: xp.where(m[::-1], m, m[:1]),
        lambda xp, m: m @ np.ones((20, 2), "f4"),
    ]
    mask = raw.view(bool)
    cases = [(n, lambda m, f=f: f(lazy, m), [mask], f(np, plain)) for n, f in enumerate(forms)]
    zeros = np.zeros((3, 20), "i4")
    cases += [
        ("scan", lambda m: lazy.cumulative_sum(m, axis=1), [mask], plain.cumsum(1)),
        ("scatter", lambda m: lazy.scatter(zeros, index, m), [mask], zeros + plain[:, ::-1]),
        ("max", lambda raw: lazy.max(raw.astype("f4") > 0, axis=1), [raw], plain.max(1)),
        ("custom", lambda raw: as_bool(raw).astype("u1"), [raw], plain.astype("u1")),
    ]
    # A wrong byte in a bool result shows only once it is converted.
    cases = [(n, lambda x, f=f: f(x).astype("i8"), x, want.astype("i8")) for n, f, x, want in cases]
    check(shaped, cases)


def test_a_device_without_opencl_c_does_only_what_needs_no_kernel(dev, monkeypatch):
    monkeypatch.setattr(dev, "languages", ("wgsl",))
    x = lazy.asarray(np.arange(391, dtype=np.int16), device=dev)
    for compute in (lambda: (x * x).numpy(), lambda: lazy.compile(lazy.sum)(x)):
        with pytest.raises(dg.UnsupportedError, match=f"OpenCL C, and {dev.name} .* only wgsl"):
            compute()
    assert x[2::-1].numpy().tolist() == [2, 1, 0]


def test_empty_arrays(dev):
    empty, full = np.zeros((3, 0), np.float32), sample((3, 3))
    no_index = np.zeros((3, 0), np.int32)
    cases = [both(name, empty, axis=1) for name in ("sum", "prod", "all", "any")]
    cases += [
        both("max", empty, axis=0),
        both("exp", empty),
        ("scan", lambda x: lazy.cumulative_sum(x, axis=1), [empty], empty),
        ("mean", lambda x: lazy.mean(x, axis=1), [empty], np.full(3, np.nan, np.float32)),
        ("matmul", lambda x: x @ x.T, [empty], np.zeros((3, 3), np.float32)),
        ("softmax", lazy.softmax, [empty], empty),
        ("logsumexp", lazy.logsumexp, [empty], np.full(3, -np.inf, np.float32)),
        ("concat", lambda e, x: lazy.concat([e, x, e], axis=1), [empty, full], full),
        ("take", lazy.take_along_axis, [full, no_index], empty),
        ("scatter", lambda x, i: lazy.scatter(x, i, 1.0), [full, no_index], full),
    ]
    check(dev, cases)


def test_groups_shrink_to_what_a_kernel_allows(dev, monkeypatch):
    limit = dev.compile("__kernel void k(__global int *x) { *x = 1; }")["k"].max_block
    target = Target.of(dev)._replace(loops=False, group=1 << limit.bit_length())
    monkeypatch.setattr(Target, "of", lambda device: target)
    x = np.arange(2 * target.group, dtype=np.int32)
    assert_same(lazy.compile(lambda x: x + 3)(lazy.asarray(x, device=dev)), x + 3)


@pytest.mark.slow
def test_a_long_float_sum_keeps_its_accuracy(shaped):
    x = np.full(1 << 21, 0.1, np.float32)
    exact = np.float32(float(x[0]) * x.size)
    columns = ("columns", lambda x: lazy.sum(x.reshape(-1, 2), axis=0), [x], np.full(2, exact / 2))
    check(shaped, [("sum", lazy.sum, [x], exact), columns], 5e-6)


@pytest.mark.slow
def test_every_reduction_and_scan_on_corner_values(shaped):
    cases = []
    for dtype in (DTYPES[0], np.dtype("i1"), np.dtype("u8"), np.dtype("f8")):
        values = corners(dtype)
        values = values[np.abs(values) != 1e20] if dtype.kind == "f" else values
        x = np.random.default_rng(1).choice(values, (6, 17))
        x[0] = values[-1 if dtype.kind == "b" else 2]
        names = ("sum", "prod", "max", "min", "all", "any", "argmin")
        cases += [both(name, x, axis=1) for name in names]
        cases += [scanned(name, x, 0, exclusive=True) for name in ("sum", "prod", "max", "min")]
    check(shaped, cases, 1e-9)


@pytest.mark.slow
def test_reductions_over_every_set_of_axes_of_views(shaped):
    x = sample((3, 18, 40), "i4")
    sets = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]
    views = [lambda x: x.T, lambda x: x[::-1, 1:, ::2]]
    cases = [both("sum", x, view, axis=axes) for view in views for axes in sets]
    cases += [
        both("argmax", x, views[1], keepdims=True),
        both("var", x, axis=1),
        both("std", x, axis=(0, 2), keepdims=True),
        both("sum", x, axis=2, dtype=np.int8),
        both("max", np.array(3.0)),
        scanned("sum", sample(5000, "i4"), 0, exclusive=True),
        scanned("min", sample((2, 130, 3)), 1, reverse=True, exclusive=True),
    ]
    line = x[0, 0]
    initial = np.concatenate([[0], np.cumsum(line)])
    cases.append(("0", lambda x: lazy.cumulative_sum(x, include_initial=True), [line], initial))
    check(shaped, cases, 1e-9)


@pytest.mark.slow
def test_products_joins_and_row_functions_of_other_shapes(shaped):
    shapes = [
        ((7,), (7,), "f4"),
        ((20,), (2, 20, 5), "f4"),
        ((2, 5, 20), (20,), "f8"),
        ((250, 9), (9, 9), "f8"),
        ((4, 1), (1, 3), "f4"),
        ((4, 6), (6, 3), "i1"),
        ((4, 2), (2, 3), "?"),
    ]
    pairs = [(sample(a, dtype), sample(b, dtype, 1)) for a, b, dtype in shapes]
    pairs.append((sample((3, 4), "i2"), sample((4, 3))))
    cases = [(("matmul", a.shape), lazy.matmul, [a, b], a @ b) for a, b in pairs]
    x, index = sample((4, 3, 5), "f8"), np.array([[2, 0], [-1, 1]], np.int8)
    along = np.array([2, 0, 1], np.uint8).reshape(1, 3, 1)
    cases += [
        ("softmax", lambda x: lazy.softmax(x, axis=0), [x], softmax(x, 0)),
        ("all axes", lambda x: lazy.logsumexp(x, axis=None), [x], np.log(np.exp(x).sum())),
        ("layer_norm", lambda x: lazy.layer_norm(x.T), [x], layer_norm(x.T)),
        ("vecdot", lambda x: lazy.vecdot(x, x, axis=-2), [x], (x * x).sum(1)),
        ("take", lambda x, i: lazy.take(x, i, axis=1), [x, index], np.take(x, index, 1)),
        ("index", lambda x, i: x[::-1][i], [x, index], x[::-1][index]),
        ("scatter", lambda x, i: lazy.scatter(x, i, x, axis=1), [x, along], x[:, [1, 2, 0]]),
        ("stack", lambda x: lazy.stack([x, -x], axis=2), [x], np.stack([x, -x], 2)),
        (
            "flat concat",
            lambda x, i: lazy.concat([x.T, i], axis=None),
            [x, index],
            np.concatenate([x.T, index], None),
        ),
    ]
    check(shaped, cases, 1e-4)


def test_sums_along_a_very_long_row_stay_accurate(shaped):
    size, value = 2**22 + 5, np.float32(0.1)
    row = lazy.broadcast_to(lazy.asarray(value, device=shaped), size)
    assert float(lazy.rms_norm(row, eps=0.0)[-1]) == pytest.approx(1, rel=5e-6)
