"""Tensors and lazy arrays in place of buffers. tests/libraries has PyTorch's own."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.testing.conformance.support import Tensor

SOURCE = "kernel void add(global int *y, const global int *x, global int *z) { *y += *x + *z; }"
ONE = {"grid": 1, "block": 1}


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


@pytest.fixture(scope="module")
def add(cpu):
    return cpu.compile(SOURCE)["add"]


def one(value=1):
    return np.int32([value])


def ways(dev, add):
    """Yields the name of an argument that is written, and a function that passes it."""
    x = dev.asarray(one())
    args = (x, dg.read_only(x))

    def graph():
        b = dg.GraphBuilder(dev)
        b.add_kernel(add, b.param("y", dev.asarray(one())), *args, grid=1, block=1)
        return b.build()

    def built(record):
        record(b := dg.GraphBuilder(dev))
        b.build().replay()

    def edit(y):
        graph = dg.build(dev, [dg.Kernel(add, 1, 1, (dev.asarray(one()), *args))])
        graph.set_buf(0, 0, y)
        graph.replay()

    def learnt(y):
        twice = graph()
        for _ in range(3):
            twice.replay(y=dev.asarray(one()))
        twice.replay(y=y)

    kernel = r"argument 0 \(int\* y\)"
    yield kernel, lambda y: dev.launch(add, y, *args, grid=1, block=1)
    yield kernel, lambda y: built(lambda b: b.add_kernel(add, y, *args, grid=1, block=1))
    yield kernel, lambda y: built(lambda b: b.recording_context().launch(add, y, *args, **ONE))
    yield kernel, edit
    yield "parameter 'y'", lambda y: graph().replay(y=y)
    yield "parameter 'y'", learnt
    yield "parameter 'y'", lambda y: built(lambda b: b.add_graph(graph(), y=y))
    yield "parameter 'y'", lambda y: built(lambda b: b.add_memset(b.param("y", y), 2))
    yield "dest", lambda y: dev.memset(y, 2)
    yield "dest", lambda y: dev.copy(y, dev.asarray(one(2)))
    yield "dest", lambda y: built(lambda b: b.add_copy(y, dev.asarray(one(2))))
    yield "argument 0", lambda y: built(lambda b: b.add_host(lambda y: y.fill(2), y))
    yield "argument 0", lambda y: built(lambda b: b.add_external(lambda _, y: y.write([2]), y))


def test_every_way_writes_the_tensors_own_memory(cpu, add):
    for _, use in ways(cpu, add):
        use(Tensor(array := one(0)))
        assert array[0] == 2


class Elsewhere(Tensor):
    def __dlpack_device__(self):
        return 2, 0


BAD = {
    r"contiguous\(\)": lambda: Tensor(np.zeros(4, np.int32)[::2]),
    "read-only; copy it": lambda: Tensor(np.broadcast_to(one(), (1,))),
    r"tensor\.to": lambda: Elsewhere(one()),
    "immutable": lambda: lazy.asarray(one(), device=dg.device("cpu")) + 1,
}


@pytest.mark.parametrize("cure", BAD)
def test_a_bad_tensor_is_refused_by_name_with_the_cure(cpu, add, cure):
    for name, use in ways(cpu, add):
        with pytest.raises(dg.ArgumentError, match=f"{name}.*{cure}"):
            use(BAD[cure]())


def test_pinned_memory_is_host_memory(cpu):
    class Pinned(Tensor):
        def __dlpack_device__(self):
            return 3, 0

    cpu.memset(Pinned(array := one()), 4)
    assert array[0] == 4


def test_numpy_arrays_stay_host_data(cpu):
    with pytest.raises(dg.ArgumentError, match="asarray"):
        cpu.memset(one(), 1)


def test_a_lazy_array_is_taken_where_it_is_read(devgraph_device):
    dev = devgraph_device
    add, y, b = dev.compile(SOURCE)["add"], dev.asarray(one(0)), dg.GraphBuilder(dev)
    two, five = (lazy.asarray(one()) + n for n in (1, 4))
    dev.launch(add, y, two, dg.read_only(five), **ONE)
    b.add_kernel(add, y, b.param("x", two), dg.read_only(two), **ONE)
    graph = b.build()
    graph.replay()
    graph.replay(x=five * 10)
    graph.set_buf(0, 2, dg.read_only(five))
    graph.replay()
    assert y.numpy()[0] == 7 + 4 + 52 + 55


def test_a_tensor_is_inspected_each_time_that_it_is_passed(cpu):
    tensor, out, b = Tensor(one(1)), cpu.zeros(2, np.int32), dg.GraphBuilder(cpu)
    x = b.param("x", tensor)
    b.add_copy(out[: x.size], x)
    graph = b.build()
    for array in (one(2), np.int32([3, 4])):
        tensor.buffer = array
        graph.replay(x=tensor)
        assert out.numpy()[: array.size].tolist() == array.tolist()
    updates = graph.stats.node_updates
    graph.replay(x=tensor)
    assert graph.stats.node_updates == updates


def test_flags_outputs_and_lists_take_tensors(cpu):
    flag, arrays = one(1), [one(0), one(0)]

    def record(b, pair):
        b.add_while(Tensor(flag), lambda b: b.add_memset(Tensor(flag), 0))
        b.add_if(Tensor(flag), lambda b: None, lambda b: [b.add_memset(x, 3) for x in pair])
        b.add_output(Tensor(flag))

    graph = dg.Graph.create(cpu, record, [cpu.zeros(1, np.int32) for _ in arrays])
    graph.replay(pair=[*map(Tensor, arrays)])
    assert (np.concatenate(arrays).tolist(), graph.outputs[0].numpy()[0]) == ([3, 3], 0)


def test_a_cache_key_covers_a_tensors_address_shape_and_dtype(cpu):
    memory, cache = np.zeros(4, np.int32), dg.GraphCache()
    tensor = Tensor(memory[:2])

    def record(b, given):
        assert type(given) is Tensor
        b.add_memset(given, 1)

    for view in (memory[:2], memory[:2], memory[2:], memory[:3], memory[:2].view(np.float32)):
        memory.fill(0)
        tensor.buffer = view
        dg.Graph.create(cpu, record, tensor, cache=cache).replay()
        assert view.tolist() == [1] * view.size == [1] * np.count_nonzero(memory)
    assert (cache.stats.hits, len(cache)) == (1, 4)


def test_an_external_step_cannot_close_the_graphs_memory(cpu):
    def step(stream, x, work):
        assert stream is None
        np.from_dlpack(x)[:] += 1
        x.close()
        work.close()

    x, b = cpu.zeros(1, np.int32), dg.GraphBuilder(cpu)
    b.add_external(step, x, b.scratch(1), name="theirs")
    graph = b.build()
    graph.replay()
    graph.profile()
    dg.build(cpu, graph.nodes).replay()
    assert (x.numpy()[0], type(graph.nodes[0])) == (3, dg.External)
    assert "external steps" in graph.stats.reason and "external step step" in graph.to_dot()
