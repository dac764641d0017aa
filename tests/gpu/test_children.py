"""`add_foreign`, with graphs that are captured through the vendors' own calls."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import devgraph as dg


class Owner:
    """Stands for the library's object."""


@pytest.fixture
def adding(gpu, host, kernels):
    """Gives a function that captures `y = x + 100`, after some other work on the stream."""
    with host.stream() as stream, contextlib.ExitStack() as graphs:

        def capture(y, x, before=lambda stream: None):
            with host.recording(stream, graphs) as theirs, gpu.on_stream(stream):
                before(stream)
                gpu.launch(kernels["add"], y, x, 100, 1, grid=1, block=1)
            return theirs.handle

        yield capture
        gc.collect()
        gpu.synchronize()


def around(gpu, kernels, handle, x, y, passes=1):
    def body(b):
        b.add_kernel(kernels["bump"], x, step, grid=1, block=1)
        b.add_foreign(handle, reads=[x], writes=[y], owner=Owner(), name="theirs")
        b.add_copy(x, y)

    step = (b := dg.GraphBuilder(gpu)).param("step", 1)
    b.add_repeat(passes, body) if passes > 1 else body(b)
    return b.build()


@pytest.fixture
def pair(gpu):
    return gpu.zeros(1, np.int32), gpu.zeros(1, np.int32)


@pytest.mark.parametrize("passes", [1, 3])
def test_a_child_runs_in_its_place(gpu, kernels, adding, pair, passes):
    x, y = pair
    graph = around(gpu, kernels, int(adding(y, x)), x, y, passes)
    graph.replay()
    graph.replay(step=2)
    graph.profile()
    assert x.numpy()[0] == passes * 305
    loops = gpu._core.queue.driver.graphs.supports_control
    assert (graph.stats.mode == "native") == (passes == 1 or loops)
    assert graph.stats.instantiations == 1


@pytest.mark.parametrize("passes", [1, 3])
def test_a_graph_that_allocates_is_launched_between_ours(gpu, host, kernels, adding, pair, passes):
    x, y = pair
    graph = around(gpu, kernels, adding(y, x, host.use_pool), x, y, passes)
    graph.replay()
    graph.replay(step=2)
    assert (x.numpy()[0], graph.stats.mode) == (passes * 203, "batched")
    assert "memory is launched between ours" in graph.stats.reason


def test_a_graph_that_can_have_one_executable_serves_many_nodes(gpu, host, kernels, adding, pair):
    x, y = pair
    handle = adding(y, x, host.use_pool)
    for _ in range(3):
        with around(gpu, kernels, handle, x, y) as a, around(gpu, kernels, handle, x, y) as b:
            a.replay()
            b.replay()
    assert x.numpy()[0] == 606


def test_a_closed_graphs_handle_may_come_to_name_another(gpu, host, adding, pair, standin):
    x, y = pair
    handle, queue = adding(y, x, host.use_pool), gpu._core.queue
    with standin.setting(held=1):
        graph = dg.build(gpu, [dg.Foreign(handle, [x], [y], owner=Owner())])
        old = weakref.ref(queue.adopted[int(handle), 0])
        graph.replay()
        graph.close()
        assert old() is not None
    (b := dg.GraphBuilder(gpu)).add_foreign(handle, owner=Owner())
    assert old() is None and b.build().stats.mode == "batched"


def test_adding_a_child_again_waits_for_nothing(gpu, adding, pair, standin):
    x, y = pair
    record = dg.Foreign(adding(y, x), [x], [y], owner=Owner())
    with standin.setting(held=1):
        dg.build(gpu, [record]).replay()
        event = gpu.event()
        dg.build(gpu, [record])
        assert not event.done


def test_a_graph_with_a_loop_is_launched_between_ours(native, kernels, adding, pair):
    x, y = pair
    loop = dg.build(native, [dg.Repeat(2, [dg.Kernel(kernels["bump"], 1, 1, (x,), (10,))])])
    graph = around(native, kernels, adding(y, x, lambda _: loop.replay()), x, y)
    graph.replay()
    assert x.numpy()[0] == 121
    assert "has conditional nodes" in graph.stats.reason


def test_a_child_that_no_body_takes_has_the_engine_drive_the_loop(
    native, host, kernels, adding, pair
):
    x, y = pair
    event = host.call("EventCreate", 2)
    handle = adding(y, x, lambda stream: host.call("EventRecordWithFlags", event, stream, 1))
    graph = around(native, kernels, handle, x, y, passes=2)
    graph.replay()
    assert x.numpy()[0] == 202
    assert "refused a foreign graph in a body" in graph.stats.reason


def test_an_executable_is_launched_between_ours(gpu, host, kernels, adding, pair):
    x, y = pair
    graph = around(gpu, kernels, host.call(host.instantiate, adding(y, x), 0), x, y)
    graph.replay()
    assert x.numpy()[0] == 101
    assert "only an executable" in graph.stats.reason


def test_a_child_is_listed_inlined_and_captured(gpu, host, kernels, adding, pair):
    x, y = pair
    inner, b = around(gpu, kernels, adding(y, x), x, y), dg.GraphBuilder(gpu)
    record = inner.nodes[1]
    assert (type(record), record.reads, record.writes) == (dg.Foreign, (x,), (y,))
    assert "theirs" in inner.to_dot()
    b.add_graph(inner, step=2)
    outer = b.build()
    dg.build(gpu, inner.nodes).replay()
    gpu.synchronize()
    with host.stream() as stream, host.capture(stream), gpu.on_stream(stream):
        outer.replay()
    assert x.numpy()[0] == 203


def test_foreign_graphs_keep_their_order_whatever_they_name(gpu, adding, pair):
    x, y = pair
    handles = adding(y, x), adding(x, y)
    graph = dg.build(gpu, [dg.Foreign(each, owner=Owner(), deps=[]) for each in handles * 3])
    graph.replay()
    assert x.numpy()[0] == 600


def test_the_owner_lives_until_the_work_has_finished(gpu, adding, pair):
    x, y = pair
    graph = dg.build(gpu, [dg.Foreign(adding(y, x), [x], [y], owner=(owner := Owner()))])
    alive, finished = weakref.ref(owner), []
    graph.replay()
    event = gpu.event()
    weakref.finalize(owner, lambda: finished.append(event.done))
    del owner
    gc.collect()
    assert alive() is not None
    graph.close()
    for _ in range(2):
        gpu.synchronize()
    assert finished == [True]


def test_bad_input_names_the_cure(gpu, adding, pair):
    x, y = pair
    handle, b, owned = adding(y, x), dg.GraphBuilder(gpu), {"owner": Owner()}
    for options, words in [
        ({}, "owner="),
        ({"reads": [b.param("x", x)], **owned}, r"reads\[0\].*add_external"),
        ({"writes": [y, b.scratch(1)], **owned}, r"writes\[1\].*add_external"),
        ({"writes": y, **owned}, "must be a list"),
        ({"writes": [np.zeros(1)], **owned}, "asarray"),
    ]:
        with pytest.raises(dg.ArgumentError, match=words):
            b.add_foreign(handle, **options)
    for wrong, words in [(0, "null"), (-1, "address"), ("graph", "expected a graph")]:
        with pytest.raises(dg.ArgumentError, match=words):
            b.add_foreign(wrong, **owned)
    b.add_foreign(handle, [x], [y], **owned)
    graph = b.build()
    with pytest.raises(dg.ArgumentError, match="fixed"):
        graph.set_buf(0, 0, y)
    x.close()
    with pytest.raises(dg.StateError, match=r"reads\[0\].*closed"):
        graph.replay()
