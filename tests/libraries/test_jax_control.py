"""Slices, loops and branches against JAX's. The same program runs in both libraries."""

import functools
import types

import numpy as np
import pytest

from devgraph import lazy

jax = pytest.importorskip("jax")

JAX = types.SimpleNamespace(
    while_loop=jax.lax.while_loop,
    cond=jax.lax.cond,
    dynamic_slice=functools.partial(jax.lax.dynamic_slice, allow_negative_indices=False),
    slice_update=functools.partial(jax.lax.dynamic_update_slice, allow_negative_indices=False),
    sum=jax.numpy.sum,
)


def assert_same_trees(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.numpy().tobytes() == np.asarray(theirs).tobytes()


def test_blocks_at_starts_inside_and_outside_the_array():
    rng = np.random.default_rng(0)
    shapes = {np.float32: (9,), lazy.bfloat16: (2, 7, 4), np.float16: (5, 6), np.int8: (3, 1, 8)}
    arrays = [rng.integers(-99, 99, shape).astype(dtype) for dtype, shape in shapes.items()]
    updates = [-x[tuple(slice(rng.integers(1, size + 1)) for size in x.shape)] for x in arrays]

    def blocks(xp, arrays, updates, starts):
        return [
            (xp.dynamic_slice(x, tuple(at), update.shape), xp.slice_update(x, update, tuple(at)))
            for x, update, at in zip(arrays, updates, starts, strict=True)
        ]

    ours = lazy.compile(blocks, donate="arrays")
    theirs = jax.jit(functools.partial(blocks, JAX))
    for _ in range(20):
        starts = [rng.integers(-3, 11, x.ndim, np.int32) for x in arrays]
        given = arrays, updates, starts
        assert_same_trees(ours(lazy, *given), theirs(*given))


def fill_cache(xp, cache, table, count):
    """Each pass reads a row of the cache, changes it by a branch or a loop, and writes the next."""

    def halve(row):
        too_large = lambda state: xp.sum(abs(state[0])) > 20  # noqa: E731
        return xp.while_loop(too_large, lambda s: (s[0] // 2, s[1] + 1), (row, np.int32(0)))

    def one_pass(state):
        at = state["at"]
        row = xp.dynamic_slice(state["cache"], (at - 1, 0), (1, 4))
        row = row * 3 + xp.dynamic_slice(table, (at, at), (1, 4))
        row, steps = xp.cond(xp.sum(row) % 2 == 0, halve, lambda row: (row - 1, -at), row)
        return {
            "at": at + 1,
            "cache": xp.slice_update(state["cache"], row, (at, 0)),
            "pair": (state["pair"][1], state["pair"][0] + steps),
        }

    state = {"at": np.int32(0), "cache": cache, "pair": (np.int32(0), np.int32(1))}
    return xp.while_loop(lambda state: state["at"] < count, one_pass, state)


@pytest.mark.parametrize(
    "wrap", [lazy.compile(donate="cache"), lambda f: f], ids=["graph", "eager"]
)
def test_nested_loops_and_branches_that_fill_a_cache(wrap):
    rng = np.random.default_rng(0)
    ours, theirs = wrap(fill_cache), jax.jit(functools.partial(fill_cache, JAX))
    for count in map(np.int32, (0, 1, 5, 12)):
        cache, table = (rng.integers(-9, 9, (8, size)).astype(np.float32) for size in (4, 9))
        actual = ours(lazy, lazy.asarray(cache), lazy.asarray(table), count)
        assert_same_trees(actual, theirs(cache, table, count))
