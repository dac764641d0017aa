"""Graphs, and what an update may change."""

import numpy as np
import pytest

from tests.drivers.checks.fixtures import driver, on_cuda, on_hip, refused


@pytest.fixture
def graph(gpu):
    return gpu.GraphCreate(0)


def test_nodes_run_in_every_legal_order_and_in_no_other(gpu, kernel, graph):
    log, append = gpu.allocate(20), kernel("append")
    first = gpu.add_kernel(graph, append, log, 0, deps=[gpu.add_fill(graph, log, 0, 1)])
    middle = [gpu.add_kernel(graph, append, log, i, deps=[first]) for i in (1, 2)]
    gpu.add_kernel(graph, append, log, 3, deps=middle)
    exec_ = gpu.instantiate(graph)

    def orders(seed):
        with driver.setting(seed=seed):
            for _ in range(20):
                gpu.GraphLaunch(exec_, 0)
                yield tuple(gpu.read(log, 5)[1:])

    assert set(orders(1)) == {(0, 1, 2, 3), (0, 2, 1, 3)}
    assert list(orders(1)) == list(orders(1)) != list(orders(2))


def test_an_update_reaches_later_launches_of_its_executable_only(gpu, kernel, graph):
    log, append = gpu.upload([0] * 4), kernel("append")
    node = gpu.add_kernel(graph, append, log, 1)
    exec_ = gpu.instantiate(graph)
    with driver.setting(held=1):
        gpu.GraphLaunch(exec_, 0)
        gpu.set_kernel(exec_, node, append, log, 2)
        gpu.GraphLaunch(exec_, 0)
        gpu.GraphExecDestroy(exec_)
        gpu.GraphLaunch(gpu.instantiate(graph), 0)
    assert gpu.read(log, 4) == [3, 1, 2, 1]


def test_an_update_needs_the_source_graph(gpu, kernel, graph):
    x, put = gpu.allocate(4), kernel("put")
    node = gpu.add_kernel(graph, put, x, 0, 1)
    exec_ = gpu.instantiate(graph)
    with refused("another graph"):
        gpu.set_kernel(exec_, gpu.add_kernel(gpu.GraphCreate(0), put, x, 0, 1), put, x, 0, 2)
    gpu.GraphDestroy(graph)
    with refused("not a live graph"):
        gpu.set_kernel(exec_, node, put, x, 0, 2)


def test_bad_nodes_are_refused(gpu, kernel, graph):
    x, y, host = gpu.allocate(16), gpu.allocate(16), np.zeros(4, np.int32)
    node = gpu.add_fill(graph, x, 0, 1)
    for reason, add in [
        ("repeated", lambda: gpu.add_kernel(graph, kernel("put"), x, 0, 0, deps=[node, node])),
        ("zero dimension", lambda: gpu.add_kernel(graph, kernel("put"), x, 0, 0, grid=0)),
        ("zero bytes", lambda: gpu.add_copy(graph, x, y, 0)),
        ("zero bytes", lambda: gpu.add_fill(graph, x, 0, 0)),
        ("1, 2 or 4", lambda: gpu.add_fill(graph, x, 0, 1, 8)),
        ("pageable", lambda: gpu.add_copy(graph, x, host.ctypes.data, 4)),
    ]:
        with refused(reason):
            add()


def test_copy_and_fill_updates_keep_to_their_kind_of_memory(gpu, graph):
    x, y, z, pinned = gpu.upload([1, 2]), gpu.upload([0, 0]), gpu.upload([0, 0]), gpu.pinned(8)
    copy, fill = gpu.add_copy(graph, y, x, 4), gpu.add_fill(graph, z, 1, 1)
    exec_ = gpu.instantiate(graph)
    with refused("another kind of memory"):
        gpu.set_copy(exec_, copy, y, pinned, 4)
    with refused("another kind of memory"):
        gpu.set_fill(exec_, fill, pinned, 1, 1)
    with refused("zero bytes"):
        gpu.set_copy(exec_, copy, y, x, 0)
    with driver.setting(copy_resize=0), refused("new copy length"):
        gpu.set_copy(exec_, copy, y, x, 8)
    with driver.setting(fill_resize=0), refused("new memset width"):
        gpu.set_fill(exec_, fill, z, 1, 2)
    gpu.set_copy(exec_, copy, y, x, 8)
    gpu.set_fill(exec_, fill, z + np.uint64(4), 9, 1)
    gpu.GraphLaunch(exec_, 0)
    assert (gpu.read(y, 2), gpu.read(z, 2)) == ([1, 2], [0, 9])


def test_a_node_that_is_updated_while_disabled_comes_back_only_on_cuda(gpu, kernel, graph):
    x, put = gpu.upload([0]), kernel("put")
    node = gpu.add_kernel(graph, put, x, 0, 1)
    exec_ = gpu.instantiate(graph)
    gpu.GraphNodeSetEnabled(exec_, node, 0)
    gpu.GraphLaunch(exec_, 0)
    assert gpu.read(x, 1) == [0]
    gpu.set_kernel(exec_, node, put, x, 0, 2)
    gpu.GraphNodeSetEnabled(exec_, node, 1)
    gpu.GraphLaunch(exec_, 0)
    assert gpu.read(x, 1) == [2 if driver.vendor == "cuda" else 0]


def test_only_cuda_orders_one_executable_across_streams(gpu, kernel, graph):
    log = gpu.upload([0] * 3)
    gpu.add_kernel(graph, kernel("append"), log, 1)
    exec_, first, second, seen = gpu.instantiate(graph), gpu.stream(), gpu.stream(), gpu.allocate(4)
    with driver.setting(held=1):
        gpu.GraphLaunch(exec_, first)
        gpu.GraphLaunch(exec_, second)
        gpu.copy(seen, log, 4, second)
        gpu.StreamSynchronize(second)
    assert gpu.read(seen, 1) == [2 if driver.vendor == "cuda" else 1]


def test_a_kernel_of_an_unloaded_module_faults(gpu, program, graph):
    module = gpu.ModuleLoadData(program.image)
    gpu.add_kernel(graph, gpu.function(module, "put"), gpu.allocate(4), 0, 1)
    exec_ = gpu.instantiate(graph)
    gpu.ModuleUnload(module)
    gpu.GraphLaunch(exec_, 0)
    with refused("earlier fault"):
        gpu.synchronize()
    assert driver.violations() == ["a kernel ran after its module was unloaded"]


@on_cuda
def test_a_cluster_must_divide_each_new_grid(gpu, kernel, graph):
    x, put = gpu.allocate(4), kernel("put")
    node = gpu.add_kernel(graph, put, x, 0, 1, grid=32)
    name = gpu.api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    value = gpu.api.CUkernelNodeAttrValue()
    value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = 16, 1, 1
    with refused("too large"):
        gpu.GraphKernelNodeSetAttribute(node, name, value)
    value.clusterDim.x = 2
    gpu.GraphKernelNodeSetAttribute(node, name, value)
    with refused("does not divide"):
        gpu.set_kernel(gpu.instantiate(graph), node, put, x, 0, 1, grid=3)


@on_hip
def test_updates_leak_until_the_executable_goes(gpu, kernel, graph):
    x, put = gpu.allocate(4), kernel("put")
    node = gpu.add_kernel(graph, put, x, 0, 1)
    exec_, before = gpu.instantiate(graph), driver.handles()["device_bytes"]
    with driver.setting(memory=before + 100_000), refused("full"):
        for value in range(100):
            gpu.set_kernel(exec_, node, put, x, 0, value)
    gpu.GraphExecDestroy(exec_)
    assert driver.handles()["device_bytes"] == before


@on_hip
def test_hips_own_update_rules(gpu, kernel, graph):
    x, y, put = gpu.allocate(4), gpu.allocate(4), kernel("put")
    node, copy = gpu.add_kernel(graph, put, x, 0, 1), gpu.add_copy(graph, x, y, 4)
    exec_ = gpu.instantiate(graph)
    with refused("equal source"):
        gpu.set_copy(exec_, copy, x, x, 4)
    gpu.set_kernel(exec_, node, put, x, 0, 1, grid=2**30, block=4)
    assert "truncated" in driver.violations()[0]
    gpu.select(1)
    with refused("current device"):
        gpu.set_kernel(exec_, node, put, x, 0, 1)
