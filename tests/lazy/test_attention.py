import ml_dtypes
import numpy as np

from devgraph import lazy
from tests.lazy.checks import check, sample

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def model(q, k, v, scale=None, causal=False, length=None, dtype=np.float32):
    """Attention in float64, one query at a time, over only the keys that it sees."""
    batch = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (np.broadcast_to(x.astype(np.float64), batch + x.shape[-3:]) for x in (q, k, v))
    heads, queries, features = q.shape[-3:]
    group, positions = heads // k.shape[-3], k.shape[-2]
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


def test_a_step_of_decoding_reads_only_the_filled_part_of_a_cache(shaped):
    q, cache = sample((1, 9, 64)), sample((2, 3, 300, 64), BFLOAT16, 1)
    cache = sample((2, 3, 300, 64), seed=1).astype(BFLOAT16)
    cache[:, :, 200:] = np.nan
    step = lazy.compile(
        lambda q, cache, n: lazy.attention(
            lazy.moveaxis(q, 0, 1), cache[0], cache[1], length=n, causal=True
        )
    )
    arrays = [lazy.asarray(x, device=shaped) for x in (q, cache)]
    for length in (-1, 0, 1, 31, 64, 129, 200):
        expected = model(q.swapaxes(0, 1), *cache, length=length)
        np.testing.assert_allclose(step(*arrays, length), expected, atol=2e-6)


def test_prompt(shaped):
    q, k, v = sample((2, 4, 20, 8)), sample((2, 30, 8), seed=1), sample((2, 2, 30, 5), seed=2)
    n = np.array([10, 25], np.uint8)
    f = lambda q, k, v, n: lazy.attention(q, k, v, causal=True, length=n)
    check(shaped, [("a", f, (q, k, v, n), model(q, k, v, causal=True, length=n))], 1e-5)
