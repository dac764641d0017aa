import numpy as np
import pytest

import devgraph as dg
from devgraph.engine.ir import blocks
from tests.core import ancestors


@pytest.mark.parametrize(("count", "index", "deps"), [(0, 1, (0,)), (1, 1, (0,)), (2, 3, (1, 2))])
def test_a_region_returns_a_node_after_all_its_work(dev, floats, count, index, deps):
    b = dg.GraphBuilder(dev)
    first = b.add_empty()
    node = b.region(lambda b: [b.add_memset(floats(0), 1) for _ in range(count)], deps=[first])
    after = b.add_memset(floats(0), 1)
    nodes = b.build().nodes
    assert (node.index, nodes[index].deps, nodes[after.index].deps) == (index, deps, ())
    assert all(each.deps == (0,) for each in nodes[1 : 1 + count])


def test_a_failed_region_takes_back_its_nodes_and_parameters(dev, floats):
    x, b, escaped = floats(0), dg.GraphBuilder(dev), []

    def work(b):
        escaped.append(b.param("v", 3))
        escaped.append(b.add_memset(x, escaped[-1]))
        if len(escaped) == 2:
            raise KeyError("once")

    with pytest.raises(KeyError, match="once"):
        b.region(work)
    b.region(work)
    with pytest.raises(dg.ArgumentError, match="failed region"):
        b.add_memset(x, escaped[0] + 1)
    with pytest.raises(dg.ArgumentError, match="failed region"):
        b.add_empty(deps=[escaped[1]])
    graph = b.build()
    graph.replay(v=4)
    assert (len(graph.nodes), x.numpy()[0]) == (1, 4)


def test_a_builders_nodes_and_parameters_stay_with_it(dev, floats):
    one, other = dg.GraphBuilder(dev), dg.GraphBuilder(dev)
    n, node, x = one.param("n", 1), one.add_empty(), floats(0)
    other.add_empty()
    for misuse in (
        lambda: other.add_empty(deps=[node]),
        lambda: other.add_memset(x, n),
        lambda: other.add_memset(x[:n], 0),
        lambda: other.param("m", 1) + n,
    ):
        with pytest.raises(dg.ArgumentError, match="another builder"):
            misuse()
    context = one.recording_context()
    one.build()
    for late in (one.build, one.add_empty, lambda: n + 1, lambda: context.memset(x, 0)):
        with pytest.raises(dg.StateError, match="spent"):
            late()


def test_a_child_keeps_its_inner_edges_and_infers_the_outer(dev, floats):
    x, y, b = floats(0), floats(0), dg.GraphBuilder(dev)
    b.add_memset(b.param("p", x), 1, deps=[])
    b.add_memset(b.param("q", y), b.param("v", 2), deps=[])
    child = b.build()
    child.replay(v=3)

    b = dg.GraphBuilder(dev)
    b.add_memset(y, 0)
    b.add_graph(child)
    graph = b.build()
    child.replay(v=4)
    graph.replay()
    assert (ancestors(graph, 1), ancestors(graph, 2), y.numpy()[0]) == (set(), {0}, 3)

    b = dg.GraphBuilder(dev)
    with pytest.raises(dg.ArgumentError, match="p, q, v"):
        b.add_graph(child, r=x)
    b.add_graph(child, q=x)
    with pytest.raises(dg.RaceError):
        b.build()


def test_a_childs_output_is_fresh_scratch_in_its_parent(dev):
    b = dg.GraphBuilder(dev)
    out = b.scratch(1)
    b.add_memset(out, b.param("v", 1))
    b.add_output(out)
    child = b.build()
    child.replay()
    b = dg.GraphBuilder(dev)
    b.add_graph(child, v=2)
    b.build().replay()
    assert child.outputs[0].numpy()[0] == 1


def test_recorded_work_blocks_host_access_until_its_builder_is_dropped(dev, floats):
    x, y, b = floats(0), floats(1), dg.GraphBuilder(dev)
    b.recording_context().copy(x[:4], y[:4])
    assert (y.numpy()[0], x[4:].numpy()[0]) == (1, 0)
    for access in (x.numpy, lambda: y.write([0] * 8), lambda: dg.device("watched:1").asarray(x)):
        with pytest.raises(dg.StateError, match="recorded work"):
            access()
    del b
    assert x.numpy()[0] == 0


def test_a_recording_context_has_decided_on_every_method_of_a_device(dev):
    context = type(dg.GraphBuilder(dev).recording_context())
    public = {name for name in vars(dg.Device) if not name.startswith("_")}
    passed_on = {"compile", "load", "empty", "pinned", "from_dlpack"}
    assert public - set(vars(context)) == passed_on | {"zeros"}


@pytest.mark.parametrize(
    "setting",
    [
        {"shared_bytes": 4},
        {"cluster": 2},
        {"attributes": {"a": 1}},
        {"constants": {"c": np.ones(1)}},
    ],
)
def test_a_setting_that_the_backend_lacks_is_refused(dev, program, setting):
    for call in (dev.launch, dg.GraphBuilder(dev).add_kernel):
        with pytest.raises(dg.UnsupportedError, match="watched:0"):
            call(program["broken"], 0, grid=2, block=1, **setting)


def test_a_child_of_fixed_shape_takes_a_parameter_of_that_length(dev, floats):
    child = dg.Graph.create(dev, lambda b, dest: b.add_memset(dest, 3), floats(0))
    x, b = floats(0), dg.GraphBuilder(dev)
    b.add_graph(child, dest=b.param("p", floats(0)))
    graph = b.build()
    graph.replay(p=x)
    assert x.numpy().tolist() == [3] * 8
    with pytest.raises(dg.ArgumentError, match="expected 8 rows"):
        graph.replay(p=floats(0, 9))


def test_every_way_of_adding_nodes_stops_at_the_limit(dev, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_NODES", 4)
    child, b = dg.build(dev, [dg.Empty()] * 3), dg.GraphBuilder(dev)
    b.add_graph(child)
    endless = iter(dg.Empty, None)
    for past in (b.add_empty, lambda: b.add_graph(child), lambda: dg.build(dev, endless)):
        with pytest.raises(dg.LimitError, match="at most 4 nodes"):
            past()
    assert len(b.build().nodes) == 4
