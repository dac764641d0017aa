"""Products of a matrix with a few vectors, and the element-wise work that joins them."""

import numpy as np
import pytest

from devgraph import lazy
from tests.lazy.checks import assert_same, check, kernel_count, sample


def exact(x, w):
    dtype = lazy.result_type(x, w)
    return (x.astype(np.float64) @ w.astype(np.float64)).astype(dtype)


def small(shape, dtype=np.float32, seed=0):
    """Whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def both_ways(x, w):
    expected, stored = exact(x, w), np.ascontiguousarray(w.swapaxes(-1, -2))
    name = x.shape, w.shape, x.dtype, w.dtype
    return [
        (("x @ w", *name), lambda x, w: x @ w, (x, w), expected),
        (("x @ w.T", *name), lambda x, w: x @ w.mT, (x, stored), expected),
    ]


def test_both_layouts_with_odd_sizes_and_narrow_weights(shaped):
    w, x = small((21, 70), lazy.bfloat16), small((3, 70), np.float16, 1)
    # An infinity in the part of a row that two steps read must not become a NaN.
    w[3, 60], x[:, 60] = np.inf, 1
    along = "w @ x.T", lambda w, x: w @ x.T + 1, (w, x), exact(w, x.T) + 1
    # This matrix is large enough to be cut into slabs, and the vectors take two blocks.
    x, w = small((5, 1, 1023)), small((1023, 130), np.float16, 1)
    across = "x @ w", lambda x, w: abs(x @ w), (x, w), abs(exact(x, w))
    check(shaped, [along, across], tolerance=0)


@pytest.mark.slow
def test_tiles_with_odd_sizes_and_narrow_operands(shaped):
    cases = both_ways(small((19, 300), lazy.bfloat16), small((300, 200), np.float16, 1))
    check(shaped, cases, tolerance=0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_shapes_dtypes_and_views(shaped, seed):
    rng, cases = np.random.default_rng(seed), []
    dtypes = [np.float32, lazy.bfloat16, np.float16, np.int8, np.float64]
    for _ in range(4):
        count, depth, width = (
            int(rng.choice(c)) for c in ([1, 2, 7, 16], [47, 512, 603], [17, 96, 2100])
        )
        batch = [(), (2,), (2, 1)][rng.integers(3)]
        x = small((*batch, count, depth), dtypes[rng.integers(3)])
        w = small((*batch[rng.integers(3) :], depth, width), dtypes[rng.integers(5)], 1)
        cases += both_ways(x, w)
    x, w = small((2, 80)), small((90, 50), seed=1)
    views = [
        lambda x, w: x[:, ::2] @ w[5:45, ::-1],
        lambda x, w: w[::2, 10:] @ x[::-1, 3:43].T,
        lambda x, w: x[1, :50] @ w[None, :20].mT,
        lambda x, w: lazy.broadcast_to(x[0, :1], (50,)) @ lazy.broadcast_to(w[0], (20, 50)).T,
    ]
    cases += [
        (("view", at), view, (x, w), np.asarray(view(x, w))) for at, view in enumerate(views[:3])
    ]
    cases.append(("repeats", views[3], (x, w), np.full(20, x[0, 0] * w[0].sum(), np.float32)))
    wide = x[:, :50].astype(np.float64)
    check(shaped, cases + both_ways(wide, w.T.copy()), tolerance=0)


@pytest.mark.parametrize("flip", [pytest.param(False, marks=pytest.mark.slow), True])
def test_work_on_the_vector_the_matrix_and_the_result_joins_the_product(cpu, flip):
    x, bias, scale = sample(64), sample(48, seed=1), sample(48, seed=2)
    w = sample((48, 64) if flip else (64, 48), np.int8)

    def layer(x, w, scale, bias):
        weights = (
            (w.astype(np.float32) * scale[:, None]).T if flip else w.astype(np.float32) * scale
        )
        product = (x * 2) @ weights
        return product, abs(product + bias)

    args = [lazy.asarray(each, device=cpu) for each in (x, w, scale, bias)]
    compiled = lazy.compile(layer)
    assert kernel_count(compiled, *args) == 1
    assert compiled.lower(*args).graph.stats.scratch_bytes == 0
    for actual, expected in zip(compiled(*args), layer(x, w, scale, bias), strict=True):
        assert_same(actual, expected, tolerance=1e-3)


def test_what_a_product_reads_is_never_computed_after_it(cpu):
    x, w = small((2, 40)), small((40, 40), seed=1)

    def residual(x, w):
        row, square = x * 2, w + 1
        return row + row @ square + square[:2]

    def gated(x, w):
        return abs(x[0] @ w) * (x[1] @ w) + (x[0] @ w).reshape(8, 5).reshape(40)

    check(cpu, [(f.__name__, f, (x, w), f(x, w)) for f in (residual, gated)], tolerance=0)


def test_narrow_weights_are_never_copied(cpu):
    def tied(w, x, tokens):
        wide, part = w.astype(np.float32), w[:, :100].astype(np.float32)
        return wide[tokens], x[0] @ wide, x[:, :100] @ part.T

    args = small((128, 128), lazy.bfloat16), small((20, 128)), np.array([3])
    compiled, arrays = lazy.compile(tied), [lazy.asarray(each, device=cpu) for each in args]
    assert compiled.lower(*arrays).graph.stats.scratch_bytes <= 1024
    for actual, expected in zip(compiled(*arrays), tied(*args), strict=True):
        assert_same(actual, expected, tolerance=0)


def test_a_narrow_product_rounds_only_its_result(cpu):
    x = np.full(300, 1 + 2**-7, lazy.bfloat16)
    cases = [
        (shape, lazy.matmul, (x, w), exact(x, w))
        for shape in (300, (300, 16))
        for w in [np.full(shape, 1 + 2**-7, lazy.bfloat16)]
    ]
    check(cpu, cases, tolerance=0)
