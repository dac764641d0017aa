import dataclasses

import numpy as np
import pytest

import devgraph as dg
from tests.drivers import control


def chain(gpu, kernels, length, driven=None):
    """Adds `step` to a counter in the first `driven` of `length` nodes, and 1 in the rest."""
    counter = gpu.zeros(1, np.int32)
    b = dg.GraphBuilder(gpu)
    step = b.param("step", 1)
    for index in range(length):
        value = step if driven is None or index < driven else 1
        b.add_kernel(kernels["bump"], counter, value, grid=1, block=1)
    return b.build(), counter


def graph_calls(calls):
    return {name: count for name, count in calls.items() if "Graph" in name and count}


def test_an_unchanged_replay_is_one_launch_and_no_update(gpu, kernels, standin, host):
    graph, counter = chain(gpu, kernels, 10)
    graph.replay(step=2)
    with standin.counting() as calls:
        graph.replay()
        graph.replay(step=2)
    assert graph_calls(calls) == {host.launch: 2}
    assert (graph.stats.mode, counter.numpy()[0]) == ("native", 60)


def test_a_patch_updates_only_the_nodes_that_changed(gpu, kernels, standin, host):
    graph, counter = chain(gpu, kernels, 10, driven=3)
    graph.replay()
    with standin.counting() as calls:
        graph.replay(step=5)
    assert graph_calls(calls) == {host.launch: 1, host.update: 3}
    assert counter.numpy()[0] == 10 + 22


def test_three_values_on_one_node_are_one_update(gpu, kernels, standin, host):
    first, second, out = (gpu.asarray(np.full(8, v, np.int32)) for v in (10, 20, 0))
    b = dg.GraphBuilder(gpu)
    src, step, groups = b.param("src", first), b.param("step", 1), b.param("groups", 1)
    b.add_kernel(kernels["add"], out, src, step, 8, grid=groups, block=2)
    graph = b.build()
    graph.replay()
    with standin.counting() as calls:
        graph.replay(src=second, step=2, groups=3)
    assert graph_calls(calls) == {host.launch: 1, host.update: 1}
    assert out.numpy().tolist() == [22] * 6 + [0] * 2


def test_a_graph_is_uploaded_before_its_first_launch(gpu, kernels, standin, host):
    with standin.counting() as calls:
        chain(gpu, kernels, 2)
    assert (calls[f"{host.prefix}GraphUpload"], calls[host.launch]) == (1, 0)


def test_the_driver_gets_the_true_edges(cuda, kernels, host):
    a, left, right = (cuda.zeros(4, np.int32) for _ in range(3))
    cu = host.api
    seen = []
    real = cu.cuGraphInstantiate

    def spy(graph, flags):
        edges = cu.cuGraphGetEdges(graph, 0)[-1]
        seen.append((cu.cuGraphGetNodes(graph, 0)[-1], edges))
        return real(graph, flags)

    driver = cuda._core.queue.driver.driver
    b = dg.GraphBuilder(cuda)
    top = b.add_memset(a, 1)
    sides = [
        b.add_kernel(kernels["add"], out, a, 1, 4, grid=1, block=4, deps=[top])
        for out in (left, right)
    ]
    b.add_empty(deps=sides)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "calls", dataclasses.replace(driver.calls, instantiate=spy))
        b.build()
    assert seen == [(4, 4)]


def test_a_waited_replay_returns_the_device_time(gpu, kernels):
    graph, _ = chain(gpu, kernels, 50)
    assert 0 < graph.replay(wait=True) < 10


@pytest.mark.parametrize("sizes", [(8, 0, 0, 8), (8, 0, 3), (0, 0, 8, 0, 2)], ids=str)
def test_sizes_go_to_zero_and_back(gpu, kernels, vendor, sizes):
    marks, copied, filled = (gpu.zeros(8, np.int32) for _ in range(3))
    b = dg.GraphBuilder(gpu)
    n, value = b.param("n", sizes[0]), b.param("value", 0)
    b.add_kernel(kernels["mark"], marks, grid=n, block=1)
    b.add_copy(copied[:n], marks[:n])
    b.add_memset(filled[:n], value)
    graph = b.build()
    expected = np.zeros((3, 8), np.int32)
    for turn, size in enumerate(sizes):
        graph.replay(n=size, value=turn)
        expected[0, :size] += 1
        expected[1:, :size] = expected[0, :size], np.full(size, turn)
        np.testing.assert_array_equal([x.numpy() for x in (marks, copied, filled)], expected)
    if vendor == "cuda" and sizes == (8, 0, 0, 8):  # The driver may refuse any other new length.
        assert graph.stats.instantiations == 1


def test_a_patch_made_at_size_zero_holds_afterwards(gpu, kernels):
    old, new, out = (gpu.asarray(np.full(4, v, np.int32)) for v in (1, 50, 0))
    add = dg.Kernel(handle=kernels["add"], grid=1, block=4, bufs=(out, old), vals=(0, 4))
    graph = dg.build(gpu, [add])
    graph.set_launch_dims(0, grid=0, block=4)
    graph.launch()
    graph.set_buf(0, 1, new)
    graph.set_val(0, 0, 7)
    graph.launch()
    assert out.numpy().tolist() == [0] * 4
    graph.set_launch_dims(0, grid=1, block=4)
    graph.launch()
    assert out.numpy().tolist() == [57] * 4


def test_a_copy_moves_between_pinned_and_device_memory(gpu):
    out, on_device, pinned = gpu.zeros(4, np.int32), gpu.zeros(4, np.int32), gpu.pinned(4, np.int32)
    on_device.write(np.full(4, 1, np.int32))
    np.asarray(pinned)[:] = 2
    graph = dg.build(gpu, [dg.Copy(dest=out, src=on_device, nbytes=16)])
    for source, value in [(on_device, 1), (pinned, 2), (on_device, 1)]:
        graph.set_buf(0, 1, source)
        graph.launch()
        assert out.numpy().tolist() == [value] * 4


def test_a_refused_update_instantiates_again(gpu, kernels, standin, host):
    graph, counter = chain(gpu, kernels, 4)
    graph.replay()
    with standin.failing(host.update, status=control.INVALID_VALUE, nth=3):
        graph.replay(step=10)
    graph.replay(step=100)
    assert (counter.numpy()[0], graph.stats.instantiations) == (444, 2)


def test_a_driver_that_will_not_resize_memsets_is_asked_once(gpu, standin):
    data = gpu.zeros(64, np.int32)
    b = dg.GraphBuilder(gpu)
    n = b.param("n", 1)
    b.add_memset(data[:n], n)
    graph = b.build()
    with standin.setting(fill_resize=0):
        for size in range(64, 0, -1):
            graph.replay(n=size)
    assert data.numpy().tolist() == list(range(1, 65))
    assert graph.stats.instantiations <= 2


def test_updates_hold_a_bounded_amount_of_memory(gpu, kernels, standin, vendor):
    graph, counter = chain(gpu, kernels, 256)
    peak = 0
    for step in range(2, 402):
        graph.replay(step=step, wait=step % 8 == 0)
        peak = max(peak, standin.handles()["update_bytes"])
    assert counter.numpy()[0] == 256 * sum(range(2, 402))
    if vendor == "hip":
        assert 0 < peak < 256 << 20  # Unbounded, it would be 566 MiB.
    assert graph.stats.instantiations == (4 if vendor == "hip" else 1)


@pytest.mark.parametrize("call", ["GraphAddKernelNode", "GraphUpload", "GraphCreate"])
def test_a_failed_build_leaks_nothing(gpu, kernels, standin, host, call):
    def handles():
        gpu._core.queue.give_back()
        return {kind: standin.handles()[kind] for kind in ("graph", "exec", "allocation")}

    before = handles()
    with (
        standin.failing(host.prefix + call, status=control.OUT_OF_MEMORY),
        pytest.raises(dg.OutOfMemoryError, match=r"(?i)out_?of_?memory"),
    ):
        chain(gpu, kernels, 3)
    assert handles() == before
    graph, counter = chain(gpu, kernels, 3)
    graph.replay()
    assert counter.numpy()[0] == 3
    del graph, counter
    assert handles() == before


LOCALS = """
__kernel void pair(__global int *out, __local char *a, __local long *b, int na, int nb) {
    __local int own;
    own = 5;
    for (int i = 0; i < na; i++) a[i] = 1;
    for (int i = 0; i < nb; i++) b[i] = 1000;
    barrier(CLK_LOCAL_MEM_FENCE);
    int sum = own;
    for (int i = 0; i < na; i++) sum += a[i];
    for (int i = 0; i < nb; i++) sum += b[i];
    *out = sum;
}"""


def test_local_pointers_are_laid_out_again_when_resized(gpu):
    out = gpu.zeros(1, np.int32)
    b = dg.GraphBuilder(gpu)
    na, nb = b.param("na", 3), b.param("nb", 2)
    pair = gpu.compile(LOCALS)["pair"]
    b.add_kernel(pair, out, dg.Local(na), dg.Local(8 * nb), na, nb, grid=1, block=1)
    graph = b.build()
    for first, second in [(3, 2), (101, 2), (0, 9), (33, 0), (1, 7000)]:
        graph.replay(na=first, nb=second)
        assert out.numpy()[0] == 5 + first + 1000 * second
    assert graph.stats.instantiations == 1
