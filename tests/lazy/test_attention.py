import ml_dtypes
import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.lazy.checks import assert_same, check, sample

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def model(q, k, v, scale=None, causal=False, length=None, dtype=np.float32):
    """Attention in float64, one query at a time, over only the keys that it sees."""
    batch = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (np.broadcast_to(x.astype(np.float64), batch + x.shape[-3:]) for x in (q, k, v))
    heads, queries, features = q.shape[-3:]
    group, positions = heads // max(k.shape[-3], 1), k.shape[-2]
    scale = max(features, 1) ** -0.5 if scale is None else scale
    lengths = np.broadcast_to(positions if length is None else length, batch)
    out = np.zeros((*q.shape[:-1], v.shape[-1]))
    for *at, head, query in np.ndindex(out.shape[:-1]):
        seen = min(max(int(lengths[tuple(at)]), 0), positions) - causal * (queries - 1 - query)
        keys, values = (x[(*at, head // group)][: max(seen, 0)] for x in (k, v))
        scores = keys @ q[(*at, head, query)] * scale
        if (scores != -np.inf).any():
            weights = np.exp(scores - scores.max())
            out[(*at, head, query)] = weights @ values / weights.sum()
    return out.astype(dtype)


def case(q, k, v, length=None, dtype=np.float32, **options):
    def function(q, k, v, *traced):
        return lazy.attention(q, k, v, length=traced[0] if traced else length, **options)

    inputs = (q, k, v, length) if isinstance(length, np.ndarray) else (q, k, v)
    expected = model(q, k, v, length=length, dtype=dtype, **options)
    return (q.shape, k.shape, v.shape, options), function, inputs, expected


def test_decoding_reads_only_the_filled_part_of_a_cache(shaped):
    q, cache = sample((1, 9, 64)), sample((2, 3, 300, 64), seed=1).astype(BFLOAT16)

    @lazy.compile
    def step(q, cache, length, scale):
        q = lazy.moveaxis(q, 0, 1)
        return lazy.attention(q, cache[0], cache[1], scale=scale, length=length, causal=True)

    for length, scale in [(999, 0.1), (200, 0.1), (129, 3.0), (32, -0.2), (1, 1.0), (-1, 1.0)]:
        cache[:, :, max(length, 0) :] = np.nan
        arrays = [lazy.asarray(x, device=shaped) for x in (q, cache, np.array(length, np.int16))]
        expected = model(q.swapaxes(0, 1), *cache, scale, length=length)
        assert_same(step(*arrays, scale), expected, length, 1e-4)


def test_a_prompt_keeps_out_what_a_query_does_not_see(shaped):
    q, k, v = sample((2, 4, 20, 8)), sample((2, 2, 70, 8), seed=1), sample((2, 70, 5), seed=2)
    k[1, 0, 66] = v[1, 60] = np.nan
    length = np.array([10, 2**63], np.uint64)
    check(shaped, [case(q, k, v, length, causal=True)], 1e-5)


@pytest.mark.slow
def test_extreme_scores(shaped):
    k, v = np.full((4, 140, 1), -np.inf, np.float32), sample((4, 140, 2))
    k[1, 135:], k[2, :, 0], k[3, 3] = 1, np.linspace(-1e30, 1e30, 140), -1e30
    check(shaped, [case(np.ones((4, queries, 1), np.float32), k, v) for queries in (1, 12)], 1e-5)


@pytest.mark.slow
def test_seeded_shapes_dtypes_and_layouts(shaped):
    rng, cases = np.random.default_rng(0), []
    sizes = [(5, 1, 7, 6), (2, 2, 24, 48), (1, 13, 3, 130), (1, 1, 1100, 2), (3, 5, 16, 4)]
    for seed, (group, queries, features, width) in enumerate(sizes):
        positions = int(rng.integers(1, 80))
        dtypes = [np.float32, *rng.permutation([BFLOAT16, np.dtype("f2"), np.dtype("f4")])[:2]]
        shapes = (2, 2 * group, queries, features), (2, positions, features), (2, positions, width)
        q, k, v = (
            sample(shape, seed=3 * seed + n).astype(dtype)
            for n, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
        )
        length = rng.integers(0, 90, 2).astype(rng.choice(["i1", "u2", "i8"]))
        name, plain, inputs, expected = case(q, k, v, length, causal=bool(seed % 2))
        if seed % 2 == 0:
            inputs = q, np.ascontiguousarray(k.swapaxes(1, 2)), v[:, ::-1].copy(), length
            cases.append(
                (name, lambda q, k, v, n, f=plain: f(q, k.mT, v[:, ::-1], n), inputs, expected)
            )
        else:
            cases.append((name, plain, inputs, expected))
    check(shaped, cases, 2e-5)


@pytest.mark.slow
def test_bfloat16_at_an_odd_offset_gives_bfloat16(shaped):
    x = sample((1, 9, 33)).astype(BFLOAT16)
    view = lazy.asarray(x, device=shaped)[..., 1:]
    actual = lazy.attention(view[:, :2], view, view, length=7).numpy()
    assert actual.dtype == BFLOAT16
    expected = model(x[:, :2, 1:], x[..., 1:], x[..., 1:], length=7)
    assert_same(actual.astype(np.float32), expected, tolerance=2**-8)


@pytest.mark.slow
def test_long_rows_fit_in_private_memory(cpu):
    rows = [sample((1, 12, features), np.float64) for features in (512, 1024)]
    check(cpu, [case(x, x, x, dtype=np.float64) for x in rows], 1e-12)


@pytest.mark.slow
def test_empty_axes(shaped):
    shapes = [((1, 2, 4), (1, 0, 4), (1, 0, 3)), ((1, 0, 4), (1, 5, 4), (1, 5, 3))]
    shapes += [((1, 2, 4), (1, 5, 4), (1, 5, 0)), ((0, 2, 4), (0, 5, 4), (0, 5, 3))]
    check(shaped, [case(*map(sample, each)) for each in shapes], 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": lazy.ones((3, 8))}, "q to be floats of shape"),
        ({"v": lazy.ones((2, 5, 8), dtype=lazy.int32)}, "v to be floats"),
        ({"q": lazy.ones((4, 3, 7))}, "same features"),
        ({"v": lazy.ones((2, 6, 8))}, "same heads and positions"),
        ({"q": lazy.ones((3, 3, 8))}, "do not divide"),
        ({"q": lazy.ones((2, 4, 3, 8)), "k": lazy.ones((3, 2, 5, 8))}, "do not broadcast"),
        ({"scale": [1.0, 2.0]}, "one number as scale"),
        ({"length": 2.0}, "integer length"),
        ({"length": [1, 2]}, "leading axes"),
        ({"causal": np.ones(2)}, "causal"),
        ({"q": lazy.ones((4, 3, 0)), "k": lazy.ones((2, 5, 0))}, "no features"),
    ],
)
def test_bad_input(changes, message):
    good = {"q": lazy.ones((4, 3, 8)), "k": lazy.ones((2, 5, 8)), "v": lazy.ones((2, 5, 8))}
    with pytest.raises(dg.ArgumentError, match=f"attention.*{message}"):
        lazy.attention(**good | changes)
