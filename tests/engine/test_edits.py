import pytest

import devgraph as dg
from tests.core import ancestors


def test_a_block_set_back_uses_the_grid_that_was_patched_meanwhile(dev, add, floats):
    x, b = floats(0, 32), dg.GraphBuilder(dev)
    b.add_kernel(add, x, x, 1, grid=b.param("g", 1), block=8)
    graph = b.build()
    graph.set_launch_dims(0, block=4)
    graph.replay(g=4)
    graph.set_launch_dims(0, block=8)
    graph.replay()
    assert x.numpy().tolist() == [2] * 16 + [1] * 16


def test_a_staged_buffer_that_is_closed_never_reaches_the_backend(dev, add, floats):
    x, y, z = floats(0), floats(1), floats(2)
    graph = dg.build(dev, [dg.Kernel(add, 1, 8, (x, y), (0,), name="sum")])
    graph.set_buf(0, 1, z)
    z.close()
    assert graph.nodes[0].bufs[1] is y
    with pytest.raises(dg.StateError, match=r"'sum'.*src.*closed"):
        graph.launch()
    graph.set_buf(0, 1, y)
    graph.launch()
    assert x.numpy().tolist() == [1] * 8


def test_read_only_goes_with_the_argument_that_it_was_given_for(dev, program, floats):
    x, y, z = floats(0), floats(0), floats(1)
    graph = dg.build(dev, [dg.Kernel(program["copy"], 1, 8, (d, dg.read_only(z))) for d in (x, y)])
    assert ancestors(graph, 1) == set()
    graph.set_buf(0, 1, z)
    graph.launch()
    assert ancestors(graph, 1) == {0}


def test_a_copy_that_does_not_fit_together_is_dropped_and_other_edits_stay(dev, floats):
    x, y = floats(0), floats(1)
    graph = dg.build(dev, [dg.Copy(x, y, 32), dg.Memset(y, 5)])
    graph.set_buf(0, 0, floats(0, 4))
    graph.set_val(1, 0, 6)
    with pytest.raises(dg.ArgumentError, match="cannot copy 32 bytes: dest has 16"):
        graph.launch()
    graph.launch()
    assert (x.numpy()[7], y.numpy()[0]) == (1, 6)


def test_a_position_that_a_parameter_drives_is_refused(dev, add, floats):
    b = dg.GraphBuilder(dev)
    n = b.param("n", 1)
    b.add_kernel(add, b.scratch(8), b.param("src", floats(0)), n * 2, grid=n, block=8)
    graph = b.build()
    for edit, cause in [
        (lambda: graph.set_buf(0, 0, floats(0)), "scratch"),
        (lambda: graph.set_buf(0, 1, floats(0)), r"replay\(src="),
        (lambda: graph.set_val(0, 0, 1), r"replay\(n="),
        (lambda: graph.set_launch_dims(0, grid=1, block=8), r"replay\(n="),
        (lambda: graph.set_val(0, 1, 1), "has 1 vals"),
        (lambda: graph.set_val(1, 0, 1), "no node 1"),
        (lambda: graph.set_params(-1), "no node -1"),
    ]:
        with pytest.raises(dg.ArgumentError, match=cause):
            edit()


def test_a_graph_refuses_its_own_scratch(dev, floats):
    b = dg.GraphBuilder(dev)
    b.add_copy(b.scratch(8), b.param("src", floats(0)))
    graph = b.build()
    with pytest.raises(dg.ArgumentError, match="own scratch"):
        graph.replay(src=graph.nodes[0].dest)


@pytest.mark.parametrize("source", ["scratch", "parameter"])
def test_editing_a_copy_opposite_a_view_goes_in_place_and_adds_no_cells(dev, floats, source):
    x, b = floats(1), dg.GraphBuilder(dev)
    src = b.scratch(8) if source == "scratch" else b.param("src", x)
    b.add_memset(src, b.param("v", 1))
    b.add_copy(floats(0), src)
    graph, sizes = b.build(), set()
    for value in range(5):
        dest = x if value == 2 else floats(-1)
        graph.set_buf(1, 0, dest)
        graph.replay(v=value)
        assert dest.numpy().tolist() == [value] * 8
        sizes.add(len(graph._core.instance.values))
    assert (len(sizes), graph.stats.instantiations) == (1, 2)
    if source == "parameter":
        graph.replay(src=dest, v=7)
        assert dest.numpy()[0] == 7


def test_the_nodes_can_be_listed_while_an_edit_races(dev, floats):
    x = floats(0)
    graph = dg.build(dev, [dg.Memset(x, 1), dg.Memset(floats(0), 2, deps=())])
    graph.set_buf(1, 0, x)
    graph.set_params(1)
    assert graph.nodes[1].dest is x
    with pytest.raises(dg.RaceError):
        graph.launch()
