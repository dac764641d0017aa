import numpy as np
import pytest

from devgraph import lazy

jax = pytest.importorskip("jax")


@pytest.mark.parametrize(("queries", "causal", "lengths"), [(1, False, [7, 40]), (40, True, None)])
def test_attention_agrees_with_jax(queries, causal, lengths):
    rng = np.random.default_rng(0)
    q = rng.normal(size=(2, queries, 6, 16)).astype(np.float32)
    k, v = rng.normal(size=(2, 2, 40, 2, 16)).astype(np.float32)
    length = lengths and np.array(lengths, np.int32)
    with jax.default_matmul_precision("highest"):
        expected = jax.nn.dot_product_attention(
            q, k, v, is_causal=causal, key_value_seq_lengths=length
        )
    heads_first = [lazy.moveaxis(lazy.asarray(x), 1, 2) for x in (q, k, v)]
    actual = lazy.moveaxis(lazy.attention(*heads_first, causal=causal, length=length), 1, 2)
    np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5)
