"""What loops, branches and host steps ask of the driver."""

import threading

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import NO_LIMIT, Branch, Copy, Empty, Loop, Memset, Site
from tests.backend.interrupted import NUMBERS, Bench, packed
from tests.drivers import control
from tests.gpu.compilers import target_of
from tests.gpu.test_graphs import graph_calls


def bump(kernels, counter, step=1, **options):
    """Returns a body that adds `step` to a counter."""
    return lambda b: b.add_kernel(kernels["bump"], counter, step, grid=1, block=1, **options)


def countdown(gpu, kernels):
    """Each pass takes 1 from `left`, and adds `step` to a counter if `on`, or else 100."""
    counter, left = gpu.zeros(1, np.int32), gpu.zeros(1, np.int32)
    b = dg.GraphBuilder(gpu)
    flag, on, step = b.param("left", left), b.param("on", 1), b.param("step", 1)

    def body(b):
        bump(kernels, flag, -1)(b)
        b.add_if(on, bump(kernels, counter, step), bump(kernels, counter, 100))

    b.add_memset(flag, b.param("start", 5))
    b.add_while(flag, body, max_iterations=b.param("limit", 50))
    return b.build(), counter


def test_a_loop_is_one_launch_and_nothing_is_read_back(native, kernels, standin, host):
    graph, counter = countdown(native, kernels)
    with standin.counting() as calls:
        graph.replay()
    assert {name for name in calls if "Ctx" not in name} == {host.launch}
    assert (calls[host.launch], graph.stats.mode, counter.numpy()[0]) == (1, "native", 5)


def test_each_patch_of_a_loop_or_a_branch_is_one_update(native, kernels, standin, host):
    graph, counter = countdown(native, kernels)
    graph.replay()
    for patch, added in [({"step": 2}, 10), ({"limit": 3}, 6), ({"on": 0}, 300), ({"limit": 0}, 0)]:
        native.memset(counter, 0)
        with standin.counting() as calls:
            graph.replay(**patch)
        assert graph_calls(calls) == {host.launch: 1, host.update: 1}
        assert counter.numpy()[0] == added


def test_a_pass_costs_one_more_kernel_and_a_branch_one_more(native, kernels, standin):
    with standin.counting() as calls:
        countdown(native, kernels)
    # Three kernels are the user's. The loop's entry runs once.
    assert (calls["cuGraphAddKernelNode"], calls["cuGraphAddNode"]) == (3 + 1 + 2, 3)


def test_what_follows_a_branch_waits_for_both_of_its_conditional_nodes(native, kernels):
    counter, seen, b = native.zeros(1, np.int32), native.zeros(1, np.int32), dg.GraphBuilder(native)
    b.add_if(b.param("on", 1), bump(kernels, counter), bump(kernels, counter))
    b.add_copy(seen, counter)
    graph = b.build()
    for turn in range(1, 21):
        graph.replay(on=turn % 2)
        assert seen.numpy()[0] == turn


def test_hip_leaves_loops_to_the_engine(hip, kernels):
    graph, counter = countdown(hip, kernels)
    graph.replay(step=2)
    assert (graph.stats.mode, counter.numpy()[0]) == ("batched", 10)
    assert "loop" in graph.stats.reason.lower()


@pytest.mark.parametrize(
    "call",
    ["cuGraphConditionalHandleCreate", "cuGraphAddNode", "cuGraphInstantiateWithFlags"],
)
def test_the_engine_drives_a_loop_that_the_driver_refuses(native, kernels, standin, call):
    with standin.failing(call, status=control.NOT_SUPPORTED):
        graph, counter = countdown(native, kernels)
    graph.replay(step=2)
    assert (graph.stats.mode, counter.numpy()[0]) == ("batched", 10)
    assert "conditional nodes" in graph.stats.reason and "NOT_SUPPORTED" in graph.stats.reason


def test_a_refused_update_in_a_body_instantiates_again(native, kernels, standin, host):
    graph, counter = countdown(native, kernels)
    with standin.failing(host.update, status=control.INVALID_VALUE):
        graph.replay(step=2)
    assert (graph.stats.mode, graph.stats.instantiations, counter.numpy()[0]) == ("native", 2, 10)


@pytest.mark.parametrize("call", ["cuGraphAddNode", "cuGraphUpload"])
def test_a_failed_build_and_a_closed_graph_leak_nothing(native, kernels, standin, call):
    def handles():
        native._core.queue.give_back()
        kinds = "graph", "node", "condition", "exec", "allocation"
        return {kind: standin.handles()[kind] for kind in kinds}

    before = handles()
    with standin.failing(call, times=0), pytest.raises(dg.OutOfMemoryError):
        countdown(native, kernels)
    assert handles() == before
    countdown(native, kernels)[0].replay()
    assert handles() == before


def test_a_cooperative_launch_under_mps_leaves_its_loop_to_the_engine(native, kernels, standin):
    counter, b = native.zeros(1, np.int32), dg.GraphBuilder(native)
    b.add_repeat(3, bump(kernels, counter, attributes={"cooperative": 1}))
    with standin.setting(mps=1):
        graph = b.build()
    graph.replay()
    assert "MPS" in graph.stats.reason or "12.6" in graph.stats.reason
    assert counter.numpy()[0] == 3


OWN_CLUSTER = "__global__ void __cluster_dims__(2, 1, 1) mark(int *out) { out[blockIdx.x] += 1; }"


@pytest.mark.parametrize("how", ["cluster", "own cluster", "cooperative", "priority"])
def test_a_kernel_in_a_body_keeps_its_options_through_size_zero(native, kernels, how):
    if "cluster" in how and int(target_of(native)[3:]) < 90:
        pytest.skip("clusters need sm_90")
    mark, options = kernels["mark"], {"cluster": 2} if how == "cluster" else {}
    if how == "own cluster":
        mark = native.compile(OWN_CLUSTER, language="cuda")["mark"]
    elif how != "cluster":
        options = {"attributes": {how: 1 if how == "cooperative" else -1}}
    marks, b = native.zeros(6, np.int32), dg.GraphBuilder(native)
    groups = b.param("groups", 0)
    b.add_repeat(2, lambda b: b.add_kernel(mark, marks, grid=groups, block=1, **options))
    graph = b.build()
    for count in (0, 4, 0, 6):
        graph.replay(groups=count)
    assert marks.numpy().tolist() == [4, 4, 4, 4, 2, 2]
    assert graph.stats.instantiations == 1
    assert graph.stats.mode == "native" or "a cooperative launch" in graph.stats.reason


def test_a_copy_in_a_body_takes_any_alignment_size_and_memory_in_place(native):
    source = np.random.default_rng(0).integers(1, 256, 9000, np.uint8)
    on_device, pinned = native.asarray(source), native.pinned(len(source), np.uint8)
    np.asarray(pinned)[:] = source
    outs = native.empty(len(source), np.uint8), native.pinned(len(source), np.uint8)
    b = dg.GraphBuilder(native)
    dest, src = b.param("dest", outs[0]), b.param("src", on_device)
    to, at, n = b.param("to", 0), b.param("at", 0), b.param("n", 0)
    b.add_repeat(1, lambda b: b.add_copy(dest[to : to + n], src[at : at + n]))
    graph = b.build()
    cases = [
        (0, 0, 8200),
        (3, 19, 100),
        (3, 3, 5),
        (1, 5, 4099),
        (2, 7, 33),
        (9, 9, 0),
        (16, 0, 16),
    ]
    for turn, (to, at, n) in enumerate(cases):
        out = outs[turn % 2]
        out.write(np.zeros_like(source))
        graph.replay(dest=out, src=pinned if turn % 3 else on_device, to=to, at=at, n=n)
        expected = np.zeros_like(source)
        expected[to : to + n] = source[at : at + n]
        np.testing.assert_array_equal(out.numpy(), expected)
    assert (graph.stats.mode, graph.stats.instantiations) == ("native", 1)


VARIABLES = """
__constant__ int factor;
__device__ int total, calls;
template <class T> __global__ void gather(T *out, T step) {
    *out = total += factor * step;
    calls++;
}
__global__ void report(int *out) { *out = calls; }
"""


@pytest.fixture(scope="module")
def variables(gpu):
    return gpu.compile(VARIABLES, language="cuda")


def test_constants_and_a_templates_variables_are_fresh_in_each_pass(native, variables):
    out, b = native.zeros(2, np.int32), dg.GraphBuilder(native)
    step, one = b.param("step", 1), {"grid": 1, "block": 1}

    def body(b):
        for factor in (1, 100):
            constants = {"factor": np.int32([factor])}
            b.add_kernel(variables["gather<int>"], out, step, constants=constants, **one)

    b.add_repeat(3, body)
    b.add_kernel(variables["report"], out[1:], **one)
    graph = b.build()
    graph.replay(step=2)
    assert out.numpy().tolist() == [606, 6]
    assert (graph.stats.mode, graph.stats.instantiations) == ("native", 1)


def test_no_kernel_writes_to_constant_memory(native, variables, standin):
    out, b = native.zeros(1, np.int32), dg.GraphBuilder(native)
    options = {"grid": 1, "block": 1, "constants": {"factor": np.int32([1])}}
    b.add_repeat(2, lambda b: b.add_kernel(variables["report"], out, **options))
    with standin.counting() as calls:
        b.build()
    assert calls["cuGraphAddMemcpyNode"] == 1


def test_a_loop_on_a_foreign_stream_is_ordered_with_one_on_our_own(gpu, kernels, host):
    graph, counter = countdown(gpu, kernels)
    with host.stream() as stream:
        for step in (1, 10, 100):
            graph.replay(step=step, limit=2)
            with gpu.on_stream(stream):
                graph.replay(limit=4)
        assert counter.numpy()[0] == 666


def test_a_host_step_runs_on_the_calling_thread_and_is_no_host_node(native, kernels, standin):
    counter, seen, b = native.zeros(1, np.int32), [], dg.GraphBuilder(native)

    def body(b):
        b.add_repeat(4, bump(kernels, counter))
        b.add_host(lambda now: seen.append((now[0], threading.get_ident())), dg.read_only(counter))

    b.add_repeat(2, body)
    with standin.counting() as calls:
        b.build().replay()
    assert seen == [(4, threading.get_ident()), (8, threading.get_ident())]
    assert not [name for name in calls if "HostNode" in name or "HostFunc" in name]
    # The inner loop holds no host step, so it stays native.
    assert (calls["cuGraphAddNode"], calls["cuGraphLaunch"]) == (1, 2)


@pytest.mark.parametrize("way", ["set", "bind"])
def test_both_ways_of_patching_number_nodes_as_all_nodes_does(native, way):
    bench = Bench(native._core.queue.driver)
    x, y, z = bench.x, bench.y, bench.z
    zero, one = x, x + 4
    inner = Branch((), (1,), 0, [[Empty()], [bench.add(y, 1)]])
    nodes = [
        Memset(y, packed(0), 12),
        Loop((zero,), (NO_LIMIT,), 4, [[inner, Copy(z, y, 0, (0,))]], (0,)),
        Branch((zero,), (), 4, [[Memset(z, packed(7), 0)], []], (1,)),
    ]
    graph = bench.driver.graphs.build(nodes)
    patches = {
        Site(1, "buf", 0): one,
        Site(1, "val", 0): 2,
        Site(2, "buf", 0): one,
        Site(3, "val", 0): 0,
        Site(4, "val", 0): 48,
        Site(6, "val", 0): packed(5),
        Site(7, "val", 1): 2,
    }
    for site, value in patches.items():
        if way == "bind":
            graph.bind([site])(value)
        else:
            getattr(graph, f"set_{site.field}")(site.node, site.position, value)
            graph.set_params(site.node)
    graph.commit()
    graph.launch(True)
    assert bench.read(z) == [7, 7, *NUMBERS[2:] + 5]
    graph.close()
    bench.close()
