"""`dg.build` and the exec's own operations."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import BLOCK, assert_holds, floats, skip_without

pytestmark = pytest.mark.quick


@pytest.fixture
def affine(program):
    def node(dest, src, a, b, **options):
        bufs, vals = (dest, src), (a, b, dest.size)
        return dg.Kernel(
            handle=program["affine"], grid=1, block=BLOCK, bufs=bufs, vals=vals, **options
        )

    return node


def test_every_kind_of_node_runs_in_the_order_of_its_deps(dev, affine):
    x, y, host = dev.empty(8, np.float32), dev.empty(8, np.float32), dev.pinned(8, np.float32)
    nodes = [
        dg.Memset(dest=x, value=3.0, deps=()),
        dg.Empty(deps=(0,)),
        affine(y, x, 2, 1, deps=(1,)),
        dg.Copy(dest=host, src=y, nbytes=32, deps=(2,)),
        dg.Memset(dest=y, value=0.0, deps=(3,)),
    ]
    graph = dg.build(dev, nodes)
    graph.launch(wait=True)
    np.testing.assert_array_equal(np.asarray(host), np.full(8, 7))
    assert_holds(y, np.zeros(8))
    assert [type(node) for node in graph.nodes[:5]] == [type(node) for node in nodes]


@pytest.mark.parametrize("count", [0, 2])
def test_a_graph_with_no_work_launches(dev, count):
    graph = dg.build(dev, [dg.Empty() for _ in range(count)])
    graph.launch()
    graph.launch(wait=True)
    assert graph.stats.launches == 2


def test_a_kernels_bufs_vals_and_dims_are_set(dev, affine):
    x, other, y = dev.asarray(floats(24)), dev.asarray(floats(24, 50)), dev.zeros(24, np.float32)
    graph = dg.build(dev, [affine(y, x, 2, 0)])
    graph.launch()
    assert_holds(y, [*2 * floats(8), *np.zeros(16)])

    graph.set_buf(0, 1, other)
    graph.set_val(0, 1, 0.5)
    graph.set_launch_dims(0, grid=2, block=BLOCK)
    graph.set_params(0)
    graph.launch()
    assert_holds(y, [*2 * floats(16, 50) + 0.5, *np.zeros(8)])

    graph.set_launch_dims(0, grid=5, block=BLOCK // 2)
    graph.launch()
    assert_holds(y, [*2 * floats(20, 50) + 0.5, *np.zeros(4)])


def test_a_copys_and_a_memsets_bufs_and_vals_are_set(dev):
    x, y, z = (dev.asarray(floats(4, start)) for start in (0, 10, 20))
    graph = dg.build(dev, [dg.Copy(dest=y, src=x, nbytes=4), dg.Memset(dest=x, value=-1.0)])
    graph.launch()
    graph.set_buf(0, 0, z)
    graph.set_buf(0, 1, y)
    graph.set_val(0, 0, 12)
    graph.set_buf(1, 0, y[1:3])
    graph.set_val(1, 0, 0.5)
    graph.launch()
    assert_holds(x, [-1, -1, -1, -1])
    assert_holds(y, [0, 0.5, 0.5, 13])
    assert_holds(z, [0, 11, 12, 23])


def test_nodes_and_graphs_of_one_kernel_keep_their_own_arguments(dev, affine):
    out, zero = dev.zeros(3, np.float32), dev.zeros(1, np.float32)
    first = dg.build(dev, [affine(out[0:1], zero, 0, 7), affine(out[1:2], zero, 0, 9)])
    second = dg.build(dev, [affine(out[2:3], zero, 0, 11)])
    first.launch()
    second.launch()
    assert_holds(out, [7, 9, 11])

    dev.memset(out, 0)
    first.set_val(0, 1, 8)
    first.set_params(0)
    second.launch()
    first.launch()
    assert_holds(out, [8, 9, 11])


def test_a_patch_that_makes_a_race_is_refused_before_anything_runs(dev, affine):
    x, y, z = (dev.zeros(4, np.float32) for _ in range(3))
    graph = dg.build(dev, [affine(x, x, 1, 1, deps=()), affine(z, y, 1, 5, deps=())])
    graph.set_buf(1, 1, x)
    with pytest.raises(dg.RaceError):
        graph.launch()
    graph.set_buf(1, 1, y)
    graph.launch()
    assert_holds(x, np.full(4, 1))
    assert_holds(z, np.full(4, 5))


def test_only_a_launch_that_waits_gives_its_time(dev, affine):
    x = dev.zeros(8, np.float32)
    graph = dg.build(dev, [affine(x, x, 1, 1)])
    assert graph.launch() is None
    seconds = graph.launch(wait=True)
    if seconds is None:
        skip_without("a timer")
    assert isinstance(seconds, float)
    assert 0 <= seconds < 600
