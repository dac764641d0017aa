"""What `grad`, `jvp`, `vjp` and `vmap` accept, how they combine, and how they fail."""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from tests.lazy.checks import BFLOAT16, assert_same, check, sample

X = sample((2, 3))


def total(function):
    return lambda *args: lazy.sum(function(*args))


def test_corners_have_the_derivatives_that_jax_gives(dev):
    ties, zeros = np.array([1, 3, 3, 0], "f4"), np.array([2, 0, 5, 0], "f4")
    places = np.array([1, 1, 9, -1])
    table = [
        ("abs", lazy.abs, ties, [1, 1, 1, 1]),
        ("maximum", lambda x: lazy.maximum(x, 1), ties, [0.5, 1, 1, 0]),
        ("clip", lambda x: lazy.clip(x, 0, 3), ties, [1, 0.5, 0.5, 0.5]),
        ("max", lazy.max, ties, [0, 0.5, 0.5, 0]),
        ("prod", lambda x: lazy.prod(x[:3]), zeros, [0, 10, 0, 0]),
        ("powers of zero", lambda x: x**0 + 0.0 ** (x + 1), zeros, [0, 0, 0, 0]),
        ("take", lambda x: x[places], ties, [0, 2, 0, 2]),
        ("replace", lambda x: lazy.scatter(zeros, places, x), ties, [0, 1, 0, 1]),
        ("empty", lambda x: lazy.sum(x[:0]) + x[None, :0] @ x[:0], ties, [0, 0, 0, 0]),
        ("stop", lambda x: x * lazy.stop_gradient({"a": x})["a"], ties, ties),
        ("through ints", lambda x: x.astype(lazy.int32).astype(lazy.float32), ties, [0, 0, 0, 0]),
    ]
    cases = [(name, lazy.grad(total(f)), [x], np.array(g, "f4")) for name, f, x, g in table]
    narrow = ties.astype(BFLOAT16)
    cases.append(
        ("narrow", lazy.grad(total(lambda x: x * zeros)), [narrow], zeros.astype(BFLOAT16))
    )
    check(dev, cases, tolerance=0)


def test_containers_arguments_and_extra_results(dev):
    def loss(name, params, x, *, scale):
        assert graph.is_tracer(params["w"]) and graph.is_tracer(x)
        return lazy.sum(params["w"] * x) * scale, {"name": name, "twice": 2 * x}

    x = lazy.asarray(X, device=dev)
    params = {"w": x, "rest": [np.ones(2, "f4"), None]}
    both = lazy.value_and_grad(loss, argnums=(-1, 1), has_aux=True)
    (value, aux), (by_x, by_params) = both("a", params, x, scale=2)
    lazy.eval(value, aux["twice"], by_x, by_params)
    assert_same(value, 2 * np.sum(X * X))
    assert aux["name"] == "a" and by_params["rest"][1] is None
    for each in (aux["twice"], by_x, by_params["w"]):
        assert_same(each, 2 * X)
        assert each.device is dev and not graph.is_tracer(each)
    assert_same(by_params["rest"][0], np.zeros(2, "f4"))


def test_a_pullback_outlives_the_evaluation_of_its_result(dev):
    x = lazy.asarray(X, device=dev)
    y, pull = lazy.vjp(lambda x: {"a": x * x, "b": x, "n": x > 0}, x)
    lazy.eval(y)
    for factor in (1, 2):
        (found,) = pull({"n": None, "b": X, "a": lazy.full_like(x, factor)})
        assert_same(found, 2 * factor * X + X)


def test_transforms_nest_and_do_not_confuse_their_tracers(dev):
    grad, vmap, row = lazy.grad, lazy.vmap, X[0]
    cube = lazy.compile(lambda x: x**3)

    def hessian(x):
        along = lambda t: lazy.jvp(grad(total(cube)), [x], [t])[1]  # noqa: E731
        return vmap(along)(lazy.eye(3, dtype=x.dtype))

    def pairs(a, b):
        return vmap(vmap(lazy.subtract, (None, 0)), (1, None), -1)(a, b)

    def nested(x):
        return vmap(
            lambda d, k: (d["a"] + d["b"][0], d["a"], k), ({"b": 1, "a": None},), (1, None, 0)
        )({"a": x[0, 0], "b": [x]}, k=x[0])[0]

    cases = [
        ("third", vmap(grad(grad(grad(cube)))), [row], np.full(3, 6, "f4")),
        ("closure", vmap(grad(lambda x: x * grad(lambda y: x + y)(x))), [row], np.ones(3, "f4")),
        ("hessian", hessian, [row], np.diag(6 * row)),
        ("grad of vmap", grad(total(vmap(lambda r: r @ r))), [X], 2 * X),
        ("axes", pairs, [X, row], X[None] - row[:, None, None]),
        ("nested axes", nested, [X], X + X[0, 0]),
        ("constant", vmap(lambda _: row), [X], np.stack([row, row])),
        ("no members", vmap(lambda r: lazy.max(r[None] @ X.T)), [X[:0]], X[:0, 0]),
    ]
    check(dev, cases, tolerance=1e-6)


def test_a_training_step_is_one_graph_that_updates_its_parameters_in_place(dev):
    @lazy.compile(donate="w")
    def step(w, x, rate):
        return w - rate * lazy.grad(lambda w: lazy.sum((w - x) ** 2))(w)

    w = lazy.asarray(np.zeros_like(X), device=dev)
    graphs = set()
    for rate in (0.25, 0.5):
        graphs.add(step.lower(w, X, rate).graph)
        w = step(w, X, rate)
    assert len(graphs) == 1 and len(graphs.pop().nodes) == 1
    assert_same(w, X)


def test_python_may_branch_on_a_value_under_grad_but_not_take_its_derivative_away(cpu):
    def f(x):
        lazy.eval(x)
        return x * x * float(lazy.stop_gradient(x)) if x > 0 else -x

    three = lazy.asarray(3.0, device=cpu)
    assert float(lazy.grad(lazy.grad(f))(three)) == 6
    assert float(lazy.grad(f)(-three)) == -1
    with pytest.raises(dg.StateError, match="lose its derivative"):
        lazy.grad(lambda x: x * math.exp(x))(three)
    for outer in (lazy.compile, lazy.vmap):
        with pytest.raises(dg.StateError, match="has no value"):
            outer(lazy.grad(f))(three[None])


def test_only_a_derivative_that_is_needed_must_pass_through_a_loop():
    def looped(x, stop=lambda x: x):
        return lazy.while_loop(lambda s: s < 9, lambda s: s + stop(x), 0.0)

    with pytest.raises(dg.UnsupportedError, match="while_loop: grad and vjp cannot pass"):
        lazy.grad(looped)(2.0)
    gradient, _ = lazy.grad(lambda x: (x * looped(x, lazy.stop_gradient), looped(x)), has_aux=True)(
        2.0
    )
    assert float(gradient) == 10


def test_a_branch_that_a_member_does_not_take_adds_no_nan(dev):
    def root(w, x):
        return lazy.cond(x > 0, lambda: lazy.sqrt(w * x), lambda: w)

    gradient = lazy.grad(total(lazy.vmap(root, (None, 0))))
    check(dev, [("", gradient, [np.array(1, "f4"), np.array([4, -1], "f4")], np.float32(2))])


def test_a_mapped_branch_makes_no_batch_of_an_array_that_has_no_derivative(cpu):
    seen = []

    def rule(inputs, batched):
        seen.append(batched)
        return lazy.multiply(*inputs)

    op = scaled(vmap=rule)
    f = lazy.vmap(lambda w, x: lazy.cond(x[0] > 0, op, lazy.add, x, w), (None, 0))
    lazy.compile(lambda w, x: f(w, x).ndim)(lazy.asarray(X[0, 0, ...], device=cpu), X)
    assert seen == [(True, False)]


def test_what_no_mapped_argument_reaches_stays_unmapped_through_loops_and_branches():
    def inner(state):
        return lazy.cond(state[0] > 0, lambda: (state[0] + 1, -state[1]), lambda: state)

    def outer(state):
        return lazy.while_loop(lambda each: each[0] < state[0] + 2, inner, state)

    def f(x):
        return lazy.while_loop(lambda state: state[0] < 5, outer, (1, x))

    count, result = lazy.vmap(f, out_axes=(None, 0))(X)
    assert (count.shape, result.shape) == ((), X.shape)


def test_a_tracer_that_the_function_drops_does_not_pass_its_id_to_another_array():
    trace, x = graph.Trace("drops"), lazy.asarray(X)
    assert len({graph.id(trace.tracer(x)) for _ in range(20)}) == 20


@pytest.mark.slow
def test_attention_has_no_derivative_by_what_it_does_not_see(dev):
    """The first query sees no key, and NaN lies beyond the length."""
    q, k = sample((2, 3, 2)), sample((1, 4, 2), seed=1)
    k[:, 2:] = np.nan

    def loss(q, k, length=None):
        return lazy.sum(lazy.attention(q, k, k, causal=True, length=length) ** 2)

    def both(q, k, length):
        return lazy.grad(loss, (0, 1))(q, k, length), lazy.grad(loss, (0, 1))(q[:, 1:], k[:, :2])

    found, (by_q, by_k) = lazy.compile(both)(lazy.asarray(q, device=dev), k, np.uint8(2))
    assert_same(found[0], np.pad(by_q, ((0, 0), (1, 0), (0, 0))), tolerance=1e-5)
    assert_same(found[1], np.pad(by_k, ((0, 0), (0, 2), (0, 0))), tolerance=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "lazy.grad(lazy.sin)(x)",
            r"grad\(sin\): the result must be a scalar float, got .*\(2, 3\)",
        ),
        ("lazy.grad(lazy.argmax)(x)", "must be a scalar float, got .*int64"),
        ("lazy.grad(lambda x: (x[0, 0], x))(x)", "has_aux=True"),
        ("lazy.grad(lazy.sum, has_aux=True)(x)", "needs a pair"),
        ("lazy.grad(max, 1)(x, {'n': 3})", r"args\[1\]\['n'\] is int64"),
        ("lazy.grad(max)([x, 'a'])", r"args\[0\]\[1\]: expected an array"),
        ("lazy.grad(lazy.sum, 1)(x)", "argnums 1 .* there are 1"),
        ("lazy.grad(lazy.sum, (0, -1))(x)", "distinct"),
        ("lazy.jvp(lazy.sin, [x], [x[0]])", r"args\[0\], which is float32 of shape \(2, 3\)"),
        ("lazy.jvp(lazy.sin, [x], [x, x])", "arranged as the args"),
        ("lazy.jvp(lazy.sin, x, x)", "in tuples"),
        ("lazy.vjp(lazy.sin, x)[1](np.ones((2, 3)))", "cotangent must match .* got float64"),
        (
            "lazy.vmap(lazy.add, (0, 1))(x, x)",
            r"axis 0 of args\[0\] is 2, axis 1 of args\[1\] is 3",
        ),
        ("lazy.vmap(lazy.sin, axis_size=3)(x)", "axis_size is 3"),
        ("lazy.vmap(lazy.add, (0,))(x, x)", "in_axes is .* does not match 2 entries"),
        ("lazy.vmap(len, [{'a': 0}])({'b': x})", r"in_axes\[0\] .* the keys \['b'\]"),
        ("lazy.vmap(lazy.add)(x, 1)", r"args\[1\]: axis 0 is out of range"),
        ("lazy.vmap(lazy.sin, None)(x)", "no argument is mapped"),
        ("lazy.vmap(lazy.sin, 0, None)(x)", "out_axes is None for result"),
        ("lazy.vmap(lazy.sin, 0, 2)(x)", "result: axis 2 is out of range"),
    ],
)
def test_bad_input_names_its_cause(text, cause):
    with pytest.raises(dg.ArgumentError, match=cause):
        eval(text, {"lazy": lazy, "np": np, "x": lazy.asarray(X)})


@pytest.mark.parametrize("transform", [lazy.grad, lazy.vmap])
def test_a_tracer_that_escapes_is_an_error(transform):
    kept = []

    def leaky(x):
        kept.append(x * 2)
        return lazy.sum(x)

    transform(leaky)(X)
    (escaped,) = kept
    assert not graph.is_tracer(escaped)
    uses = [
        escaped.numpy,
        lambda: lazy.grad(lazy.sum)(escaped),
        lambda: lazy.grad(lambda x: lazy.sum(x + escaped))(X),
        lambda: lazy.compile(lambda x: x + escaped)(X),
    ]
    for use in uses:
        with pytest.raises(dg.StateError, match=r"\(leaky\).*escaped"):
            use()


def test_a_transform_keeps_nothing_alive_in_a_cycle():
    x = lazy.asarray(X)
    alive = weakref.ref(x)
    gc.disable()
    try:
        lazy.vmap(lazy.grad(total(lazy.softmax)))(x), lazy.grad(total(lazy.softmax))(x)
        del x
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("count", [1_500, pytest.param(50_000, marks=pytest.mark.slow)])
def test_a_long_chain_needs_no_recursion(cpu, count):
    def chain(x):
        for _ in range(count // 2):
            x = 1 - (x + 1)
        return x

    x = lazy.asarray(np.float32(0.5), device=cpu)
    assert float(lazy.grad(chain)(x)) == 1
    if count < 50_000:
        assert lazy.vmap(lambda x: lazy.jvp(chain, [x], [x])[1])(x[None]).item() == 0.5


def scaled(**rules):
    """`x * factor`, where `factor` reaches the kernel as a number."""
    source = """__kernel void scale(__global float *y, __global const float *x, float factor) {
        y[get_global_id(0)] = x[get_global_id(0)] * factor;
    }"""

    @lazy.custom(outputs=lambda x, factor: (x.shape, x.dtype), **rules)
    def scale(b, x, factor, out):
        kernel = b.device.compile(source)["scale"]
        b.add_kernel(kernel, out.buffer, x.buffer, factor, grid=x.size, block=1)

    return scale


def test_a_custom_operation_follows_the_rules_that_it_is_given(dev):
    by_vjp = scaled(
        vjp=lambda inputs, g, y: (by_vjp(g, inputs[1]), lazy.sum(g * inputs[0])),
        vmap=lambda inputs, batched: by_vjp(*inputs),
    )
    by_jvp = scaled(jvp=lambda inputs, ts, y: ts[0] * inputs[1] + inputs[0] * ts[1])
    three, threes = np.float32(3), np.full_like(X, 3)

    def in_branch(x):
        branch = lambda a: lazy.cond(x[0, 0] == x[0, 0], by_vjp, lazy.multiply, x, a)  # noqa: E731
        return lazy.stack(lazy.value_and_grad(total(branch))(three))

    cases = [
        ("vjp", lazy.vmap(lazy.grad(total(lambda x: by_vjp(x, three)))), [X], threes),
        ("jvp", lambda x: lazy.jvp(by_jvp, (x, three), (x, three))[1], [X], 6 * X),
        ("transposed", lazy.grad(total(lambda x: by_jvp(x, three))), [X], threes),
        ("by a number", in_branch, [X], np.array([3, 1], "f4") * X.sum()),
    ]
    check(dev, cases, tolerance=1e-5)


def test_a_missing_or_wrong_rule_names_the_operation():
    def uses(op):
        def f(x):
            return lazy.sum(op(x, 2.0))

        return {
            "vjp": lambda: lazy.grad(f)(X),
            "jvp": lambda: lazy.jvp(f, [X], [X]),
            "vmap": lambda: lazy.vmap(f)(X),
        }

    for rule, use in uses(scaled()).items():
        with pytest.raises(dg.UnsupportedError, match=f"scale: .* no {rule} rule; .* {rule}="):
            use()
        results = (X[0], None) if rule == "vjp" else X[0]
        with pytest.raises(dg.ArgumentError, match=f"scale: result 0 of its {rule} rule .* shape"):
            uses(scaled(**{rule: lambda *_, results=results: results}))[rule]()
    with pytest.raises(dg.ArgumentError, match="vjp rule must return 2 arrays, got 1"):
        uses(scaled(vjp=lambda inputs, g, y: g))["vjp"]()
    by_itself = scaled(jvp=lambda inputs, ts, y: by_itself(ts[0], inputs[1]))
    with pytest.raises(dg.UnsupportedError, match="no vjp rule"):
        uses(by_itself)["vjp"]()


def test_a_custom_operation_pickles_with_its_rules():
    op = pickle.loads(pickle.dumps(lazy.custom(outputs=len, vjp=max)(min)))
    assert op.rules == {"vjp": max}


def test_the_gradient_of_a_shared_matrix_is_not_stored_for_each_member():
    trace = graph.Trace("sizes")
    w, x = (trace.tracer(lazy.zeros(shape)) for shape in [(2, 1, 8, 8), (5, 8, 1)])
    gradient = trace.run(lambda: lazy.grad(total(lazy.matmul))(w, x))
    assert max(each.size for each in trace.operations([gradient])) == w.size
