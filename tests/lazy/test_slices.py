"""dynamic_slice and slice_update, and when an update is made in place."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.lazy.checks import assert_same, check, kernel_count, sample


def block(shape, start, sizes):
    firsts = (
        min(max(int(at), 0), n - size) for at, n, size in zip(start, shape, sizes, strict=True)
    )
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def updated(x, update, start):
    result = x.copy()
    result[block(x.shape, start, update.shape)] = update
    return result


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_random_blocks_at_clamped_starts(shaped, seed):
    rng, cases = np.random.default_rng(seed), []
    for dtype, index in (
        (np.float32, "i4"),
        (lazy.bfloat16, "u8"),
        (np.int8, "i1"),
        (np.float16, "i8"),
    ):
        shape = tuple(rng.integers(1, 7, rng.integers(1, 4)))
        sizes = tuple(int(rng.integers(1, size + 1)) for size in shape)
        start = rng.integers(-3, 8, len(shape)).astype(index)
        x, update = sample(shape[::-1], dtype), sample(sizes, dtype, seed=1)
        expected = x.T[block(shape, start, sizes)], updated(x.T, -update, start)

        def read(x, start, sizes=sizes):
            return lazy.dynamic_slice(x.T, start, sizes)

        def write(x, update, start):
            return lazy.slice_update(x.T, -update, tuple(start))

        cases += [
            (shape, read, (x, start), expected[0]),
            (shape, write, (x, update, start), expected[1]),
        ]
    check(shaped, cases, tolerance=0)


def test_known_starts_give_a_view_and_odd_updates_are_fitted(cpu):
    host = sample((4, 5))
    x = lazy.asarray(host, device=cpu)
    view = lazy.dynamic_slice(x, (10**30, -2), (2, 3))
    assert type(lazy.graph.primitive(view)) is lazy.graph.Primitive.Slice
    assert_same(view, host[2:, :3], tolerance=0)
    row = lazy.slice_update(x, np.arange(5), (1, 0))
    one = lazy.slice_update(row, 7, (3, 9))
    same = lazy.slice_update(one, x[:0], (0, 0))
    host[1], host[3, 4] = np.arange(5), 7
    assert_same(same, host, tolerance=0)


def test_a_cache_is_updated_in_place_by_one_kernel(dev):
    @lazy.compile(donate="cache")
    def append(cache, row, position):
        return lazy.slice_update(cache, row[:, None] * 2, (0, position, 0))

    cache, expected = (
        lazy.zeros((2, 6, 3), dtype=lazy.bfloat16, device=dev),
        np.zeros((2, 6, 3), lazy.bfloat16),
    )
    for position in range(3):
        row = sample((2, 3), seed=position)
        cache = append(cache, row, np.int32(position))
        expected[:, position] = row * 2
    assert_same(cache, expected, tolerance=0)
    graph = append.lower(cache, row, np.int32(0)).graph
    assert (len(graph.nodes), graph.stats.scratch_bytes, graph.stats.instantiations) == (1, 0, 1)


def test_old_values_are_read_before_an_update_overwrites_them(dev):
    host, at = np.arange(12, dtype=np.float32), np.int32(2)

    @lazy.compile(donate="x")
    def shift(x, at):
        return lazy.slice_update(x, x[:8], at), lazy.dynamic_slice(x, at, 3)

    x = lazy.asarray(host, device=dev)
    assert kernel_count(shift, x, at) == 3 and "copy" not in shift.lower(x, at).source
    new, old = shift(x, at)
    assert_same(new, updated(host, host[:8], [2]))
    assert_same(old, host[2:5])

    @lazy.compile(donate="x")
    def change(x, at):
        return lazy.slice_update(x, -1, at) - x

    assert_same(change(lazy.asarray(host, device=dev), at), np.where(host == 2, -3, 0).astype("f4"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lazy.dynamic_slice(x, (0, 0), (3, 1)), r"shape \(3, 1\) does not fit"),
        (lambda x: lazy.dynamic_slice(x, 0, (1, 1)), "a start for each axis"),
        (lambda x: lazy.dynamic_slice(x, (0,), (1, 1)), "a start for each axis"),
        (lambda x: lazy.slice_update(x, x, (0.5, 0)), "one integer as the start"),
        (lambda x: lazy.slice_update(x, x, (x[0], 0)), "one integer as the start"),
        (lambda x: lazy.slice_update(x, x * 0.5, (0, 0)), "float64 update into an array of int32"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(dg.ArgumentError, match=message):
        call(lazy.zeros((2, 3), dtype=lazy.int32))


def test_the_layers_of_one_cache_are_updated_in_place_by_one_kernel(dev):
    @lazy.compile(donate="cache")
    def append(cache, x, position):
        for layer in range(3):
            cache = lazy.slice_update(cache, x, (layer, position, 0))
            x = lazy.sum(cache[layer], axis=0)
        return cache

    host, x, position = np.ones((3, 4, 2), np.float32), np.zeros(2, np.float32), np.int32(1)
    assert append.lower(host, x, position).source.count("void slice_update") == 1
    assert kernel_count(append, host, x, position) == 5
    assert append(host, x, position).numpy()[:, 1, 0].tolist() == [0, 3, 6]
