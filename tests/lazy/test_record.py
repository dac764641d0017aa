"""A compiled function as nodes of the user's own graph."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang, lazy
from tests.lazy.checks import assert_same

HOST = np.arange(6, dtype=np.float32).reshape(2, 3)


@lang.kernel
def add_one(x):
    x[lang.global_id(0)] += 1


@lazy.compile
def scaled(x, a):
    return x * abs(a / 2) + (a != 4)


@lazy.compile
def flipped(x):
    return lazy.flip(x) + 1


def test_it_shares_a_graph_with_kernels_and_its_arguments_patch(dev):
    b, out = dg.GraphBuilder(dev), dev.zeros((2, 3), np.float32)
    middle = b.scratch((2, 3), np.float32)
    node = scaled.record(b, b.param("x", dev.asarray(HOST)), a=b.param("a", 4.0), out=middle)
    b.add_kernel(add_one, middle.reshape(6), size=6, deps=[node])
    flipped.record(b, middle, out=[out])
    graph = b.build()
    graph.replay()
    assert_same(out.numpy(), np.flip(HOST * 2) + 2)
    graph.replay(x=dev.asarray(-HOST), a=-6.0)
    assert_same(out.numpy(), np.flip(HOST * -3) + 3)
    assert (len(graph.nodes), graph.stats.instantiations) == (3, 1)
    with pytest.raises(dg.ArgumentError, match="parameter 'x'"):
        graph.replay(x=dev.zeros((1, 3), np.float32))


def test_a_buffer_that_is_both_argument_and_out_is_updated_in_place_in_a_loop(dev):
    weights = lazy.asarray(HOST, device=dev)

    @lazy.compile(donate="cache")
    def step(cache, count, first):
        return lazy.slice_update(cache, weights[1] * count, (first + count, 0)), count + 1

    b, cache, count = dg.GraphBuilder(dev), dev.zeros((5, 3), np.float32), dev.zeros((), np.int16)
    given, first = b.param("cache", cache), b.param("first", 0)
    b.add_repeat(3, lambda b: step.record(b, given, count, first, out=(given, count)))
    graph = b.build()
    graph.replay(first=1)
    assert_same(cache.numpy(), np.outer([0, 0, 1, 2, 0], HOST[1]).astype(np.float32))
    assert graph.stats.scratch_bytes < cache.nbytes
    assert not any(isinstance(node, dg.Copy) for node in graph.nodes[0].body)


def test_outputs_may_overlap_inputs_in_any_way(dev):
    x, y, whole = (dev.asarray(each) for each in (HOST, -HOST, HOST.ravel()))
    b = dg.GraphBuilder(dev)
    flipped.record(b, x, out=x)
    lazy.compile(lambda x, y: (y, x)).record(b, x, y, out=(x, y))
    flipped.record(b, whole[:4], out=whole[2:])
    b.build().replay()
    assert_same(x.numpy(), -HOST)
    assert_same(y.numpy(), np.flip(HOST) + 1)
    assert whole.numpy().tolist() == [0, 1, 4, 3, 2, 1]


def test_a_patch_that_makes_out_overlap_an_argument_is_refused(dev):
    x, y, b = dev.asarray(HOST), dev.zeros((2, 3), np.float32), dg.GraphBuilder(dev)
    flipped.record(b, b.param("x", x), out=b.param("y", y))
    graph = b.build()
    graph.replay()
    graph.replay(x=y, y=x)
    with pytest.raises(dg.ArgumentError, match=r"flipped\.record: a buffer in out would overlap"):
        graph.replay(x=x, y=x)
    assert_same(x.numpy(), HOST + 2)


def test_a_patch_that_makes_two_buffers_of_out_overlap_is_refused(dev):
    x, y, b = dev.asarray(HOST), dev.asarray(-HOST), dg.GraphBuilder(dev)
    lazy.compile(lambda x, y: (y, x)).record(b, x, y, out=(b.param("first", x), y))
    with pytest.raises(dg.ArgumentError, match="would overlap"):
        b.build().replay(first=y)


def test_a_dict_in_out_is_matched_by_its_keys(dev):
    named = lazy.compile(lambda x, y: [{"x": x, "size": x.size, "y": y}])
    x, y, b = dev.empty(6, np.float32), dev.empty(6, np.float32), dg.GraphBuilder(dev)
    with pytest.raises(dg.ArgumentError, match=r"expected out\[0\]\['x'\]"):
        named.record(b, HOST, -HOST, out=[{"y": y, "z": x}])
    named.record(b, HOST, -HOST, out=[{"y": y, "x": x}])
    b.build().replay()
    assert_same(np.stack([x.numpy(), -y.numpy()]), np.stack([HOST.ravel()] * 2))


def test_a_call_refuses_parameters(cpu):
    b = dg.GraphBuilder(cpu)
    for param in (b.param("x", cpu.asarray(HOST)), b.param("a", 1.0)):
        with pytest.raises(dg.ArgumentError, match="use the function's record"):
            flipped(param)


def test_a_donated_buffer_that_is_not_in_out_stays_as_it_is(dev):
    x, out, b = dev.asarray(HOST), dev.empty(6, np.float32), dg.GraphBuilder(dev)
    mark = lazy.compile(lambda x, row: lazy.slice_update(x, row, (1, 0)), donate="x")
    mark.record(b, x, HOST[0], out=out)
    b.build().replay()
    assert_same(x.numpy(), HOST)
    assert out.numpy().tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (lambda dev: [], "returns 1 arrays, but out has 0"),
        (lambda dev: dev.empty((3, 2), np.float32), r"shape \(2, 3\), but its buffer in out"),
        (lambda dev: dev.empty((2, 3), np.int32), "its buffer in out is int32"),
        (lambda dev: lazy.asarray(HOST, device=dev), "out takes buffers"),
    ],
)
def test_bad_outputs_add_no_node(cpu, out, message):
    b = dg.GraphBuilder(cpu)
    with pytest.raises(dg.ArgumentError, match=message):
        flipped.record(b, cpu.asarray(HOST), out=out(cpu))
    assert len(b.build().nodes) == 0
