"""Donation never changes an array that can still be read."""

import copy
import gc
import pickle

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.runtime import trees
from tests.lazy.checks import assert_same, sample

HOST = np.arange(8, dtype=np.float32)
MARKED = np.where(HOST == 2, -1, HOST)


@lazy.compile(donate=("x",))
def mark(x, at):
    return lazy.slice_update(x, -1, at)


@lazy.compile(donate=("x",))
def mark_beside(x, other):
    return lazy.slice_update(x, -1, 2), other * 1


def address(array):
    lazy.eval(array)
    return array._core.storage.buffer._core.span[0]


@pytest.fixture
def x(dev):
    return lazy.asarray(HOST, device=dev)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.numpy(),
        lambda x: x + 1,
        lambda x: x[0],
        lambda x: x.buffer,
        lambda x: lazy.eval(x),
        lambda x: mark(x, np.int32(0)),
        lambda x: mark_beside(lazy.ones(8), x),
    ],
)
def test_the_result_takes_the_memory_and_the_argument_is_used_up(x, use):
    before = address(x)
    result = mark(x, np.int32(2))
    assert address(result) == before and x.shape == (8,)
    assert_same(result, MARKED)
    with pytest.raises(dg.StateError, match="donated to mark"):
        use(x)


def evaluated(array):
    lazy.eval(array)
    return array


def in_a_cycle(array):
    cycle = [array]
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    "share",
    [
        lambda x: x[:],
        lambda x: evaluated(x[:]),
        lambda x: evaluated(x[1:5])[::-1][::-1][1:2],
        lambda x: x * 1,
        lambda x: evaluated(x.reshape(2, 4)).T.T.reshape(8) + 0,
        lambda x: x.buffer,
        lambda x: lazy.asarray(x.buffer),
        lambda x: lazy.cond(True, lambda: x, lambda: -x),
        lambda x: lazy.while_loop(lambda state: False, lambda state: state, x),
        lambda x: lazy.asarray(x, copy=True),
        lambda x: in_a_cycle(evaluated(x[:])),
    ],
)
def test_memory_that_is_shared_is_copied(x, dev, share):
    for _ in range(2):  # So that the call below is offered to a shortcut first.
        mark(lazy.asarray(HOST, device=dev), np.int32(2))
    other = share(x)
    result = mark(x, np.int32(2))
    assert_same(result, MARKED)
    seen = (other[0] if isinstance(other, list) else other).numpy()
    assert 2 in seen and -1 not in seen
    with pytest.raises(dg.StateError, match="donated"):
        x.numpy()


@pytest.mark.parametrize(
    "make",
    [
        lambda: lazy.asarray(HOST),
        lambda: lazy.asarray(HOST) * 1,
        lambda: lazy.asarray(HOST[::-1])[::-1],
        lambda: lazy.cond(True, lambda x: (-x, x * 1), lambda x: (x, x), lazy.asarray(HOST))[1],
    ],
)
def test_an_array_that_stands_for_its_copy_is_never_used_up(make):
    for _ in range(3):  # Repeated calls take a shortcut.
        kept = copy.deepcopy(first := make())
        assert_same(mark(first, np.int32(2)), MARKED)
        assert_same(mark(first, np.int32(2)), MARKED)
        assert_same(kept, HOST)
        assert_same(mark(other := make(), np.int32(2)), MARKED)
    with pytest.raises(dg.StateError, match="donated to mark"):
        copy.copy(other)


def test_a_view_in_a_dead_cycle_keeps_its_values_for_a_finaliser(x):
    seen = []

    class Holder:
        def __del__(self):
            seen.append(self.view)

    holder = Holder()
    holder.view, holder.cycle = evaluated(x[:]), holder
    del holder
    result = mark(x, np.int32(2))
    gc.collect()
    assert_same(result, MARKED)
    assert_same(seen[0], HOST)


def test_a_reader_that_is_done_or_dropped_causes_no_copy(x):
    done, before = evaluated(x * 1), address(x)
    x[1:] + 1
    assert address(mark(x, np.int32(2))) == before
    assert_same(done, HOST)


def test_a_donated_view_leaves_its_base_alone(x):
    assert_same(mark(x[:4], np.int32(2)), MARKED[:4])
    assert_same(mark(x[::-1], np.int32(5)), MARKED[::-1])
    assert_same(x, HOST)


def test_donated_views_that_overlap_are_copied_though_their_base_is_gone(dev):
    both = lazy.compile(lambda a, b: (lazy.slice_update(a, -1, 2), b), donate=("a", "b"))
    base = lazy.asarray(HOST, device=dev)
    views = base[:6], base[2:]
    del base
    for actual, expected in zip(both(*views), (MARKED[:6], HOST[2:]), strict=True):
        assert_same(actual, expected)


def test_host_data_and_buffers_are_never_written(dev):
    buffer, host = dev.asarray(HOST), HOST.copy()
    for given in (buffer, lazy.asarray(buffer), host):
        assert_same(mark(given, np.int32(2)), MARKED)
    assert_same(buffer.numpy(), HOST)
    assert_same(host, HOST)


def test_an_array_that_is_also_another_argument_or_captured(x, dev):
    for _ in range(2):
        mark_beside(*(lazy.asarray(HOST, device=dev) for _ in range(2)))
    for actual, expected in zip(mark_beside(x, x), (MARKED, HOST), strict=True):
        assert_same(actual, expected)
    both = lazy.compile(lambda a, b: (lazy.slice_update(a, -1, 2), b + 1), donate=("a", "b"))
    y = lazy.asarray(HOST, device=dev)
    for actual, expected in zip(both(y, y), (MARKED, HOST + 1), strict=True):
        assert_same(actual, expected)
    z = lazy.asarray(HOST, device=dev)
    reads = lazy.compile(lambda scale: z * scale)
    reads(1.0)
    mark(z, np.int32(2))
    assert_same(reads(2.0), HOST * 2)


def test_a_result_that_was_donated_is_not_lent_to_a_later_call(x):
    double = lazy.compile(lambda x: x * 2)
    marked = mark(double(x), np.int32(2))
    for _ in range(3):
        double(x)
    assert_same(marked, np.where(HOST == 2, -1, HOST * 2))


def test_trees_keywords_and_element_wise_work_in_place(x, dev):
    @lazy.compile(donate="state")
    def step(rate, *, state):
        return {"x": state["x"] * rate, "same": state["same"], "sum": lazy.sum(state["unused"])}

    state = {
        "x": x,
        "same": lazy.asarray(HOST, device=dev),
        "unused": lazy.asarray(HOST, device=dev),
    }
    before = address(state["x"]), address(state["same"])
    new = step(2.0, state=state)
    assert (address(new["x"]), address(new["same"])) == before
    assert_same(lazy.stack([new["x"], new["same"]]), np.stack([HOST * 2, HOST]))
    with pytest.raises(dg.StateError, match="donated to step"):
        state["unused"].numpy()


def adam(state, grad):
    count, mean, square = state["count"] + 1, state["moments"][0], state["moments"][1]
    mean, square = 0.9 * mean + 0.1 * grad, 0.99 * square + 0.01 * grad * grad
    param = state["param"] - 0.5 * (mean / count) / (square / (count + 1) + 1) + state["moments"][0]
    return {"param": param, "count": count, "moments": [mean, square]}


@pytest.mark.parametrize("size", [300, pytest.param(70_001, marks=pytest.mark.slow)])
def test_a_long_formula_leaves_each_array_of_a_state_in_its_own_memory(shaped, size):
    step, grad = lazy.compile(adam, donate="state"), sample(size)
    host = {"param": grad * 3, "count": np.zeros((), "f4"), "moments": [grad * 2, grad * grad]}
    leaves, structure = trees.flatten(host)
    state = trees.unflatten(structure, (lazy.asarray(each, device=shaped) for each in leaves))
    before = [*map(address, trees.flatten(state)[0])]
    for _ in range(4):
        old, state, host = state, step(state, lazy.asarray(grad, device=shaped)), adam(host, grad)
        assert [*map(address, trees.flatten(state)[0])] == before
        with pytest.raises(dg.StateError, match="donated to adam"):
            old["moments"][1].numpy()
    for actual, expected in zip(trees.flatten(state)[0], trees.flatten(host)[0], strict=True):
        assert_same(actual, expected, tolerance=1e-5)


def test_repeated_calls_give_each_kind_of_result(dev):
    @lazy.compile(donate=("x", "read"))
    def step(x, read, rate):
        x = x * (rate + 1)
        return x, x.reshape(2, 4), lazy.sum(read), rate * 2, "text"

    for rate in (1.0, 2.0, 3.0):
        x, read = (lazy.asarray(HOST, device=dev) for _ in range(2))
        flat, folded, total, *others = step(x, read, rate)
        assert others == [rate * 2, "text"] and total.item() == 28
        assert_same(mark(flat, np.int32(2)), np.where(HOST == 2, -1, HOST * (rate + 1)))
        assert_same(folded, HOST.reshape(2, 4) * (rate + 1))
        with pytest.raises(dg.StateError, match="donated to step"):
            read.numpy()


def test_a_call_that_is_refused_or_only_lowered_takes_nothing(x, dev):
    closed = dev.asarray(HOST)
    wrapped = lazy.asarray(closed)
    for _ in range(2):
        mark_beside(lazy.asarray(HOST, device=dev), wrapped)
    closed.close()
    with pytest.raises(dg.StateError, match="closed"):
        mark_beside(x, wrapped)
    with pytest.raises(dg.ArgumentError, match="one integer"):
        mark(x, 0.5)
    mark.lower(x, np.int32(2))
    assert_same(lazy.compile(lambda: mark(x, 2))(), MARKED)
    assert_same(x, HOST)


def test_names_are_checked_and_pickled():
    for donate, message in (("y", "cannot donate 'y': the arguments are x"), ((0,), "takes names")):
        with pytest.raises(dg.ArgumentError, match=message):
            lazy.compile(lambda x: x, donate=donate)
    x = lazy.ones(2)
    pickle.loads(pickle.dumps(lazy.compile(lazy.negative, donate="x")))(x)
    with pytest.raises(dg.StateError, match="donated to negative"):
        x.numpy()
