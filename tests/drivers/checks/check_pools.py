"""Stream-ordered memory, in streams and in graphs."""

import pytest

from tests.drivers.checks.fixtures import driver, on_stand_in, refused


def test_memory_serves_from_its_allocation_to_its_free(gpu, stream):
    result = gpu.upload([0])
    x = gpu.allocate_async(4, stream)
    gpu.fill(x, 7, 1, stream)
    gpu.copy(result, x, 4, stream)
    gpu.free_async(x, stream)
    assert gpu.read(result, 1) == [7]


@on_stand_in
def test_memory_is_freed_once_and_given_back(gpu, stream):
    before = driver.handles()["device_bytes"]
    with driver.setting(held=1):
        first, second, plain = (*(gpu.allocate_async(4, stream) for _ in "ab"), gpu.allocate(4))
        gpu.free_async(first, stream)
        gpu.free_async(plain, stream)
        with refused("not allocated", 1):
            gpu.free_async(first, stream)
    gpu.synchronize()
    gpu.free(second)
    assert driver.handles()["device_bytes"] == before


@on_stand_in
@pytest.mark.parametrize("when", ["early", "late"])
def test_an_access_out_of_order_faults(gpu, stream, when):
    other = gpu.stream() if when == "early" else stream
    with driver.setting(held=1):
        x = gpu.allocate_async(4, stream)
        if when == "late":
            gpu.free_async(x, stream)
        gpu.fill(x, 7, 1, other)
        with refused("earlier fault", 700):
            gpu.StreamSynchronize(other)


def test_a_graph_that_allocates_cannot_exist_twice(gpu, stream):
    result = gpu.upload([0])
    gpu.begin_capture(stream)
    x = gpu.allocate_async(4, stream)
    gpu.fill(x, 7, 1, stream)
    gpu.copy(result, x, 4, stream)
    gpu.free_async(x, stream)
    graph = gpu.StreamEndCapture(stream)
    assert sorted(gpu.node_types(graph)) == [1, 2, 10, 11]
    exec_ = gpu.instantiate(graph)
    with refused("one executable"):
        gpu.instantiate(graph)
    with refused("cloned"):
        gpu.GraphClone(graph)
    with refused("be a child"):
        gpu.add_child(gpu.GraphCreate(0), graph)
    gpu.GraphDestroy(graph)
    for _ in range(2):
        gpu.GraphLaunch(exec_, stream)
    assert gpu.read(result, 1) == [7]


def test_a_launch_needs_the_memory_of_the_last_one_freed(gpu, stream):
    gpu.begin_capture(stream)
    x = gpu.allocate_async(4, stream)
    exec_ = gpu.instantiate(gpu.StreamEndCapture(stream))
    gpu.GraphLaunch(exec_, stream)
    with refused("was not freed"):
        gpu.GraphLaunch(exec_, stream)
    gpu.free_async(x, stream)
    gpu.GraphLaunch(exec_, stream)


@on_stand_in
def test_a_capture_frees_only_the_memory_of_a_graph(gpu, stream):
    x = gpu.allocate_async(4, stream)
    gpu.begin_capture(stream)
    with refused("only a graph's", 1):
        gpu.free_async(x, stream)
    gpu.StreamEndCapture(stream)
