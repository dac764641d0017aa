"""`top_k` against a stable sort, in both shapes of code."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy.codegen import sorting
from tests.lazy.checks import corners, sample

usual_shape = pytest.mark.parametrize("shaped", ["usual"], indirect=True)
"""The cpu and OpenCL devices have both shapes between them, which is enough for a sweep."""


def widened(x):
    return x.astype(np.float32) if x.dtype.kind == "V" else x


def best(x, k, axis=-1):
    """NumPy's stable sort ascends with NaN last, so sort the reversed axis and reverse that."""
    order = np.flip(np.argsort(np.flip(widened(x), axis), axis, kind="stable"), axis)
    return np.take(x.shape[axis] - 1 - order, np.arange(k), axis)


def compare(dev, cases):
    """Each case is (array, k, axis, view), and all of them make one program."""

    @lazy.compile
    def everything(arrays):
        pairs = zip(arrays, cases, strict=True)
        return [lazy.top_k(view(x), k, axis=axis) for x, (_, k, axis, view) in pairs]

    results = everything([lazy.asarray(case[0], device=dev) for case in cases])
    for (x, k, axis, view), (values, indices) in zip(cases, results, strict=True):
        x, what = view(x), f"{x.dtype} {x.shape}, k={k}, axis={axis}"
        expected = best(x, k, axis)
        assert (values.dtype, indices.dtype, values.shape) == (x.dtype, np.int64, expected.shape)
        np.testing.assert_array_equal(np.asarray(indices), expected, what)
        picked = np.take_along_axis(x, expected, axis)
        np.testing.assert_array_equal(*map(widened, (np.asarray(values), picked)), what)


def whole(x):
    return x


def awkward(shape, dtype, seed=0):
    """Many ties, and for a float both signs of zero and of NaN."""
    values = corners(np.float32 if dtype == lazy.bfloat16 else dtype)
    if values.dtype.kind == "f":
        values = np.append(values, -values[-1:])
    return np.random.default_rng(seed).choice(values, shape).astype(dtype)


def test_nothing_may_be_asked_for():
    x = sample((3, 4))
    compare(None, [(x, 0, 0, whole), (x[:0], 2, 1, whole)])


def test_rows_in_any_order_with_ties_and_nan(shaped):
    row = sample(1500)
    rows = [row, np.sort(row), -np.sort(row), 0 * row, awkward(1500, np.float32)]
    compare(shaped, [(np.stack(rows), 100, -1, whole)])


def test_most_of_a_long_row(cpu):
    """A CPU sorts such rows by radix, and passes over a byte that all their keys share."""
    rows = np.stack([awkward(300, np.int32), sample(300, np.int32) % 7, np.full(300, -5, np.int32)])
    compare(cpu, [(rows, 290, -1, whole)])


@pytest.mark.slow
def test_radix_sorts_of_each_width_and_many_rows(cpu):
    cases = [(awkward((2, 200), dtype), 200, -1, whole) for dtype in (lazy.uint64, lazy.float64)]
    compare(cpu, [*cases, (sample((30, 5001), np.int8), 25, 0, lambda x: x[::-1])])


@pytest.mark.slow
@usual_shape
def test_every_kind_of_dtype(shaped):
    dtypes = [lazy.bool, lazy.uint64, lazy.bfloat16, lazy.float64]
    if not shaped._core.info.float64:
        dtypes.remove(lazy.float64)
    compare(shaped, [(awkward((2, 75), dtype), 75, -1, whole) for dtype in dtypes])


@pytest.mark.slow
@usual_shape
def test_axes_strides_and_uneven_merges(shaped, monkeypatch):
    # Small spans give short rows several rounds of merging, with uneven ends.
    monkeypatch.setattr(sorting, "_HEAP_SPAN", 40)
    monkeypatch.setattr(sorting, "_WAYS", 3)
    views = [whole, lambda x: x[::-1, ::-1], lambda x: x.T]
    rng, cases = np.random.default_rng(3), []
    for seed, (size, k) in enumerate([(1, 1), (1537, 2), (513, 513)]):
        view, rows = views[seed], int(rng.integers(2, 4))
        x = sample((rows, size), np.int16, seed)
        cases.append((x, k, 0 if seed == 2 else 1, view))
    compare(shaped, [*cases, (sample((2, 9, 6), np.int16), 4, 1, lambda x: x[..., ::2])])


@pytest.mark.parametrize(
    ("x", "k", "axis", "cause"),
    [
        ([1, 2], 3, 0, "k from 0 to the axis's size of 2, got 3"),
        ([1, 2], -1, 0, "got -1"),
        ([1, 2], 1.0, 0, "k: expected an int"),
        ([1, 2], 1, 1, "axis 1 is out of range"),
        (1, 1, -1, "out of range for 0 dimensions"),
    ],
)
def test_bad_input_is_named(x, k, axis, cause):
    with pytest.raises(dg.ArgumentError, match=f"top_k: .*{cause}"):
        lazy.top_k(x, k, axis=axis)
