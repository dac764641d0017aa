import gc
import pickle
import weakref

import numpy as np
import pytest

import devgraph as dg
from devgraph.runtime import transfer


@pytest.mark.parametrize("key", [2, -1, np.s_[1:3], np.s_[3:1], np.s_[-9:9], (1, 2), np.s_[1, 1:]])
def test_a_view_is_numpys(dev, key):
    host = np.arange(24, dtype=np.int16).reshape(4, 3, 2)
    np.testing.assert_array_equal(dev.asarray(host)[key].numpy(), host[key], strict=True)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda x: x[::2], "contiguous"),
        (lambda x: x[:, 0], "contiguous"),
        (lambda x: x[2], "outside"),
        (lambda x: x[0, 0, 0], "3 indices"),
        (lambda x: x[[0]], "must be an int"),
        (lambda x: x.reshape(4, -1), "cannot reshape"),
        (lambda x: x.view(np.float64), "multiple of 8"),
        (lambda x: x.write(np.zeros((2, 3))), "float64"),
        (lambda x: x.write(np.zeros((3, 2), np.int32)), r"\(3, 2\)"),
        (lambda x: x.write([0.5] * 6), "float64"),
        (lambda x: x.device.empty(-1), "negative"),
        (lambda x: x.device.empty(1, object), "numbers"),
        (lambda x: x.device.asarray([[1], [1, 2]]), "cannot make an array"),
        (lambda x: x.device.memset(x, 2**31), "2147483647"),
        (np.asarray, r"numpy\(\)"),
        (pickle.dumps, r"numpy\(\)"),
    ],
)
def test_misuse_names_its_cause(dev, misuse, cause):
    with pytest.raises(dg.ArgumentError, match=cause):
        misuse(dev.zeros((2, 3), np.int32))


def test_closing_a_buffer_closes_its_views_but_not_the_other_way(floats):
    x = floats(1)
    first, second = x[:2], x[2:]
    first.close()
    assert (first.closed, x.numpy()[0], second.numpy()[0]) == (True, 1, 1)
    x.close()
    with pytest.raises(dg.StateError, match="closed"):
        second.numpy()


def test_a_numpy_view_outlives_its_pinned_buffer(dev, driver):
    with dev.pinned(4, np.int32) as pinned:
        view = np.asarray(pinned)
    dev.synchronize()
    assert (driver.calls["free"], view.tolist()) == (0, [0] * 4)
    del view
    dev.synchronize()
    assert driver.calls["free"] == 1


def test_running_out_of_memory_frees_garbage_and_tries_again(dev, driver, floats):
    cycle = [floats(0)]
    cycle.append(cycle)
    del cycle
    driver.failures["allocate"] = dg.OutOfMemoryError("full")
    assert (floats(2).numpy()[0], driver.calls["free"] >= 1) == (2, True)


def test_a_failed_free_is_a_warning(dev, driver, floats):
    x = floats(0)
    driver.failures["free"] = dg.DeviceError("NO_LUCK")
    with pytest.warns(dg.CleanupWarning, match="NO_LUCK"):
        x.close()
        dev.synchronize()


def test_a_large_copy_between_devices_goes_in_stages(dev, monkeypatch):
    monkeypatch.setattr(transfer, "_STAGE_BYTES", 24)
    host = np.arange(25, dtype=np.float32).reshape(5, 5)
    assert (dg.device("watched:1").asarray(dev.asarray(host)).numpy() == host).all()


def test_dlpack_keeps_its_owner_and_refuses_what_it_cannot_share():
    dev, host = dg.device("cpu"), np.arange(6, dtype=np.int32).reshape(2, 3)
    for tensor, cause in [
        (host.T, "not contiguous"),
        (np.broadcast_to(host, (2, 3)), "read.?only"),
    ]:
        with pytest.raises(dg.ArgumentError, match=cause):
            dev.from_dlpack(tensor)
    del tensor
    alive, x = weakref.ref(host.base), dev.from_dlpack(host)
    del host
    gc.collect()
    assert (alive() is not None, x.numpy()[1, 2]) == (True, 5)
    x.close()
    gc.collect()
    assert alive() is None


def test_a_backend_that_cannot_share_says_so(dev, floats):
    x = floats(0)
    for use in (x.__dlpack__, lambda: dev.from_dlpack(np.ones(1)), lambda: dev.on_stream(0)):
        with pytest.raises(dg.UnsupportedError, match="watched:0"):
            use()
    assert not hasattr(x, "__cuda_array_interface__")


@pytest.mark.parametrize("stream", [-7, 2**70, "x", 1.5])
def test_a_streams_handle_is_checked_before_any_driver_sees_it(dev, stream):
    for use in (dev.on_stream, lambda stream: dev.pinned(1).__dlpack__(stream=stream)):
        with pytest.raises(dg.ArgumentError, match="stream's handle"):
            use(stream)
