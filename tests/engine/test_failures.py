import gc

import pytest

import devgraph as dg


@pytest.fixture
def pair(dev, add, floats):
    """A builder of two nodes that use the parameter `a`, and the buffer that gets 2 * a."""
    x, b = floats(0), dg.GraphBuilder(dev)
    a, middle = b.param("a", 1), b.scratch(8)
    b.add_kernel(add, middle, floats(0), a, grid=1, block=8)
    b.add_kernel(add, x, middle, a, grid=1, block=8)
    return b, x


@pytest.mark.parametrize("call", ["build", "allocate"])
def test_a_failed_build_leaks_nothing_and_can_be_tried_again(dev, driver, pair, call):
    b, x = pair
    live = len(driver.memory)
    driver.failures[call] = dg.DeviceError("NO_LUCK")
    with pytest.raises(dg.DeviceError, match="NO_LUCK"):
        b.build()
    gc.collect()
    dev.synchronize()
    assert len(driver.memory) == live
    b.build().replay()
    assert x.numpy()[0] == 2


@pytest.mark.parametrize("error", [dg.DeviceError("NO_LUCK"), KeyboardInterrupt()])
def test_a_patch_that_fails_halfway_changes_nothing(driver, pair, monkeypatch, error):
    b, x = pair
    graph, note = b.build(), driver.note

    def fail_the_second(name):
        note(name)
        if name == "set_params" and driver.calls[name] == 1:
            driver.failures[name] = error

    monkeypatch.setattr(driver, "note", fail_the_second)
    with pytest.raises(type(error)):
        graph.replay(a=10)
    graph.replay()
    assert x.numpy()[0] == 2
    graph.replay(a=10)
    assert x.numpy()[0] == 20


def test_a_failed_commit_keeps_the_old_node(dev, driver, floats):
    x = floats(0)
    graph = dg.build(dev, [dg.Memset(x, 1)])
    graph.set_val(0, 0, 2)
    driver.failures["set_params"] = dg.DeviceError("NO_LUCK")
    with pytest.raises(dg.DeviceError, match=r"node 0.*NO_LUCK"):
        graph.set_params(0)
    graph.launch()
    assert x.numpy()[0] == 1


def test_patching_to_the_same_value_calls_no_driver(driver, pair):
    graph = pair[0].build()
    graph.replay(a=1.0)
    assert (driver.calls["set_params"], graph.stats.node_updates) == (0, 0)
    graph.replay(a=2)
    assert (driver.calls["set_params"], graph.stats.node_updates) == (2, 2)


def test_a_dropped_graph_is_released_after_its_launch_without_the_collector(dev, driver, pair):
    graph = pair[0].build()
    graph.replay()
    gc.disable()
    try:
        del graph
        assert driver.calls["close"] == 0
        dev.synchronize()
        assert (driver.calls["close"], len(driver.memory)) == (1, 1)
    finally:
        gc.enable()


@pytest.mark.parametrize("switch", ["attribute", "variable"])
def test_debugging_names_the_node_that_faults(dev, program, floats, monkeypatch, switch):
    monkeypatch.setenv("DEVGRAPH_DEBUG", str(int(switch == "variable")))
    nodes = [dg.Memset(floats(0), 1), dg.Kernel(program["broken"], 1, 1, (), (0,), name="culprit")]
    graph = dg.build(dev, nodes)
    if switch == "attribute":
        graph.debug = True
    with pytest.raises(dg.DeviceError, match=r"node 1 'culprit' \(kernel broken.*ILLEGAL_ADDRESS"):
        graph.replay()


def test_a_replaced_buffer_is_freed_and_only_after_its_launch(dev, driver, floats):
    out, b = floats(0), dg.GraphBuilder(dev)
    other = floats(1)
    b.add_copy(out, b.param("src", other))
    graph = b.build()
    graph.replay(src=floats(2))
    graph.replay(src=other)
    assert driver.calls["free"] == 0
    dev.synchronize()
    assert driver.calls["free"] == 1
