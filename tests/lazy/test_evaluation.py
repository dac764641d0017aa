import copy
import itertools

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from devgraph.lazy.transforms.cache import Cache
from tests.lazy.checks import assert_same, sample

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def compiles(monkeypatch):
    sources, original = [], dg.Device.compile

    def counted(self, source):
        sources.append(source)
        return original(self, source)

    monkeypatch.setattr(dg.Device, "compile", counted)
    return sources


def test_5000_floats_and_any_row_compile_one_kernel(dev, compiles):
    host = sample((10, 7))
    rows = list(lazy.asarray(host, device=dev))
    for step, s in enumerate(np.linspace(-2, 2, 5000).tolist()):
        result = rows[step % 10] * s
        lazy.eval(result)
        if step % 99 == 0:
            assert_same(result, host[step % 10] * np.float32(s), tolerance=0)
    assert len(compiles) == 1


def test_a_chain_is_right_whichever_parts_are_asked_for_in_any_order(dev):
    requests = [("f4", True), ("f4", False), ("i4", False)]
    for order in itertools.permutations(requests):
        for dtype, with_middle in order:
            host = X.astype(dtype)
            middle = lazy.asarray(host, device=dev) * 3 + 1
            last = middle * middle - 5
            lazy.eval(*([middle, last] if with_middle else [last]))
            assert (graph.primitive(middle) is None) == with_middle
            assert_same(last, (host * 3 + 1) ** 2 - 5)
            assert_same(middle, host * 3 + 1)


@pytest.mark.slow
def test_a_chain_of_50000_needs_no_recursion(cpu):
    x = lazy.asarray(np.zeros(2, np.int32), device=cpu)
    for _ in range(50_000):
        x = x + 1
    assert x.numpy().tolist() == [50_000, 50_000]


def test_a_long_chain_of_views_needs_no_recursion_and_no_kernel(dev, compiles):
    x = lazy.asarray(np.arange(3000), device=dev)
    for _ in range(1499):
        x = x[1:][::-1]
    assert_same(x, np.arange(750, 2251)[::-1])
    assert not compiles


def test_a_buffer_is_wrapped_and_host_data_is_copied(dev):
    buffer, host, pinned = dev.asarray(X), X.copy(), dev.pinned(4)
    wrapped, on_device, on_host = (
        lazy.asarray(buffer),
        lazy.asarray(host, device=dev),
        lazy.asarray(host),
    )
    copied, staged = lazy.asarray(buffer, copy=True), lazy.asarray(pinned)
    buffer.write(-X)
    host[:] = np.asarray(pinned)[:] = 9
    assert_same(wrapped, -X)
    for array in (on_device, on_host, copied):
        assert_same(array, X)
    assert_same(staged, 0 * X)
    dev.memset(wrapped[2:].buffer, 7.0)
    assert buffer.numpy().tolist() == [0, -1, 7, 7]
    assert wrapped[::-1].buffer.numpy().tolist() == [7, 7, -1, 0]


def test_conversions_to_python(dev):
    x = lazy.asarray(np.array([[0, 2], [3, 4]], ">i4"), device=dev.name)
    assert (x.shape, x.ndim, x.size, len(x), x.dtype, x.device) == ((2, 2), 2, 4, 2, np.int32, dev)
    assert (bool(x[0, 0]), int(x[0, 1]), float(x[1, 0]), "abcde"[x[-1, -1]]) == (False, 2, 3.0, "e")
    assert np.asarray(x.T).tolist() == [[0, 3], [2, 4]]
    assert repr(x) == f"lazy.Array(shape=(2, 2), dtype=int32, device='{dev.name}')"
    assert copy.deepcopy([x])[0] is x
    assert x.__array_namespace__() is lazy


def test_arrays_on_two_devices_meet_only_when_moved():
    first, second, *_ = [*dg.devices(), None, None]
    if second is None:
        pytest.skip("needs two devices")
    a, b, free = lazy.asarray(X, device=first), lazy.asarray(X, device=second), lazy.asarray(X)
    with pytest.raises(dg.ArgumentError, match=f"{first.name} and {second.name}"):
        a + b
    add = lazy.compile(lambda x, y: x + y)
    for result, device in [
        (a + free, first),
        (b + free, second),
        (a.to_device(second) + b, second),
    ]:
        assert result.device is device
        assert_same(result, 2 * X)
    for x in (a, b, a, b):
        assert_same(add(x, free), 2 * X)


def test_failure_is_sticky_and_spares_the_rest(dev):
    buffer = dev.asarray(X)
    bad, good = lazy.asarray(buffer) + 1, lazy.asarray(X, device=dev) + 1
    before = bad[1:] * 2
    buffer.close()
    with pytest.raises(dg.StateError, match="closed") as first:
        lazy.eval(good, bad)
    (recorded,) = graph.from_primitive(graph.Primitive.Unary(graph.UnaryOp.EXP), [bad])
    for read in (bad.numpy, before.numpy, recorded.numpy, lambda: lazy.compile(abs)(bad)):
        with pytest.raises(dg.StateError) as again:
            read()
        assert again.value is first.value
    assert_same(good, X + 1)


def test_a_device_fault_at_the_wait_is_sticky(dev, monkeypatch):
    fault, y = dg.DeviceError("lost"), lazy.asarray(X, device=dev) + 1

    def fail(self):
        raise fault

    with monkeypatch.context() as patch, pytest.raises(dg.DeviceError):
        patch.setattr(dg.Device, "synchronize", fail)
        lazy.eval(y)
    with pytest.raises(dg.DeviceError) as again:
        (y * 2).numpy()
    assert again.value is fault


def test_the_cache_bounds_entries_and_weight():
    cache = Cache(max_entries=2, max_weight=10)
    for key, weight in [("a", 1), ("b", 1), ("heavy", 11)]:
        cache.put(key, key, weight)
    assert (cache.get("a"), cache.get("heavy")) == ("a", None)
    cache.put("c", "c", 1)
    assert (cache.get("b"), cache.get("a")) == (None, "a")
    cache.put("d", "d", 10)
    assert (cache.get("a"), cache.get("c"), cache.get("d")) == (None, None, "d")
