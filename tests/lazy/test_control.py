"""while_loop and cond, against Python's own."""

import types

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.lazy.checks import assert_same


def python_while(condition, body, state):
    while condition(state):
        state = body(state)
    return state


def numpy_update(x, update, start):
    first, result = min(max(int(start), 0), len(x) - len(update)), x.copy()
    result[first : first + len(update)] = update
    return result


PYTHON = types.SimpleNamespace(
    while_loop=python_while,
    cond=lambda test, then, otherwise, *operands: (then if test else otherwise)(*operands),
    slice_update=numpy_update,
    flip=np.flip,
    sum=np.sum,
)


def random_program(rng, depth):
    """A function of three vectors that gives three, in which results often trade places."""
    steps = []
    for _ in range(rng.integers(1, 4)):
        kind = rng.integers(7 if depth else 5)
        bodies = [random_program(rng, depth - 1) for _ in range((0, 0, 0, 0, 0, 1, 2)[kind])]
        steps.append((kind, rng.integers(0, 100, 3), bodies))
    results = rng.integers(0, 100, 3)

    def run(xp, count, *values):
        values = list(values)
        for kind, picks, bodies in steps:
            a, b, c = (values[pick % len(values)] for pick in picks)
            if kind < 2:
                values.append(xp.slice_update(a, b[1:3] + kind, c[0] % 8))
            elif kind < 5:
                values.append((a + b, xp.flip(a) - c, a * 3 + xp.sum(b))[kind - 2])
            elif kind == 5:

                def one_pass(state, body=bodies[0], outside=c):
                    x, y, z = body(xp, count, *state[1:])
                    return state[0] + 1, x, y, z + outside

                values += xp.while_loop(lambda s: s[0] < count, one_pass, (0, a, b, c))[1:]
            else:
                values += xp.cond(a[1] % 2 == 0, *bodies, xp, count, a, b, c)
        return tuple(values[-1 - pick % min(len(values), 5)] for pick in results)

    return run


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2))])
def test_random_programs_with_donated_arguments(dev, seed):
    rng = np.random.default_rng(seed)
    programs = [random_program(rng, 2) for _ in range(4)]

    @lazy.compile(donate="states")
    def everything(count, states):
        return [run(lazy, count, *state) for run, state in zip(programs, states, strict=True)]

    for count in map(np.int64, (0, 1, 3)):
        hosts = rng.integers(-50, 50, (len(programs), 3, 8))
        states = [[lazy.asarray(each, device=dev) for each in state] for state in hosts]
        for run, state, actual in zip(programs, hosts, everything(count, states), strict=True):
            assert_same([each.numpy() for each in actual], run(PYTHON, count, *state))


def test_a_loop_is_one_node_and_traced_floats_reach_into_it(dev):
    @lazy.compile
    def root(target, tolerance):
        def improve(state):
            x = (state["x"] + target / state["x"]) / 2
            return {"error": lazy.max(abs(x * x - target)), "x": x, "passes": state["passes"] + 1}

        state = {"x": target, "passes": 0, "error": np.inf}
        return lazy.while_loop(lambda s: s["error"] > tolerance * 2, improve, state)

    target = lazy.asarray(np.array([4, 9], np.float32), device=dev)
    rough, fine = root(target, 0.5), root(target, 1e-6)
    assert (int(rough["passes"]), int(fine["passes"]), fine["error"].dtype) == (3, 5, np.float32)
    assert_same(fine["x"], np.array([2, 3], np.float32))
    graph = root.lower(target, 0.5).graph
    (loop,) = [node for node in graph.nodes if isinstance(node, dg.While)]
    assert graph.stats.instantiations == 1
    assert not any(isinstance(node, dg.Copy) for node in loop.body)


def test_a_cache_passes_through_a_loop_and_a_branch_with_no_copy(dev):
    @lazy.compile(donate="cache")
    def fill(weights, cache):
        def one_pass(state):
            at, weights, cache = state
            write = lambda cache: lazy.slice_update(cache, weights[1:2] * at, at)  # noqa: E731
            return at + 1, weights, lazy.cond(at % 2 == 1, write, lambda cache: cache, cache)

        return lazy.while_loop(lambda state: state[0] < 4, one_pass, (0, weights, cache))[2]

    weights, cache = (lazy.asarray(np.arange(4096), device=dev) for _ in range(2))
    graph = fill.lower(weights + 5, cache).graph
    assert graph.stats.scratch_bytes < 4096
    assert fill(weights + 5, cache).numpy()[:6].tolist() == [0, 6, 2, 18, 4, 5]


def test_outside_compile_with_a_custom_call_that_runs_only_when_chosen(dev):
    calls = []

    @lazy.custom(outputs=lambda x, step: (x.shape, x.dtype))
    def counted(b, x, step, out):
        b.add_host(calls.append, step)
        b.add_copy(out.buffer, x.buffer)

    def collatz(n):
        return lazy.cond(n % 2, lambda: counted(n, 7) * 3 + 1, lambda: n // 2)

    start = lazy.asarray(6, device=dev)
    last = lazy.while_loop(
        lambda s: s[0] != 1, lambda s: (collatz(s[0]), s[1] + 1, None), (start, 0, None)
    )
    assert (int(last[1]), last[2], last[1].device, calls) == (8, None, dev, [7, 7])


def test_a_branch_on_a_float_argument_with_a_number_as_its_result(dev):
    scaled = lazy.compile(lambda x, a: lazy.cond(a > 1, lambda: lazy.sum(x) * a, lambda: 0))
    x = lazy.asarray(np.ones(3, np.float32), device=dev)
    assert_same([scaled(x, 2.0).numpy(), scaled(x, 0.5).numpy()], np.array([6, 0], np.float32))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lazy.while_loop(lambda s: s > 0, abs, x), r"one bool or integer.*shape \(2,\)"),
        (lambda x: lazy.while_loop(lambda s: s[0], abs, x), "one bool or integer.*float32"),
        (
            lambda x: lazy.while_loop(lazy.any, lambda s: s[:1], x),
            r"state is float32 of shape \(2,\)",
        ),
        (lambda x: lazy.while_loop(lazy.any, lambda s: (s, s), x), "return what it is given"),
        (lambda x: lazy.while_loop(True, abs, x), "expected a function"),
        (lambda x: lazy.cond(True, lambda: [x], lambda: [x > 0]), r"result\[0\] is float32.*bool"),
        (lambda x: lazy.cond(True, lambda: {"a": x}, lambda: {"b": x}), "must return the same"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(dg.ArgumentError, match=message):
        call(lazy.ones(2, dtype=lazy.float32))


def test_the_state_of_a_pass_has_no_value():
    leaked = []
    lazy.while_loop(lambda s: s < 3, lambda s: leaked.append(s) or s + 1, 0)
    for read in (leaked[0].numpy, lazy.compile(lambda: leaked[0] + 1)):
        with pytest.raises(dg.StateError, match="the body of while_loop, so it has no value"):
            read()
