"""Sorting, searching, sets, repetition and index arrays, against NumPy."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from tests.lazy.checks import (
    BFLOAT16,
    DTYPES,
    NARROW,
    as_numpy,
    assert_same,
    assert_same_bits,
    check,
    corners,
    sample,
)

X = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
MASK = X % 5 < 2


def awkward(shape, dtype, seed=0):
    """Many ties, and for a float both zeros, the infinities and NaN."""
    return np.random.default_rng(seed).choice(corners(dtype), shape)


def wide(x):
    """NumPy does not put a NaN of bfloat16 last."""
    return x.astype(np.float32) if x.dtype == BFLOAT16 else x


def cases_on_x(texts):
    return [as_numpy(text.strip(), x=X) for text in re.split("[;\n]", texts.strip())]


def ordering_cases(dtype):
    x = awkward(40, dtype)
    order = np.argsort(wide(x), kind="stable")
    falling = 39 - np.argsort(wide(x)[::-1], kind="stable")[::-1]
    line, values = x[order], awkward(40, dtype, seed=1)
    members = np.resize(corners(dtype)[1::2], 40)
    return [
        ("argsort", lazy.argsort, [x], order),
        ("descending", lambda x: lazy.argsort(x, descending=True), [x], falling),
        ("sort", lazy.sort, [x], line),
        ("search", lazy.searchsorted, [line, values], np.searchsorted(wide(line), wide(values))),
        ("isin", lazy.isin, [values, members], (values[:, None] == members).any(1)),
    ]


def test_order_has_nan_last_and_keeps_ties(dev):
    check(dev, ordering_cases(np.dtype("f4"))[1:4], tolerance=0)


@pytest.mark.slow
def test_order_in_every_dtype(cpu):
    cases = [ordering_cases(dtype)[0] for dtype in DTYPES + NARROW]
    cases += [ordering_cases(lazy.bool)[3], ordering_cases(BFLOAT16)[4]]
    check(cpu, cases, tolerance=0)


@pytest.mark.slow
def test_axes_sides_and_mixed_dtypes(cpu):
    x, big = sample((3, 5), "i2") // 40, np.arange(40, dtype=np.uint64) + np.uint64(2**62)
    near = np.array([2**62 - 1, 2**62 + 7, 2**62 + 40, -1])
    texts = [
        "xp.sort(x, axis=0)",
        "xp.searchsorted(x[0], x, side='right', sorter=xp.argsort(x[0]))",
        "xp.searchsorted(x[0, :1], x[0, 0] + xp.asarray([-0.5, 0, 0.5], dtype='f4'))",
        "xp.searchsorted(x[0, :1], 70000)",
        "xp.isin(x, x[0], invert=True)",
    ]
    cases = [as_numpy(text, x=x) for text in texts]
    check(cpu, [*cases, ("isin", lazy.isin, [near, big], np.array([False, True, False, False]))])
    zeros = np.array([0.0, -0.0, -1, 0.0, -0.0], np.float32)
    assert_same_bits(lazy.sort(lazy.asarray(zeros, device=cpu)), zeros[[2, 0, 1, 3, 4]])


def test_rearranging_and_summing(cpu):
    texts = """
        xp.roll(x, (1, -6), axis=(0, 2)); xp.roll(x, 5); xp.roll(x, 8, axis=2)
        xp.repeat(x, 2, axis=1); xp.repeat(x[0, 0], np.array([2, 0, 1, 0])); xp.imag(x); xp.real(x)
        xp.diff(x * x, n=2, prepend=x[..., :1]); xp.diff(x > 5, axis=1)
        xp.tensordot(x, x.T, axes=([2, 0], [0, 2])); xp.conj(x)
        xp.tile(x[0], (2, 1, 2)); xp.count_nonzero(x % 3, axis=1)
    """
    check(cpu, cases_on_x(texts))


def test_empty_arrays(cpu):
    texts = """
        xp.sort(x[:0]); xp.argsort(x[:0], axis=0); xp.searchsorted(x[0, 0, :0], x)
        xp.searchsorted(x[0, 0], x[:0]); xp.roll(x[:0], 1, axis=0); xp.tile(x, (0, 1))
        xp.repeat(x[:0], [], axis=0); xp.diff(x, n=9); xp.tensordot(x[0, :, :0], x[:0], axes=1)
        xp.isin(x, x[:0]); xp.repeat(x, 0); x[[], []]; x[False]; x[:, np.zeros(3, bool)]
    """
    check(cpu, cases_on_x(texts))
    nothing = lazy.asarray(X[:0], device=cpu)
    assert [each.shape for each in lazy.nonzero(nothing)] == [(0,)] * 3
    assert [each.shape for each in lazy.unique_all(nothing)] == [(0,), (0,), (0, 3, 4), (0,)]


def test_a_result_is_never_the_argument_itself(cpu):
    """Or else donating the argument later would use the result up too."""
    x = lazy.asarray(X, device=cpu)
    results = [lazy.pad(x, 0), lazy.clip(x), lazy.real(x), lazy.conj(x), lazy.diff(x, n=0)]
    for result in [*results, lazy.roll(x, 0, axis=0), lazy.tile(x, ())]:
        assert result is not x
        assert_same(result, X)


def test_index_arrays_beside_each_other_and_beside_ints(dev):
    i, j = np.array([[1], [-2]], np.int32), np.array([2, 0, -1], np.int8)
    texts = ["x[i, j]", "x[i, :, j]", "x[1, :, j]", "x[:, j, 1]", "x[True]"]
    cases = [as_numpy(text, x=X, i=i, j=j) for text in texts]
    cases.append(("mask", lambda x: x[MASK[..., 0], 1:], [X], X[MASK[..., 0], 1:]))
    far, huge = np.array([-9, 9, -1], np.int32), np.array([0, 2**64 - 1, 1], np.uint64)
    check(
        dev, [*cases, ("clamped", lambda x, i, j: x[i, j], [X, far, huge], X[[0, 1, 1], [0, 2, 1]])]
    )


def random_key(rng, shape):
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        index = np.array([rng.randrange(-size, size) for _ in range(2)])
        mask = np.zeros(shape[axis : axis + rng.randint(1, 2)], bool)
        mask.flat[[0, -1]] = True
        items = [slice(None), slice(None, None, -2), -1, None, ..., True, mask, mask.tolist()]
        key.append(item := rng.choice([*items, index, index[:, None], index[0, ...], [0, 1, 0]]))
        if isinstance(item, list | np.ndarray) and np.asarray(item).dtype == bool:
            axis += mask.ndim
        else:
            axis += item is not None and item is not True and item is not ...
    return tuple(key)


def test_random_keys_give_numpys_shape_or_its_error():
    rng, host, refused = random.Random(0), np.zeros((2, 3, 4, 5)), 0
    x = graph.placeholder("f4", host.shape)
    for key in (random_key(rng, host.shape) for _ in range(600)):
        try:
            expected = host[key].shape
        except IndexError:
            refused += 1
            with pytest.raises(IndexError, match=r"^index: "):
                x[key]
        else:
            assert x[key].shape == expected, key
    assert 50 < refused < 300


@pytest.mark.slow
def test_random_keys_give_numpys_values(cpu):
    rng, host, cases = random.Random(1), np.arange(120).reshape(2, 3, 4, 5), []
    while len(cases) < 6:
        key = random_key(rng, host.shape)
        try:
            cases.append((key, lambda x, key=key: x[key], [host], host[key]))
        except IndexError:
            continue
    check(cpu, cases)


@pytest.mark.slow
def test_masks_and_counts_that_a_compiled_function_captures(dev):
    x, mask = (lazy.asarray(host, device=dev) for host in (X, MASK))

    @lazy.compile
    def picks(x):
        return x[mask], *lazy.nonzero(mask), lazy.repeat(x, mask.reshape(-1))

    for actual, wanted in zip(picks(x), [X[MASK], *np.nonzero(MASK), X[MASK]], strict=True):
        assert_same(actual, wanted)


@pytest.mark.slow
def test_unique_joins_the_zeros_and_keeps_each_nan(cpu):
    host = awkward((5, 9), "f4")
    host[0, :4] = -0.0, np.nan, 0.0, np.nan
    values, *places = np.unique(host.ravel(), True, True, True, equal_nan=False)
    x = lazy.asarray(host, device=cpu)
    found, counted, inverted = lazy.unique_all(x), lazy.unique_counts(x), lazy.unique_inverse(x)
    alone = lazy.unique_values(x)
    lazy.eval(found, counted, inverted, alone)
    for actual in (found.values, counted.values, inverted.values, alone):
        assert_same_bits(actual, values)
    assert_same(found.indices, places[0])
    for inverse, counts in [found[2:], (inverted.inverse_indices, counted.counts)]:
        assert_same(inverse, places[1].reshape(host.shape))
        assert_same(counts, places[2])


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("nonzero", lazy.nonzero),
        ("unique_all", lazy.unique_all),
        ("unique_counts", lazy.unique_counts),
        ("unique_inverse", lazy.unique_inverse),
        ("unique_values", lazy.unique_values),
        ("index by a mask", lambda x: x[x > 0]),
        ("repeat", lambda x: lazy.repeat(x, x)),
        ("repeat", lambda x: lazy.repeat(x, x[0])),
    ],
)
def test_a_traced_array_cannot_decide_a_shape(name, function):
    x = lazy.asarray([1, 2])
    for traced in (
        lambda: lazy.compile(function)(x),
        lambda: lazy.vmap(function)(x[None]),
        lambda: lazy.while_loop(lazy.any, function, x),
        lambda: lazy.compile(lazy.grad(lambda y: function(y.astype("i4"))))(x.astype("f4")),
    ):
        with pytest.raises(dg.StateError, match=f"^{name}: the shape .* depends on the data"):
            traced()


@pytest.mark.slow
def test_gradients_and_vmap_pass_through(cpu):
    def loss(x):
        return lazy.sum(lazy.sort(x) * lazy.arange(4)) + 10 * lazy.sum(x[x > 0])

    x = lazy.asarray([3.0, -1, 2, -4], device=cpu)
    assert lazy.grad(loss)(x).numpy().tolist() == [13, 1, 12, 0]
    rows = np.array([[0, 2], [1, 5]])
    batched = lazy.vmap(lambda row: lazy.searchsorted(row, lazy.asarray([1, 0, 6])))
    check(cpu, [("vmap", batched, [rows], np.array([[1, 0, 2], [0, 0, 2]]))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lazy.sort(x, axis=3)", "sort: axis 3 is out of range"),
        ("lazy.searchsorted(x, 1)", r"one axis, got shape \(2, 3, 4\)"),
        ("lazy.searchsorted([1], 1, side='top')", "'left' or 'right', got 'top'"),
        ("lazy.searchsorted([1, 2], 1, sorter=[0])", "2 integers as sorter"),
        ("lazy.nonzero(1)", "got a 0-d array"),
        ("lazy.repeat(x, -1)", "repeat: expected a count of zero or more"),
        ("lazy.repeat(x, [1, 2], axis=1)", "one integer or 3 as repeats"),
        ("lazy.repeat(x, 1.0)", "as repeats.*float64"),
        ("lazy.repeat(x, [2, -1], axis=0)", "negative or too large"),
        ("lazy.repeat(x, [2**63 - 1] * 2, axis=0)", "negative or too large"),
        ("lazy.tile(x, (1, -1))", "tile: expected a count of zero or more"),
        ("lazy.roll(x, (1, 2, 3), axis=(0, 1))", "3 shifts for 2 axes"),
        ("lazy.diff(x, n=-1)", "an n of zero or more"),
        ("lazy.diff(x, prepend=x[0])", r"diff: cannot join shape \(3, 4\)"),
        ("lazy.tensordot(x, x)", r"sizes \(3, 4\) and \(2, 3\)"),
        ("lazy.tensordot(x, x, axes=4)", "cannot sum over 4 axes"),
        ("lazy.broadcast_shapes((2,), (3,))", "do not broadcast"),
        ("lazy.finfo(x)", "a float type, got int32"),
        ("lazy.iinfo(lazy.bool)", "an integer type, got bool"),
        ("lazy.isdtype(x.dtype, ('integral', 'whole'))", "a kind among .* got 'whole'"),
        ("x[:, [True, False]]", r"mask of shape \(2,\) does not match axes \(3,\)"),
        ("x[[0, 1], [0, 1, 2]]", "do not broadcast"),
        ("x[:0][[0], [0]]", "empty axis"),
        ("x.to_device('cpu', stream=1)", "expected None as stream, got 1"),
        ("x.__array_namespace__(api_version='2020.10')", "2021.12 to 2025.12 .* '2020.10'"),
    ],
)
def test_bad_input_is_named(text, cause):
    with pytest.raises(dg.ArgumentError, match=cause):
        eval(text, {"lazy": lazy, "x": lazy.asarray(X)})


def test_questions_about_dtypes():
    for dtype in DTYPES + NARROW:
        floating = dtype.kind in "fV"
        assert lazy.isdtype(dtype, "real floating") == floating
        assert lazy.isdtype(dtype, ("integral", lazy.bool)) != floating
        assert lazy.isdtype(dtype, "numeric") != lazy.isdtype(dtype, "bool")
        if dtype.kind != "b":
            ours = (lazy.finfo if floating else lazy.iinfo)(graph.placeholder(dtype, ()))
            theirs = (ml_dtypes.finfo if floating else np.iinfo)(dtype)
            assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}
            assert type(ours.max) is (float if floating else int)
        if dtype != BFLOAT16:
            assert [lazy.can_cast(dtype, to) for to in DTYPES] == [
                np.can_cast(dtype, to) for to in DTYPES
            ]
    assert lazy.can_cast(BFLOAT16, lazy.float32) and not lazy.can_cast(BFLOAT16, lazy.float16)
    assert lazy.broadcast_shapes((2, 1), (3,), ()) == (2, 3)


def test_the_namespace_describes_itself(dev):
    x, info = lazy.asarray(2.5), lazy.__array_namespace_info__()
    for version in (None, lazy.__array_api_version__, "2025.12"):
        assert x.__array_namespace__(api_version=version) is lazy
    assert lazy.__array_api_version__ == "2024.12"
    lists = [lazy.meshgrid(x[None]), lazy.broadcast_arrays(x), info.devices()]
    assert {*map(type, lists)} == {list}
    assert complex(x) == 2.5 + 0j and np.isnan(complex(lazy.asarray(np.nan)).imag)
    assert lazy.searchsorted([], x.to_device(dev)).device is dev
    assert dev in info.devices() and info.default_device() is x.device
    assert info.default_dtypes(device=dev)["real floating"] == x.dtype
    floats = ["float32", "float64"] if dev._core.info.float64 else ["float32"]
    assert list(info.dtypes(device=dev, kind="real floating")) == floats
    assert len(info.dtypes(device=dev)) == 9 + len(floats)
    most = info.capabilities()["max dimensions"]
    assert lazy.zeros((1,) * most).ndim == most
    with pytest.raises(dg.ArgumentError, match="axes"):
        lazy.zeros((1,) * (most + 1))
