"""An interrupt at any line of lazy leaves no array or cache with wrong bytes, and keeps no lock."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from devgraph import lazy
from devgraph.lazy import graph
from devgraph.lazy.graph import BinaryOp, Fused, FusedRef
from devgraph.lazy.transforms import evaluation
from devgraph.lazy.transforms.cache import Cache
from tests.interrupts import interrupts

X = np.arange(6, dtype=np.int32)
BOTH = [FusedRef.Input(0), FusedRef.Input(1)]
SUM_AND_PRODUCT = Fused(2, [(BinaryOp.ADD, BOTH), (BinaryOp.MULTIPLY, BOTH)], [0, 1])

# The other files of lazy write only to objects that an interrupted call throws away.
WITH_STATE = ("/lazy/transforms/", "/lazy/trace/storage")

# The rest of lazy does the same whatever the device.
everywhere_on_cpu = pytest.mark.devgraph_only(
    where=lambda device, runs: runs == "state" or device.name == "cpu:0"
)


@pytest.fixture(params=["state", pytest.param("everywhere", marks=pytest.mark.slow)])
def runs(request):
    """For each place, numbers that no earlier run has used, and the function that interrupts."""
    within = WITH_STATE if request.param == "state" else ("/devgraph/lazy/",)
    each = interrupts(within=within, repeats=2 if request.param == "state" else 1)
    return ((X + run, interrupt) for run, interrupt in enumerate(each))


def in_another_thread(function):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function).result(60)
    finally:
        pool.shutdown(wait=False)


def values(*arrays):
    return [array.numpy().tolist() for array in arrays]


@everywhere_on_cpu
def test_an_interrupted_evaluation_can_be_done_again(dev, runs):
    for host, interrupt in runs:
        x = lazy.asarray(host) + lazy.asarray(X, device=dev)
        part = x[1:][::2]
        interrupt(partial(lazy.eval, part))
        assert in_another_thread(partial(values, part, x)) == [
            (host + X)[1:][::2].tolist(),
            (host + X).tolist(),
        ]


@pytest.mark.parametrize("dropped", [0, 1])
@everywhere_on_cpu
def test_the_outputs_of_one_operation_keep_their_own_values(dev, runs, dropped):
    for host, interrupt in runs:
        x = lazy.asarray(host, device=dev)
        outputs = graph.from_primitive(SUM_AND_PRODUCT, [x, x])
        interrupt(partial(lazy.eval, outputs[0]))
        wanted = [(host + host).tolist(), (host * host).tolist()]
        del outputs[dropped]
        assert values(*outputs) == [wanted[1 - dropped]]
        assert values(*graph.siblings(outputs[0])) == wanted


@everywhere_on_cpu
def test_an_interrupted_call_spoils_no_result(dev, runs):
    f = lazy.compile(lambda x, a: (x + 1, x.astype("f4") * (a + 1)))
    f(lazy.asarray(X, device=dev), 0.0)
    for host, interrupt in runs:
        x = lazy.asarray(host, device=dev)
        earlier = f(x, 1.0)
        f(x, 2.0)  # Dropped, so that the next call reuses its buffers.
        interrupt(partial(f, x, 3.0))
        later = [f(x, 4.0), in_another_thread(partial(f, x, 5.0))]
        for results, factor in zip([earlier, *later], (2, 5, 6), strict=True):
            assert values(*results) == [(host + 1).tolist(), (host * factor).tolist()]


@pytest.mark.slow
@everywhere_on_cpu
def test_an_interrupted_first_call_can_be_made_again(dev, runs):
    for host, interrupt in runs:
        x, captured = lazy.asarray(host, device=dev), lazy.asarray(X) * 3
        f = lazy.compile(partial(lazy.add, captured), max_traces=1)
        f(x[:1])  # Its trace has to make way.
        interrupt(partial(f, x))
        assert values(in_another_thread(partial(f, x)), f(x[:1]), f(x), captured) == [
            (3 * X + each).tolist() for each in (host, host[0], host, 0)
        ]


@everywhere_on_cpu
def test_an_interrupted_build_leaves_no_bad_graph_in_the_cache(dev, runs, monkeypatch):
    for host, interrupt in runs:
        monkeypatch.setattr(evaluation, "_graphs", Cache(max_entries=1, max_weight=1 << 20))
        x = lazy.asarray(host, device=dev)
        interrupt((x * 3).numpy)
        assert values(x * 4, x * 3) == [(host * 4).tolist(), (host * 3).tolist()]


def test_an_interrupt_does_not_change_how_much_a_cache_holds():
    for interrupt in interrupts():
        cache = Cache(max_entries=4, max_weight=10)
        cache.put("old", 1, 6)
        interrupt(partial(cache.put, "new", 2, 6))
        for key in "abc":
            cache.put(key, key, 5)
        assert [cache.get(key) for key in ("old", "new", *"abc")] == [None, None, None, "b", "c"]
