"""Lazy arrays. A backend needs nothing for them but to compile OpenCL C."""

import numpy as np

from devgraph import lazy
from devgraph.testing.conformance.support import assert_holds, skip_without


@lazy.compile
def decode(weights, cache, x, count):
    def one_pass(state):
        position, cache, x = state
        row = (x @ weights.T + 1).reshape(1, 1, -1)
        cache = lazy.slice_update(cache, row, (0, position, 0))
        # A query of zeros gives the mean of the values.
        mean = lazy.attention(row * 0, cache, cache, length=position + 1)
        return position + 1, cache, mean.reshape(x.shape)

    return lazy.while_loop(lambda state: state[0] < count, one_pass, (0, cache, x))[1:]


def test_a_recorded_loop_of_lazy_arrays_fills_a_float16_cache_in_place(dev, b):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")
    weights = np.roll(np.eye(32, dtype=np.float16), 1, axis=0) * 2
    x, rows = np.arange(32, dtype=np.float32), np.full((1, 4, 32), np.nan, np.float16)
    state, cache = dev.asarray(x), dev.asarray(rows)
    decode.record(b, weights, cache, state, b.param("count", 1), out=(cache, state))
    graph = b.build()
    for count in (2, 0, 1):
        graph.replay(count=count)
        for position in range(count):
            rows[0, position] = x @ weights.T + 1
            x = rows[0, : position + 1].mean(axis=0, dtype=np.float32)
        assert_holds(cache.view(np.uint16), rows.view(np.uint16))
        np.testing.assert_allclose(state.numpy(), x, rtol=1e-6)


def test_a_recorded_gradient_of_a_batch_updates_its_weights_in_place(dev, b):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")

    @lazy.compile
    def descend(w, rows, rate):
        gradient = lazy.grad(lambda w, row: (w @ row) ** 2)
        return w - rate * lazy.sum(lazy.vmap(gradient, (None, 0))(w, rows), axis=0)

    rows, w = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones(3, np.float32)
    weights = dev.asarray(w)
    descend.record(b, weights, rows, b.param("rate", 1.0), out=weights)
    graph = b.build()
    for rate in (0.5, 0.25):
        graph.replay(rate=rate)
        w = w - rate * 2 * (rows @ w) @ rows
        assert_holds(weights, w)
