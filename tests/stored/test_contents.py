"""What a stored graph keeps: values, memory, views and options."""

import math
import struct

import ml_dtypes
import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.testing.conformance.support import assert_holds, raises_naming
from tests.stored import forging

PADDED = np.dtype({"names": ["b", "a"], "formats": ["(2,)f4", "i1"], "offsets": [4, 0]})
ODD_NAN = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]


def test_parameters_keep_their_types_and_bits(cpu, again):
    values = {
        "true": True,
        "one": 1,
        "huge": -(10**5000),
        "zero": -0.0,
        "tenth": 0.1,
        "nan": ODD_NAN,
        "infinite": complex(-math.inf, 2),
        "vector": (1, 2.0, False),
        "struct \N{SNOWMAN}\ud800": np.array(([1.5, 2], 3), PADDED)[()],
    }
    b = dg.GraphBuilder(cpu)
    for name, value in values.items():
        b.param(name, value)
    loaded = again(b.build()).params
    assert list(loaded) == list(values)
    for name, value in values.items():
        assert type(loaded[name]) is type(value)
        if isinstance(value, float):
            assert struct.pack("d", loaded[name]) == struct.pack("d", value)
        else:
            assert loaded[name] == value
    assert list(map(type, loaded["vector"])) == [int, float, bool]


def test_params_is_a_live_view_that_cannot_be_written(cpu):
    b, x, record = dg.GraphBuilder(cpu), cpu.zeros(2), np.zeros((), PADDED)[()]
    b.add_memset(b.param("x", x), b.param("a", 1.0))
    b.param("record", record)
    b.add_output(b.scratch(1))
    graph = b.build()
    params = graph.params
    graph.replay(a=np.float32(2))
    params["record"]["a"] = 5
    assert dict(params) == {"x": x, "a": 2.0, "record": record}
    assert (len(params), 0 in params, params.get("b")) == (3, False, None)
    with pytest.raises(TypeError):
        params["a"] = 3.0
    with raises_naming(KeyError, "parameter", "'xx'"):
        params["xx"]
    graph.close()
    with pytest.raises(dg.StateError):
        params["a"]


@pytest.mark.parametrize("dtype", ["?", "c8", "f2", "V3", ml_dtypes.bfloat16, PADDED])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_buffers_keep_their_dtypes_shapes_and_bytes(cpu, again, dtype, shape):
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    data = bytes(n % 2 for n in range(nbytes))
    b = dg.GraphBuilder(cpu)
    b.add_output(cpu.asarray(np.frombuffer(data, "u1")).view(dtype).reshape(shape))
    (output,) = again(b.build()).outputs
    assert (output.dtype, output.shape) == (np.dtype(dtype), shape)
    assert output.reshape(-1).view("u1").numpy().tobytes() == data


def test_bfloat16_that_only_kernels_see_is_stored_as_its_bits(cpu, again, path):
    kernel = cpu.compile("kernel void k(global ushort *y, global const ushort *x) { *y = *x; }")[
        "k"
    ]
    b, weight = dg.GraphBuilder(cpu), cpu.asarray([1.5], ml_dtypes.bfloat16)
    kept, y = b.scratch(1, weight.dtype), b.param("y", cpu.zeros(1, np.uint16))
    b.add_kernel(kernel, kept, weight, grid=1, block=1)
    b.add_kernel(kernel, y, kept, grid=1, block=1)
    (graph := again(b.build())).replay()
    assert_holds(graph.params["y"], [0x3FC0])
    assert "ml_dtypes" not in str(forging.steps_of(path))
    b = dg.GraphBuilder(cpu)
    b.add_kernel(kernel, kept := b.scratch(1, weight.dtype), weight, grid=1, block=1)
    b.add_output(kept)
    (graph := again(b.build())).replay()
    assert graph.outputs[0].numpy().tolist() == [1.5]


def test_borrowed_buffers_overlap_again_and_only_used_bytes_are_stored(cpu, again, path):
    host = np.arange(1 << 18, dtype=np.int32)
    left, right = (cpu.from_dlpack(part) for part in (host[1001:1009], host[1005:1013]))
    b = dg.GraphBuilder(cpu)
    b.add_memset(b.param("left", left), 7)
    b.add_output(right)
    graph = again(b.build())
    graph.replay()
    assert_holds(graph.outputs[0], [7] * 4 + [1009, 1010, 1011, 1012])
    assert host[1001] == 1001
    assert path.stat().st_size < 10_000


def test_scratch_that_is_an_output_still_overlaps_a_parameter_that_it_was_given_to(cpu, again):
    b = dg.GraphBuilder(cpu)
    b.add_memset(kept := b.scratch(4), 9)
    b.add_copy(b.param("y", cpu.zeros(2)), b.param("x", cpu.zeros(2)))
    b.add_output(kept)
    (graph := b.build()).replay(x=graph.outputs[0][2:])
    graph.outputs[0].write(np.float32([1, 2, 3, 4]))
    graph = again(graph)
    assert_holds(graph.outputs[0], [1, 2, 3, 4])
    graph.replay()
    assert_holds(graph.params["y"], [9, 9])


def test_a_view_is_as_aligned_as_it_was(cpu, again):
    kernel = cpu.compile("kernel void k(global char *a, global float4 *b) { *b = 1; }")["k"]
    memory, b = cpu.zeros(64, np.int8), dg.GraphBuilder(cpu)
    b.add_kernel(kernel, memory[3:20], b.param("b", memory[16:32].view("f4")), grid=1, block=1)
    graph = again(b.build())
    graph.replay()
    assert_holds(graph.params["b"], [1] * 4)


def test_views_and_expressions_follow_patches_after_a_load(devgraph_device, again):
    dev, b = devgraph_device, dg.GraphBuilder(devgraph_device)
    table, unused = dev.asarray(np.arange(12, dtype=np.int32).reshape(4, 3)), dev.empty(9)
    x, n = b.param("x", dev.zeros(8, np.int32)), b.param("n", 1)
    b.add_copy(x[-3:], table[n])
    b.add_memset(x.view(np.int64)[0:1], x.size * 2**32 + unused[:n].size)
    b.add_memset(x[2:3], -(n**3) // 2 + b.scratch(5)[n:].size)
    b.add_output(table[: n + 1])
    graph = again(b.build())
    graph.replay(x=dev.zeros(6, np.int32), n=3)
    assert_holds(graph.params["x"], [3, 6, -14 + 2, 9, 10, 11])
    assert graph.outputs[0].shape == (4, 3)
    with raises_naming(dg.ArgumentError, "node 0", __file__, "index 4"):
        graph.replay(n=4)


def test_lists_of_buffers_and_fixed_shapes_come_back(cpu, again):
    def record(b, pair):
        b.add_copy(*pair)

    graph = again(dg.Graph.create(cpu, record, [cpu.zeros(2), cpu.zeros(2)], cache=dg.GraphCache()))
    graph.replay(pair=[cpu.zeros(2), cpu.asarray(np.float32([1, 2]))])
    assert_holds(graph.params["pair[0]"], [1, 2])
    with raises_naming(dg.ArgumentError, "shape"):
        graph.replay(pair=[cpu.zeros(3), cpu.zeros(3)])


def test_edges_names_and_waived_races_come_back(cpu, again, path):
    x, y = cpu.zeros(4), cpu.zeros(4)
    nodes = [dg.Memset(x, 1, name="one"), dg.Copy(y, x, 8, deps=[0]), dg.Memset(y[2:], 2, deps=[])]
    graph = again(dg.build(cpu, nodes))
    assert [(n.name, tuple(n.deps)) for n in graph.nodes] == [("one", ()), (None, (0,)), (None, ())]
    graph.set_val(1, 0, 16)
    for call in (graph.launch, lambda: graph.save(path)):
        with raises_naming(dg.RaceError, "node 1", "node 2"):
            call()
    again(dg.build(cpu, [nodes[0], dg.Memset(x, 1, deps=[])], check_races=False)).launch()


def test_saving_a_loaded_graph_gives_the_same_file(cpu, again, path):
    b, pinned = dg.GraphBuilder(cpu), cpu.pinned(4)
    x = b.param("x", cpu.asarray(np.float32([1, 2, 3, 4])))
    b.add_repeat(b.param("n", 2) + 1, lambda b: b.add_copy(pinned[1:], x[:3]))
    b.add_output(pinned)
    b.add_output(pinned[:0])
    graph = again(b.build())
    first = path.read_bytes()
    graph.save(path)
    assert path.read_bytes() == first
    graph.replay(wait=True)
    assert [np.asarray(each).tolist() for each in graph.outputs] == [[0, 1, 2, 3], []]


def test_a_recorded_lazy_function_keeps_its_arrays_and_its_checks(devgraph_device, again):
    dev = devgraph_device
    weights = lazy.asarray(np.float32([1, 2, 3, 4]), device=dev)

    @lazy.compile
    def step(x, rate):
        slope = lazy.grad(lambda x: lazy.sum(weights * x * x))(x)
        halved = lazy.cond((rate > 0) & (rate != 1), lambda s: s * abs(-rate), lambda s: s, slope)
        return x - halved, x.astype(lazy.float16) * rate

    b = dg.GraphBuilder(dev)
    x, y = b.param("x", dev.asarray(np.ones(4, np.float32))), b.param("y", dev.zeros(4))
    small = b.param("small", dev.zeros(4, np.float16))
    step.record(b, x, b.param("rate", 1.0), out=(y, small))
    graph = again(b.build())
    graph.replay(rate=0.25)
    assert_holds(graph.params["y"], [0.5, 0, -0.5, -1])
    assert_holds(graph.params["small"], [0.25] * 4)
    with raises_naming(dg.ArgumentError, "step.record", "overlap"):
        graph.replay(y=graph.params["x"])


@pytest.mark.parametrize("kind", ["apply", "host", "external"])
def test_a_python_function_is_refused_by_its_node(cpu, path, kind):
    b, x = dg.GraphBuilder(cpu), cpu.zeros(1)
    add = {
        "apply": lambda b: b.add_memset(x, 1 + dg.apply(abs, b.param("a", 1)), name="culprit"),
        "host": lambda b: b.add_host(print, x, name="culprit"),
        "external": lambda b: b.add_external(print, x, name="culprit"),
    }[kind]
    b.add_empty()
    b.add_repeat(0, add)
    path.write_text("old")
    with raises_naming(dg.UnsupportedError, "node 1 (repeat", "node 0 'culprit'"):
        b.build().save(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_a_closed_buffer_or_graph_is_refused(cpu, path):
    graph = dg.build(cpu, [dg.Memset(x := cpu.zeros(1), 0)])
    for closed in (x, graph):
        closed.close()
        with raises_naming(dg.StateError, "closed"):
            graph.save(path)
    assert not list(path.parent.iterdir())
