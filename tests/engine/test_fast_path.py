"""A repeated patch takes generated code, which must do just what the general path does."""

import random

import numpy as np
import pytest

import devgraph as dg
from devgraph.engine.replay import instance
from tests.core import KERNELS
from tests.testing import variants

NAMES = [("n",), ("a", "n"), ("p",), ("q", "p"), ("p", "a", "q", "n")]


def history(dev, seed):
    """Replays a few hundred patches, many of them bad, and returns all that could be seen."""
    add, rng = dev.compile(KERNELS)["add"], random.Random(seed)
    x, y, z = (dev.asarray(np.arange(8, dtype=np.float32) * scale) for scale in (1, 2, 3))
    closed, pinned = dev.zeros(8), dev.pinned(8)
    closed.close()
    b = dg.GraphBuilder(dev)
    p, q, a, n = b.param("p", x), b.param("q", y), b.param("a", 1.0), b.param("n", 4)
    b.add_kernel(add, p[:n], p[:n], a + n, grid=n, block=1)
    b.add_copy(z[:n], q[:n])
    b.add_memset(q[2:], a)
    graph = b.build()
    buffers = [x, y, z, x[:], y[1:], x[4:], closed, pinned, x.view(np.int32), x.reshape(2, 4), None]
    choices = {
        "p": buffers + [x, y] * 6,
        "q": buffers + [x, y] * 6,
        "a": [0.0, -0.0, 1, 2.5, 1e99, np.float32(3), "a"],
        "n": [0, 1, 4, 4, 5, 8, 9, 2.0],
    }
    seen = []
    for _ in range(300):
        try:
            graph.replay(**{name: rng.choice(choices[name]) for name in rng.choice(NAMES)})
        except dg.Error as error:
            seen.append(str(error))
        seen += [
            graph.stats.instantiations,
            *(each.numpy().tobytes() for each in (x, y, z, pinned)),
        ]
    return seen


@pytest.mark.parametrize("variant", ["late", "no_zero_size", "some_updates", "small_graphs"])
def test_fast_paths_change_nothing_that_can_be_seen(registry, monkeypatch, variant):
    dg.register(variants.Variants({variant: variants.SOUND[variant]}))
    make, outcomes = instance.make_fast_path, []

    def spying(*args):
        fast_path = make(*args)
        return fast_path and (lambda *given: outcomes.append(fast_path(*given)) or outcomes[-1])

    monkeypatch.setattr(instance, "make_fast_path", spying)
    quick = history(dg.device(variant), variant)
    monkeypatch.setattr(instance, "make_fast_path", lambda *args: None)
    assert quick == history(dg.device(variant), variant)
    assert {outcome is None for outcome in outcomes} == {True, False}


def test_a_driver_error_in_a_fast_path_changes_nothing(dev, driver, floats):
    x, b = floats(0), dg.GraphBuilder(dev)
    b.add_memset(x, b.param("a", 1))
    graph = b.build()
    graph.replay(a=2)
    graph.replay(a=3)
    driver.failures["set_params"] = dg.DeviceError("NO_LUCK")
    with pytest.raises(dg.DeviceError):
        graph.replay(a=4)
    graph.replay()
    assert (x.numpy()[0], graph.stats.node_updates) == (3, 2)
