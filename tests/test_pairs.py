"""Features that are used together. Each pair gives the right result, or says why it cannot."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang, lazy
from devgraph.testing.conformance.support import Tensor

f32 = np.float32


@pytest.fixture
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture
def cpu():
    return dg.device("cpu")


@pytest.fixture
def stored(tmp_path):
    def stored(graph):
        graph.save(tmp_path / "graph.dgraph")
        return dg.load(tmp_path / "graph.dgraph", graph.device)

    return stored


@lang.kernel
def decay(total, x, rate):
    i = lang.global_id(0)
    x[i] *= rate
    lang.atomic_add(total, 0, x[i])


def python_kernel_in_a_loop(dev, stored):
    b = dg.GraphBuilder(dev)
    x, total = b.param("x", dev.asarray(f32([8, 16, 24]))), b.param("total", dev.zeros(1))
    rate = b.param("rate", 1.0)

    def two_steps(b):
        for _ in range(2):
            b.add_kernel(decay, total, x, rate, size=3, block=1)

    b.add_repeat(b.param("times", 1), two_steps)
    graph = stored(b.build(merge=True))
    graph.replay(rate=0.5, times=2)
    assert graph.stats.dispatches == 1
    assert graph.check() == []
    assert graph.params["x"].numpy().tolist() == [8 / 256, 16 / 256, 24 / 256]
    assert graph.params["total"].numpy().tolist() == [48 - 48 / 256]

    b = dg.GraphBuilder(dev)
    b.add_graph(graph, x=dev.zeros(3)[:2])  # A run with no check then stays in its allocation.
    with pytest.raises(dg.KernelError, match=r"repeat.*decay.*test_pairs.py:\d+.*reads index 2"):
        b.build().check()


def test_a_python_kernel_in_a_loop_in_a_merged_checked_stored_graph(cpu, stored):
    python_kernel_in_a_loop(cpu, stored)


@pytest.mark.slow
def test_that_works_on_every_device(dev, stored):
    python_kernel_in_a_loop(dev, stored)


def test_tensors_through_a_recorded_gradient(cpu):
    """The rows are bfloat16, and an int parameter chooses one."""

    @lazy.compile
    def step(w, rows, at):
        return w - 0.25 * lazy.grad(lambda w: lazy.sum((w - rows[at]) ** 2))(w)

    w, rows = np.zeros(2, f32), cpu.asarray([[2, 4], [9, 10]], lazy.bfloat16)
    b = dg.GraphBuilder(cpu)
    step.record(b, Tensor(w), b.param("rows", Tensor(rows)), b.param("at", 0), out=Tensor(w))
    graph = b.build()
    graph.replay()
    assert w.tolist() == [1, 2]
    graph.replay(rows=rows, at=-1)
    assert w.tolist() == [5, 6]


def test_a_tensor_of_bfloat16_keeps_its_dtype_in_fills_copies_and_host_steps(cpu):
    x, y, seen = cpu.zeros(2, lazy.bfloat16), cpu.zeros(2, lazy.bfloat16), []
    b = dg.GraphBuilder(cpu)
    b.add_memset(Tensor(x), 3)
    b.add_copy(y, Tensor(x))
    b.add_host(lambda y: seen.extend(y.tolist()), Tensor(y))
    b.build().replay()
    assert seen == [3, 3]


def test_a_tensor_of_bfloat16_and_its_bits_from_dlpack_can_be_mixed(cpu):
    tensor, other = (Tensor(cpu.zeros(1, lazy.bfloat16)) for _ in range(2))
    bits, b = cpu.from_dlpack(other), dg.GraphBuilder(cpu)
    b.add_memset(b.param("x", tensor), 1.5)
    b.build().replay(x=bits)
    cpu.copy(tensor, bits)
    assert (bits.numpy().tolist(), tensor.buffer.numpy().tolist()) == ([0x3FC0], [1.5])


def test_record_names_itself_when_it_refuses_a_tensor(cpu):
    with pytest.raises(dg.ArgumentError, match=r"^negative\.record: the tensor is not contiguous"):
        lazy.compile(lazy.negative).record(dg.GraphBuilder(cpu), Tensor(np.ones(4)[::2]), out=())


@pytest.mark.parametrize("use", [lambda x, n: x[n : n + 1], lambda x, n: [x for _ in range(n)]])
def test_an_int_parameter_is_no_size(cpu, use):
    b = dg.GraphBuilder(cpu)
    with pytest.raises(dg.StateError, match=r"has no value.*lazy\.dynamic_slice"):
        lazy.compile(use).record(b, cpu.zeros(4), b.param("n", 0), out=())


def test_lazy_arrays_send_a_builders_parameters_to_record(cpu):
    b, x = dg.GraphBuilder(cpu), lazy.ones(2)
    a, scratch = b.param("a", 1.0), b.scratch(2)
    for use in (lambda: x * a, lambda: a * x, lambda: lazy.sum(scratch), lambda: lazy.asarray(a)):
        with pytest.raises(dg.ArgumentError, match="function's record"):
            use()


def test_scratch_is_no_host_data(cpu):
    with pytest.raises(dg.ArgumentError, match=r"<scratch of float32> has no value until a replay"):
        cpu.zeros(2).write(dg.GraphBuilder(cpu).scratch(2))


@lazy.compile
def all_the_sum(x):
    return lazy.full(x.shape, lazy.sum(x))


def test_a_graphs_own_output_cannot_be_patched_over_a_recorded_function(cpu):
    b = dg.GraphBuilder(cpu)
    b.add_output(middle := b.scratch(4))
    all_the_sum.record(b, b.param("x", cpu.asarray(f32([1, 2, 3, 4]))), out=middle)
    all_the_sum.record(b, middle, out=b.param("y", cpu.zeros(4)))
    graph = b.build()
    for name in "xy":
        with pytest.raises(dg.ArgumentError, match=f"parameter '{name}': all_the_sum.record: a bu"):
            graph.replay(**{name: graph.outputs[0]})
    graph.replay()
    assert graph.params["y"].numpy().tolist() == [40] * 4


def test_a_recorded_function_in_a_child_takes_temporaries_that_share_memory(cpu):
    b, x = dg.GraphBuilder(cpu), cpu.asarray(f32([1, 2, 3, 4]))
    all_the_sum.record(b, b.param("x", x), out=b.param("y", cpu.zeros(4)))
    child, b = b.build(), dg.GraphBuilder(cpu)
    before, after = b.scratch(4), b.scratch(4)
    with pytest.raises(dg.ArgumentError, match="would overlap"):
        b.add_graph(child, x=before, y=before)
    b.add_copy(before, x)
    b.add_graph(child, x=before, y=after)
    b.add_copy(x, after)
    graph = b.build()
    graph.replay()
    assert x.numpy().tolist() == [10] * 4
    assert graph.stats.scratch_bytes < 2 * x.nbytes


@pytest.mark.parametrize(
    ("step", "dtype"),
    [
        (lambda total, x: total / 2 + x, f32),
        (lambda total, x: total + x.astype(lazy.bfloat16), lazy.bfloat16),
        (lambda total, x: total + x.astype(lazy.int8), np.float64),
        (lambda total, x: total + 0.1, np.float64),
        (lambda total, x: total.reshape(()) + x, np.float64),
    ],
)
def test_a_python_float_in_a_loops_state_adapts_to_the_arrays_that_it_meets(step, dtype):
    x = lazy.ones((), dtype=f32)
    assert (
        lazy.while_loop(lambda total: total < 1, lambda total: step(total, x), 0.0).dtype == dtype
    )


def test_python_floats_in_a_loops_state_pass_a_dtype_on_to_each_other():
    def step(state):
        time, speed, place = state
        return time + 0.25, speed + rate * time, place + rate * speed

    rate = lazy.ones((), dtype=f32)
    last = lazy.while_loop(lambda state: state[0] < 1, step, (0.0, 0.0, 0.0))
    assert [each.dtype for each in last] == [np.float64] * 3


def test_a_python_float_that_widens_the_rest_of_the_state_is_named():
    with pytest.raises(dg.ArgumentError, match=r"start it as np\.float32.*state\[0\] is float32"):
        lazy.while_loop(lambda s: s[1] < 1, lambda s: (s[0] * s[1], s[1]), (f32(1), 0.5))


def test_a_loops_float_meets_a_parameter_and_a_buffer_in_a_recorded_function(cpu):
    @lazy.compile
    def add_up(x, a):
        return lazy.while_loop(lambda total: total < 20, lambda total: a * total + x, 0.0)

    b, out = dg.GraphBuilder(cpu), cpu.zeros(())
    add_up.record(b, cpu.asarray(f32(3)), b.param("a", 1.0), out=out)
    b.build().replay(a=2.0)
    assert out.numpy() == 21


def gradient_by(rule):
    same = lazy.custom(outputs=lambda x: (x.shape, x.dtype), jvp=lambda x, t, y: rule(*x, *t, y))(
        lambda b, x, y: b.add_copy(y.buffer, x.buffer)
    )
    return lazy.grad(lambda x: lazy.sum(same(x)))(lazy.ones(2))


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (lambda x, t, y: lazy.sin(2 * t), "through sin"),
        (lambda x, t, y: t * t[::-1], "through multiply"),
        (lambda x, t, y: x / t, "through divide"),
        (lambda x, t, y: x * lazy.max(t), "through max"),
        (lambda x, t, y: 3 * x**2, "does not use the tangents"),
        (lambda x, t, y: (y > 0).astype(y.dtype), "does not use the tangents"),
    ],
)
def test_grad_refuses_a_jvp_rule_that_is_not_linear(rule, fault):
    with pytest.raises(dg.ArgumentError, match=f"its jvp rule .*{fault}.*vjp="):
        gradient_by(rule)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, t, y: -(t - lazy.mean(t * y)) / lazy.exp(x),
        lambda x, t, y: lazy.where(t == 0, 0, lazy.cumulative_sum(t) + x @ t),
        lambda x, t, y: lazy.rms_norm(x, t) + lazy.layer_norm(x, t, t),
        lambda x, t, y: lazy.zeros_like(y),
        lambda x, t, y: None,
    ],
)
def test_grad_takes_a_jvp_rule_that_is_linear(rule):
    assert gradient_by(rule).shape == (2,)


def test_a_miss_in_the_cache_says_that_a_lazy_input_was_freed(cpu):
    cache = dg.GraphCache()
    for _ in range(2):
        dg.Graph.create(cpu, lambda b, x: None, lazy.ones(2), cache=cache)
    assert cache.stats.last_miss.startswith("input x: <freed object")


@lang.kernel
def saxpy(y, x, a):
    y[lang.global_id(0)] += a * x[lang.global_id(0)]


@lazy.custom(outputs=lambda x, a: (x.shape, x.dtype), vjp=lambda i, c, _: (scaled(c, i[1]), None))
def scaled(b, x, a, out):
    b.add_memset(out.buffer, 0)
    b.add_kernel(saxpy, out.buffer, x.buffer, a, size=x.size)


def recorded(function):
    return lambda b, y, x, a: lazy.compile(function).record(b, y, x, a, out=y)


def through_a_context(b, y, x, a):
    context = b.recording_context()
    context.launch(saxpy, between := context.zeros(4), x, a, size=4)
    context.launch(saxpy, y, between, 1.0, size=4)


def in_a_lazy_loop(y, x, a):
    return lazy.while_loop(lambda s: s[1] < a, lambda s: (s[0] + x, s[1] + 1), (y, f32(0)))[0]


WAYS_TO_ADD = {
    "a recording context": through_a_context,
    "a lazy loop": recorded(in_a_lazy_loop),
    "a custom gradient": recorded(
        lambda y, x, a: y + lazy.grad(lambda z: lazy.sum(scaled(z, a) * x))(x)
    ),
    "a batch of gradients": recorded(
        lambda y, x, a: y + lazy.vmap(lazy.grad(lambda each: each * each * a / 2))(x)
    ),
}
"""Each records `y += a * x`."""


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_TO_ADD)
def test_work_in_a_branch_of_a_stored_child_in_a_loop_of_a_cached_merged_graph(cpu, stored, way):
    b, cache = dg.GraphBuilder(cpu), dg.GraphCache()
    y, x, a = b.param("y", cpu.zeros(4)), b.param("x", cpu.zeros(4)), b.param("a", 1.0)
    b.add_if(a > 0, lambda b: WAYS_TO_ADD[way](b, y, x, a))
    child = stored(b.build())

    def record(b, y, x):
        b.add_copy(copy := b.scratch(4), x)
        b.add_repeat(2, lambda b: b.add_graph(child, y=y, x=copy, a=b.param("a", 1.0) + 1))

    for values in (f32([1, 2, 3, 4]), f32([5, 0, -1, 2])):
        y = cpu.zeros(4)
        graph = dg.Graph.create(cpu, record, y, cpu.asarray(values), cache=cache, merge=True)
        graph.replay(a=2.0)
        assert graph.check(nan=True) == []
        graph.profile()
        np.testing.assert_array_equal(y.numpy(), 3 * 6 * values)
    again = stored(graph)
    again.replay(a=0.0)
    np.testing.assert_array_equal(again.params["y"].numpy(), (3 * 6 + 2) * values)
    assert cache.stats.hits == 1
