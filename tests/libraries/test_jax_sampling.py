"""Random numbers and `top_k` against JAX."""

import numpy as np
import pytest

from devgraph import lazy

jax = pytest.importorskip("jax")


@pytest.fixture(autouse=True)
def _as_wide_as_numpy():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    with jax.default_device(jax.devices("cpu")[0]):
        yield
    jax.config.update("jax_enable_x64", before)


def draws(random, key, logits):
    return [
        random.split(key, 5),
        random.split(key, (2, 3)),
        *(random.uniform(key, (3, 50), d) for d in ("float16", "bfloat16", "float32", "float64")),
        random.uniform(key, (40,), "float32", -2.0, 6.0),
        random.bernoulli(key, np.float32(0.3), (7, 9)),
        random.categorical(key, logits),
        random.categorical(key, logits, 0, (4, 300)),
    ]


def test_keys_and_draws_are_those_of_jax():
    logits = np.random.default_rng(0).normal(size=(5, 300)).astype(np.float32)
    ours = lazy.compile(lambda key, logits: draws(lazy.random, key, logits))
    for seed in (0, 42, -1, 2**40 + 3):
        key, their_key = lazy.random.key(seed), jax.random.PRNGKey(seed)
        actual = [key, *ours(key, lazy.asarray(logits))]
        for a, b in zip(actual, [their_key, *draws(jax.random, their_key, logits)], strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            assert np.asarray(a).tobytes() == np.asarray(b).tobytes()


def test_top_k_is_that_of_jax():
    x = np.random.default_rng(0).integers(1, 500, (3, 70_000)).astype(np.float32)
    x[0, [5, 900]], x[1, 7] = np.nan, np.inf
    for k in (50, 70_000):
        for actual, expected in zip(lazy.top_k(x, k), jax.lax.top_k(x, k), strict=True):
            np.testing.assert_array_equal(np.asarray(actual), expected)
