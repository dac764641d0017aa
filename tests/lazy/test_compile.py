import collections
import dataclasses
import gc
import math
import runpy
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from devgraph.lazy.transforms import donation
from tests.lazy.checks import assert_same, kernel_count, sample

X = np.arange(4, dtype=np.float32)


def plus_one(x):
    return x + 1


def test_merging_gives_the_same_bits_in_fewer_dispatches(dev):
    def steps(x, a):
        for _ in range(3):
            x = lazy.flip(x * a - lazy.mean(x, axis=0)) + lazy.sum(x, axis=1, keepdims=True)
        return x

    plain, merged = lazy.compile(steps), lazy.compile(merge=True)(steps)
    # The results are fed back, so that the calls rebind their buffers.
    ours = expected = lazy.asarray(np.random.default_rng(0).random((8, 16), np.float32), device=dev)
    for a in (0.3, 0.7, -1.1):
        ours, expected = merged(ours, a), plain(expected, a)
        assert ours.numpy().tobytes() == expected.numpy().tobytes()
    few, many = (f.lower(ours, 0.3).graph for f in (merged, plain))
    assert few.stats.dispatches < many.stats.dispatches == len(many.nodes) == len(few.nodes)


def test_results_stay_distinct_and_can_be_fed_back(dev):
    f = lazy.compile(plus_one)
    results = [f(lazy.asarray(X * k, device=dev)) for k in range(4)]
    y = results[0]
    for _ in range(9):
        y = f(y)
    assert_same(y, X * 0 + 10)
    for k, result in enumerate(results):
        assert_same(result, X * k + 1)


@pytest.mark.parametrize(
    "keep", [lambda y: y[1:], lambda y: y.buffer, lambda y: y[1:].buffer, lambda y: y.buffer[1:]]
)
@pytest.mark.parametrize("evaluated", [False, True])
def test_memory_that_anyone_can_reach_is_not_used_again(dev, keep, evaluated):
    f = lazy.compile(plus_one)
    kept = keep(f(lazy.asarray(X, device=dev)))
    if evaluated and isinstance(kept, lazy.Array):
        lazy.eval(kept)
    for _ in range(8):
        f(lazy.asarray(-X, device=dev))
    assert kept.numpy()[-3:].tolist() == [2, 3, 4]


def test_dropped_results_lend_their_memory_and_few_are_kept(dev, monkeypatch):
    f, x = lazy.compile(plus_one), lazy.asarray(X, device=dev)
    made, empty = [], dg.Device.empty

    def watched(self, *args):
        buffer = empty(self, *args)
        made.append(weakref.ref(buffer))
        return buffer

    monkeypatch.setattr(dg.Device, "empty", watched)
    for _ in range(50):
        f(x)
    assert len(made) == 1
    lazy.eval([f(x) for _ in range(50)])
    dev.synchronize()
    assert len(made) == 50
    assert sum(buffer() is not None for buffer in made) <= 6


def test_an_argument_that_is_returned_is_copied(dev):
    buffer = dev.asarray(X)
    same, part = lazy.compile(lambda x: (x, x[::-1]))(lazy.asarray(buffer))
    buffer.write(-X)
    assert_same(same, X)
    assert_same(part, X[::-1])


def test_each_shape_is_traced_once_and_the_cache_is_bounded(dev):
    seen = []

    @lazy.compile(max_traces=6)
    def f(x):
        seen.append(x.shape)
        return x + 1

    shapes = [(1,), (4,), (3,), (1000,), (4, 1), (1, 5)]
    for shape in [*shapes, *shapes, (1,), (2, 2), (1,), (4,)]:
        x = sample(shape, seed=len(seen))
        assert_same(f(lazy.asarray(x, device=dev)), x + 1)
    assert seen == [*shapes, (2, 2), (4,)]


def test_views_are_right_after_a_contiguous_call_and_need_no_new_trace(dev):
    traces = []
    f = lazy.compile(lambda x: traces.append(x) or x.reshape(-1) + 1)
    host = sample((8, 8))
    square, small = lazy.asarray(host, device=dev), lazy.asarray(host[:2, :2], device=dev)
    assert_same(f(small), host[:2, :2].ravel() + 1)
    for view in [
        lambda x, xp: x.reshape(16, 2, 2)[3],
        lambda x, xp: x.reshape(16, 2, 2)[5][::-1, ::-1],
        lambda x, xp: x[1::4, 2::3],
        lambda x, xp: x[5:7, :2].T,
        lambda x, xp: xp.broadcast_to(x[3, 2:4], (2, 2)),
    ]:
        assert_same(f(view(square, lazy)), view(host, np).ravel() + 1)
    assert len(traces) == 1


def test_floats_are_parameters_with_pythons_arithmetic(dev):
    traces = []

    @lazy.compile
    def f(x, wide, a):
        traces.append(a)
        return a * x, wide * (1 - a / 3) ** 2 + abs(-a), a + 1

    x, wide = lazy.asarray(X, device=dev), lazy.asarray(X, dtype=lazy.float64, device=dev)
    for a in [*np.linspace(-1, 1, 200).tolist(), -0.0, 1e100, math.inf]:
        narrow, precise, number = f(x, wide, a)
        assert_same(narrow, np.float32(a) * X, tolerance=0)
        assert_same(precise, X.astype(float) * (1 - a / 3) ** 2 + abs(-a), tolerance=0)
        assert number == a + 1
    assert len(traces) == 1


def test_a_float_can_be_compared_and_meet_numpy_scalars(dev):
    def f(xp, x, a):
        return xp.where(a > 0.1, x, -x) * (np.float32(2) * a)

    compiled = lazy.compile(f)
    for a in (0.1, math.nextafter(0.1, 1)):
        assert_same(compiled(lazy, lazy.asarray(X, device=dev), a), f(np, X, a))


def test_a_comparison_of_floats_is_a_python_bool(dev):
    def f(x, a):
        return x * ((a > 0) * 2.0), x * ((a > 0) + (a > -1)), (x > 1) & ((a > 0) | (a < -1)), a > 0

    compiled = lazy.compile(f)
    for a in (1.0, -0.5):
        for actual, expected in zip(compiled(lazy.asarray(X, device=dev), a), f(X, a), strict=True):
            assert_same(actual, expected)


def test_constants_that_are_equal_but_differ_get_their_own_traces():
    @dataclasses.dataclass(frozen=True)
    class Options:
        scales: tuple

    f = lazy.compile(lambda options: repr(options.scales[0]))
    scales = [1, 1.0, True, 0.0, -0.0]
    assert [f(Options((scale,))) for scale in scales] == list(map(repr, scales))


def test_a_captured_result_is_not_overwritten_once_only_the_graph_needs_it(dev):
    x, make = lazy.asarray(X, device=dev), lazy.compile(plus_one)
    weights, memo = [make(x)], []

    @lazy.compile
    def f(x):
        memo.append(weights.pop() + 1)
        return x + memo[0]

    f(x)
    lazy.eval(memo)
    lazy.eval([make(lazy.asarray(X * 100, device=dev)) for _ in range(6)])
    assert_same(f(x), 2 * X + 2)


def test_constants_are_exact_and_nothing_is_contracted(dev):
    constants = [1 / 7, -0.0, 0.0, math.nan, math.inf, -math.inf, 1e-45, 3.4028235e38]
    hosts = [sample(64), sample(64, np.float64)]

    def f(xp, *arrays):
        picked = [xp.where(x == x, c, x) for x in arrays for c in constants]
        return picked + [x * x - x * (1 / 7) for x in arrays]

    results = lazy.compile(f)(lazy, *(lazy.asarray(x, device=dev) for x in hosts))
    for actual, expected in zip(results, f(np, *hosts), strict=True):
        assert actual.numpy().tobytes() == expected.astype(actual.dtype).tobytes()


def test_trees_keywords_methods_and_constants(dev):
    Pair = collections.namedtuple("Pair", "left right")

    class Model:
        offset = lazy.asarray(X, device=dev) + 1

        @lazy.compile
        def run(self, data, times, *, scale, sign="+"):
            total = (data["pair"].left + data["pair"].right[0]) * times * scale
            return {"sum": [self.offset + total if sign == "+" else -total], "times": times}

    model, data = Model(), {"pair": Pair(lazy.asarray(X, device=dev), [X])}
    for scale in (2, 5):
        result = model.run(data, 3, scale=np.float32(scale))
        assert result["times"] == 3
        assert_same(result["sum"][0], X + 1 + 6 * scale * X)
    assert graph.primitive(Model.offset) is None
    assert_same(model.run(data, 4, scale=1.0, sign="-")["sum"][0], -8 * X)


def test_a_compiled_function_inside_another_joins_its_graph(dev):
    inner = lazy.compile(lambda x, a: x * a)
    outer = lazy.compile(lambda x, a: inner(x, a) + inner(x, 2.0))
    x = lazy.asarray(X, device=dev)
    assert_same(outer(x, 0.5), 2.5 * X)
    assert kernel_count(outer, x, 0.5) == 1
    assert graph.is_tracer(inner(graph.placeholder("f4", 3), 2.0))


def test_dead_and_repeated_work_is_dropped_and_a_reduction_takes_its_formula(dev):
    @lazy.compile
    def f(x, y, a):
        lazy.sum(lazy.sin(x))
        return lazy.sum(lazy.maximum(a * lazy.exp(x) + y, lazy.exp(x)), axis=-1)

    x, y = sample((3, 40)), sample(40)
    args = lazy.asarray(x, device=dev), lazy.asarray(y, device=dev), 0.5
    assert_same(f(*args), np.maximum(0.5 * np.exp(x) + y, np.exp(x)).sum(-1), tolerance=1e-5)
    lowered = f.lower(*args)
    assert (kernel_count(f, *args), lowered.graph.stats.scratch_bytes) == (1, 0)
    assert "sin(" not in lowered.source
    assert lowered.source.count("exp(") == lowered.source.count(" value = ")


def test_a_long_formula_is_one_kernel_with_no_scratch_and_unfused_it_shares_scratch(dev):
    def formula(x, y):
        for _ in range(28):
            x = x * y + y
        return x

    host = np.random.default_rng(0).uniform(-1, 1, (2, 20_000)).astype(np.float32)
    x, y = lazy.asarray(host, device=dev)
    fused, unfused = lazy.compile(formula), lazy.compile(formula, fuse=False)
    assert_same(fused(x, y), formula(*host), tolerance=0)
    assert_same(unfused(x, y), formula(*host), tolerance=0)
    assert (kernel_count(fused, x, y), kernel_count(unfused, x, y)) == (1, 56)
    assert fused.lower(x, y).graph.stats.scratch_bytes == 0
    assert unfused.lower(x, y).graph.stats.scratch_bytes <= 3.1 * host[0].nbytes


def test_a_sum_of_600_arguments_is_split_to_fit(dev):
    hosts = sample((600, 4), np.int32)
    arrays = [lazy.asarray(row, device=dev) for row in hosts]
    f = lazy.compile(lambda arrays: sum(arrays[1:], arrays[0]))
    assert_same(f(arrays), hosts.sum(0, dtype=np.int32))
    assert 1 < kernel_count(f, arrays) < 30
    assert_same(sum(arrays[1:], arrays[0]), hosts.sum(0, dtype=np.int32))


@pytest.mark.parametrize(
    "read",
    [
        lambda x, a: x.numpy(),
        lambda x, a: x if x[0] > 0 else -x,
        lambda x, a: lazy.eval(x + 1),
        lambda x, a: x.buffer,
        lambda x, a: x if a > 0 else -x,
        lambda x, a: x if a == 0 else -x,
        lambda x, a: x * math.sqrt(a),
        lambda x, a: f"{a:.2f}",
        lambda x, a: f"{x[0]:.2f}",
        lambda x, a: float(lazy.asarray(a)),
    ],
)
def test_reading_a_traced_value_says_why_it_cannot(read):
    with pytest.raises(dg.StateError, match=r"argument of <lambda>.*traces a function once"):
        lazy.compile(read)(X, 0.5)


def test_a_tracer_lasts_for_one_trace_on_one_thread(dev):
    seen = []

    @lazy.compile
    def f(x):
        y = x + 1
        with ThreadPoolExecutor(1) as pool:
            elsewhere = pool.submit(graph.is_tracer, y).result()
        seen.extend([y, graph.is_tracer(y), graph.is_tracer(lazy.ones(2)), elsewhere])
        return y

    x = lazy.asarray(X, device=dev)
    result = f(x)
    leaked, *flags = seen
    assert flags == [True, False, False]
    assert not graph.is_tracer(leaked) and not graph.is_tracer(result)
    for use in (leaked.numpy, lambda: f(leaked), lambda: lazy.compile(lambda x: x + leaked)(x)):
        with pytest.raises(dg.StateError, match="argument of f"):
            use()


def test_bad_calls_are_refused_and_leave_the_function_usable(dev):
    f = lazy.compile(lambda x, extra=None: x + 1 if extra is None else extra())
    x = lazy.asarray(X, device=dev)
    with pytest.raises(dg.ArgumentError, match="must be hashable"):
        f(x, {1})
    with pytest.raises(dg.ArgumentError, match="returned a set"):
        f(x, set)
    with pytest.raises(ZeroDivisionError):
        f(x, lambda: 1 / 0)
    with pytest.raises(dg.ArgumentError, match="expected a function"):
        lazy.compile(3)
    with pytest.raises(dg.ArgumentError, match="max_traces"):
        lazy.compile(plus_one, max_traces=0)
    assert_same(f(x), X + 1)


def test_threads_share_one_trace_and_get_their_own_results(dev):
    traces, start = [], threading.Barrier(4)
    f = lazy.compile(lambda x, a: traces.append(x) or x * a)
    shared = lazy.asarray(X, device=dev) + 1

    def work(k):
        x = lazy.asarray(X + k, device=dev)
        start.wait()
        assert_same(shared, X + 1)
        for step in range(100):
            assert f(x, float(step)).numpy().tolist() == ((X + k) * step).tolist()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(traces) == 1


def test_dropping_a_compiled_function_frees_its_graph(dev):
    f = lazy.compile(plus_one)
    x = lazy.asarray(X, device=dev)
    result, lowered = f(x), weakref.ref(f.lower(x).graph)
    del f
    gc.collect()
    assert lowered() is None
    assert_same(result, X + 1)


def test_the_transformer_example_matches_numpy(dev, monkeypatch, capsys):
    monkeypatch.setenv("DEVGRAPH_DEVICE", dev.name)
    runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/transformer.py"))["main"]()
    assert f"on {dev.name}; the results match NumPy" in capsys.readouterr().out


def test_repeated_calls_copy_numpy_arrays_into_memory_that_is_free(dev, monkeypatch):
    f = lazy.compile(plus_one, donate="x")
    kept = [f(X * k) for k in range(5)]  # Each result lies where its argument was copied.
    host = np.repeat(X, 2)
    for given in (host[::2], X[::-1], X.astype(">f4"), X, X.reshape(2, 2), X):
        assert_same(f(given), given + 1)
    for k, result in enumerate(kept):
        assert_same(result, X * k + 1)
    monkeypatch.setattr(dg.Device, "empty", None)
    result = f(host[1::2])
    host[:] = -1
    monkeypatch.undo()
    assert_same(result, X + 1)
    assert_same(f(X.astype("i4")), X.astype("i4") + 1)


def test_a_repeated_call_sees_whether_donated_memory_is_shared(dev, monkeypatch):
    """It counts references, and each version of Python may count them differently."""
    f, general, run = lazy.compile(plus_one, donate="x"), [], donation.run
    x = f(f(lazy.asarray(X, device=dev)))
    monkeypatch.setattr(donation, "run", lambda *args: general.append(1) or run(*args))
    x = f(x)
    assert not general
    pending = x[:]  # One more reference to the core.
    x = f(x)
    view = x[:]
    lazy.eval(view)  # One more to the storage.
    x = f(x)
    assert len(general) == 2
    for array, added in ((pending, 3), (view, 4), (x, 5)):
        assert_same(array, X + added)


def test_a_call_that_differs_from_the_repeated_one_is_told_apart(dev):
    pair = collections.namedtuple("pair", "a b")
    same = lazy.compile(lambda tree: tree)
    x, y = (lazy.asarray(np.arange(size, dtype="f4"), device=dev) for size in (2, 3))
    usual = {"a": [x, 1], 2: pair(x, ())}
    others = [
        {"b": [x, 1], 2: pair(x, ())},
        {"a": [x, 1], 2.0: pair(x, ())},
        {"a": [x, True], 2: pair(x, ())},
        {"a": [x, [1]], 2: pair(x, ())},
        {"a": [x, x], 2: pair(x, ())},
        {"a": [x, 1, 1], 2: pair(x, ())},
        {"a": [x, 1], 2: (x, ())},
        {"a": [x, 1], 2: pair(y, ())},
        {"a": [x, 1], 2: pair(1.5, ())},
        {"a": [x, 1], 2: pair(x, {})},
    ]
    for other in others:
        for tree in (usual, usual, usual, other):
            assert repr(same(tree)) == repr(tree)
