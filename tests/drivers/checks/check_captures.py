"""The graphs that stream capture builds."""

import ctypes

import numpy as np

from tests.drivers.checks.fixtures import on_cuda, on_stand_in, refused


def test_captured_work_runs_only_when_its_graph_does(gpu, stream):
    x = gpu.upload([0])
    gpu.begin_capture(stream)
    gpu.fill(x, 7, 1, stream)
    graph = gpu.StreamEndCapture(stream)
    assert gpu.read(x, 1) == [0]
    gpu.GraphLaunch(gpu.instantiate(graph), stream)
    assert gpu.read(x, 1) == [7]


def test_work_on_a_stream_that_was_drawn_in_must_be_joined(gpu, stream):
    x, other, event = gpu.upload([0]), gpu.stream(), gpu.event()
    gpu.begin_capture(stream)
    gpu.EventRecord(event, stream)
    gpu.StreamWaitEvent(other, event, 0)
    gpu.fill(x, 7, 1, other)
    with refused("unjoined", 904):
        gpu.StreamEndCapture(stream)


def test_forks_and_joins_keep_their_edges(gpu, stream):
    x, other, event = gpu.allocate(16), gpu.stream(), gpu.event()

    def fill(index, where):
        gpu.fill(x + np.uint64(4 * index), index, 1, where)
        (node,) = gpu.capture_info(where)[3]
        return node

    gpu.begin_capture(stream)
    top = fill(0, stream)
    gpu.EventRecord(event, stream)
    gpu.StreamWaitEvent(other, event, 0)
    left, right = fill(1, stream), fill(2, other)
    assert gpu.capture_info(other)[:3] == gpu.capture_info(stream)[:3]
    gpu.EventRecord(event, other)
    gpu.StreamWaitEvent(stream, event, 0)
    bottom = fill(3, stream)
    edges = gpu.edges(gpu.StreamEndCapture(stream))
    assert edges == {(top, left), (top, right), (left, bottom), (right, bottom)}
    assert gpu.capture_info(other)[0] == 0


def test_nodes_can_be_added_straight_to_the_graph_of_a_capture(gpu, kernel, stream):
    log, child, append = gpu.upload([0] * 5), gpu.GraphCreate(0), kernel("append")
    gpu.add_kernel(child, append, log, 3)
    gpu.begin_capture(stream)
    gpu.launch(append, log, 1, stream=stream)
    status, _, graph, deps = gpu.capture_info(stream)
    second = gpu.add_kernel(graph, append, log, 2, deps=deps)
    gpu.set_dependencies(stream, [second], add=True)
    assert set(gpu.capture_info(stream)[3]) == {*deps, int(second)}
    gpu.set_dependencies(stream, [gpu.add_child(graph, child, [second])])
    gpu.add_kernel(child, append, log, 9)
    gpu.launch(append, log, 4, stream=stream)
    assert (status, graph) == (1, int(gpu.StreamEndCapture(stream)))
    assert sorted(gpu.node_types(gpu.GraphClone(graph))) == [0, 0, 0, 4]
    gpu.GraphLaunch(gpu.instantiate(graph), stream)
    assert gpu.read(log, 5) == [4, 1, 2, 3, 4]


@on_stand_in
def test_a_graph_is_not_destroyed_or_instantiated_during_its_capture(gpu, stream):
    gpu.begin_capture(stream)
    for call in gpu.GraphDestroy, gpu.instantiate:
        with refused("being captured"):
            call(gpu.capture_info(stream)[2])
    gpu.GraphDestroy(gpu.StreamEndCapture(stream))
    with refused("not capturing", 401):
        gpu.set_dependencies(stream, [])


@on_cuda
def test_a_capture_can_fill_the_body_of_a_node_in_another(gpu, kernel, stream):
    log, inner = gpu.upload([0] * 3), gpu.stream()
    gpu.begin_capture(stream)
    _, first_id, graph, _ = gpu.capture_info(stream)
    node, body = gpu.add_conditional(graph, gpu.condition(graph, 1), "IF")
    gpu.set_dependencies(stream, [node])
    gpu.raw("StreamBeginCaptureToGraph", inner, body, 0, 0, 0, 0)
    assert int(gpu.StreamGetCaptureInfo(inner)[1]) != first_id
    gpu.launch(kernel("append"), log, 1, stream=inner)
    gpu.StreamEndCapture(inner)
    gpu.launch(kernel("append"), log, 2, stream=stream)
    gpu.GraphLaunch(gpu.instantiate(gpu.StreamEndCapture(stream)), stream)
    assert gpu.read(log, 3) == [2, 1, 2]


def test_host_functions_and_external_records_become_nodes(gpu, stream):
    calls, event = [], gpu.event(2)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
    gpu.begin_capture(stream)
    gpu.raw("LaunchHostFunc", stream, ctypes.cast(function, ctypes.c_void_p).value, 7)
    gpu.raw("EventRecordWithFlags", event, stream, 1)
    graph = gpu.StreamEndCapture(stream)
    assert (sorted(gpu.node_types(graph)), calls) == ([3, 7], [])
    gpu.GraphLaunch(gpu.instantiate(graph), stream)
    gpu.EventSynchronize(event)
    assert calls == [7]


@on_cuda
def test_a_body_holds_no_event_node_even_in_a_child(gpu, stream):
    gpu.begin_capture(stream)
    gpu.EventRecordWithFlags(gpu.event(), stream, 1)
    child, graph = gpu.StreamEndCapture(stream), gpu.GraphCreate(0)
    _, body = gpu.add_conditional(graph, gpu.condition(graph, 1), "IF")
    with refused("event node"):
        gpu.add_child(body, child)
        gpu.instantiate(graph)
