"""Bytes that a recording context has yet to write are never read as if it had written them."""

import copy
import gc
import random
import warnings

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.runtime.claims import Ranges

double = lazy.compile(lambda x: 2 * x)


def halved(array):
    return array.numpy() // 2


def after_a_warm_call(x):
    double(lazy.asarray(x.device.zeros(4, "i4")))
    return halved(double(lazy.asarray(x)))


def captured(x):
    wrapped = lazy.asarray(x)
    return lazy.compile(lambda: wrapped + 0)().numpy()


def inside_a_custom_call(x):
    @lazy.custom(outputs=lambda like: (like.shape, like.dtype))
    def fetch(b, like, out):
        b.add_copy(out.buffer, x)

    return fetch(lazy.asarray(x.device.zeros(4, "i4"))).numpy()


def written_elsewhere(x):
    other = x.device.zeros(4, "i4")
    other.write(x)
    return other.numpy()


def is_cpu(device):
    return device.name == "cpu:0"


def shares(device):
    return device._core.info.dlpack is not None


def only(where, read):
    return pytest.param(read, marks=pytest.mark.devgraph_only(where=where))


def elsewhere(x):
    return next(each for each in dg.devices() if each is not x.device)


def has_a_neighbour(device):
    return len(dg.devices()) > 1


DEVICE_READS = {
    "numpy": lambda x: x.numpy(),
    "numpy of a view": lambda x: x.view("u4").reshape(2, 2)[1].numpy(),
    "a DLPack copy on the host": only(shares, lambda x: np.from_dlpack(x, device="cpu", copy=True)),
    "a DLPack export": only(is_cpu, np.from_dlpack),
    "from_dlpack": only(shares, lambda x: x.device.from_dlpack(x).numpy()),
    "the CUDA array interface": only(
        lambda device: device.name.startswith("cuda"),
        lambda x: [len(x.__cuda_array_interface__["shape"])],
    ),
    "a copy to another device": only(has_a_neighbour, lambda x: elsewhere(x).asarray(x).numpy()),
    "lazy numpy": lambda x: lazy.asarray(x).numpy(),
    "lazy item": lambda x: [lazy.max(lazy.asarray(x)).item()],
    "lazy arithmetic": lambda x: halved(lazy.asarray(x)[1:] * 2),
    "lazy eval": lambda x: (lazy.eval(y := lazy.asarray(x) * 2, y + 1), halved(y))[1],
    "lazy buffer": lambda x: halved((lazy.asarray(x) * 2).buffer),
    "lazy copy=True": lambda x: lazy.asarray(x, copy=True).numpy(),
    "lazy deepcopy": lambda x: copy.deepcopy(lazy.asarray(x)).numpy(),
    "lazy export": only(is_cpu, lambda x: np.from_dlpack(lazy.asarray(x))),
    "lazy to_device": only(
        has_a_neighbour, lambda x: lazy.asarray(x).to_device(elsewhere(x)).numpy()
    ),
    "a compiled call": lambda x: halved(double(x)),
    "a compiled call's fast path": after_a_warm_call,
    "a compiled function's closure": captured,
    "a custom call's closure": inside_a_custom_call,
}
PINNED_READS = {
    "numpy": lambda x: x.numpy(),
    "np.array": np.array,
    "np.asarray as another dtype": lambda x: np.asarray(x, float),
    "a DLPack export": np.from_dlpack,
    "write to another buffer": written_elsewhere,
    "lazy asarray": lambda x: lazy.asarray(x).numpy(),
    "a compiled call": lambda x: halved(double(x)),
}


def assert_refused_until_built(b, read, x):
    with pytest.raises(dg.StateError, match="overtake the recorded work that will write it"):
        read(x)
    b.build().replay(wait=True)  # NumPy reads pinned memory as it is, without waiting.
    assert set(np.ravel(read(x))) == {1}


@pytest.mark.parametrize("read", DEVICE_READS.values(), ids=DEVICE_READS)
def test_every_way_to_read_device_memory_raises_until_the_build(devgraph_device, read):
    x, b = devgraph_device.zeros(4, "i4"), dg.GraphBuilder(devgraph_device)
    b.recording_context().memset(x, 1)
    assert_refused_until_built(b, read, x)


@pytest.mark.parametrize("read", PINNED_READS.values(), ids=PINNED_READS)
def test_every_way_to_copy_pinned_memory_raises_until_the_build(devgraph_device, read):
    host, b = devgraph_device.pinned(4, "i4"), dg.GraphBuilder(devgraph_device)
    b.recording_context().copy(host, devgraph_device.asarray(np.ones(4, "i4")))
    assert_refused_until_built(b, read, host)


@pytest.fixture
def cpu():
    return dg.device("cpu")


def test_a_second_buffer_on_the_same_memory_is_guarded_too(cpu):
    array, b = np.zeros(4, "i4"), dg.GraphBuilder(cpu)
    first, second = cpu.from_dlpack(array), cpu.from_dlpack(array[2:])
    b.recording_context().memset(first, 1)
    assert_refused_until_built(b, dg.Buffer.numpy, second)


def test_a_live_view_of_pinned_memory_warns_and_shows_the_replay(cpu):
    host, b = cpu.pinned(4, "i4"), dg.GraphBuilder(cpu)
    b.recording_context().copy(host, cpu.asarray(np.ones(4, "i4")))
    with pytest.warns(RuntimeWarning, match="old bytes") as caught:
        view = np.asarray(host)
    b.build().replay()
    assert (view.tolist(), caught[0].filename) == ([1] * 4, __file__)


def test_an_array_that_was_refused_is_computed_after_the_replay(cpu):
    x, b = cpu.zeros(4, "i4"), dg.GraphBuilder(cpu)
    b.recording_context().memset(x, 1)
    assert_refused_until_built(b, lambda y: y.numpy() - 5, lazy.asarray(x) + 5)


def test_other_bytes_and_work_sent_to_the_real_device_run_at_once(cpu):
    x, y, b = cpu.asarray(np.arange(8, dtype="i4")), cpu.zeros(4, "i4"), dg.GraphBuilder(cpu)
    other = dg.build(cpu, [dg.Copy(y[2:], x[:2])])
    b.recording_context().copy(x[:4], x[4:])
    with warnings.catch_warnings(action="error"):
        cpu.copy(y[:2], x[2:4])
        other.replay()
        assert y.numpy().tolist() == [2, 3, 0, 1]
        assert double(x[4:]).numpy().tolist() == [8, 10, 12, 14]


def test_a_dropped_builder_and_a_closed_buffer_claim_nothing_else(cpu):
    x, gone, b = cpu.zeros(4, "i4"), cpu.zeros(4, "i4"), dg.GraphBuilder(cpu)
    b.recording_context().memset(x, 1)
    b.recording_context().memset(gone, 1)
    gone.close()
    assert [cpu.zeros(4, "i4").numpy().sum() for _ in range(8)] == [0] * 8
    del b
    gc.collect()
    assert x.numpy().tolist() == [0] * 4


def test_ranges_hold_exactly_the_addresses_added_and_merge_neighbours():
    rng = random.Random(0)
    for _ in range(200):
        ranges, model = Ranges(), set()
        for _ in range(12):
            low, probe = rng.randrange(40), rng.randrange(45)
            high, end = low + rng.randrange(6), probe + rng.randrange(5)
            ranges.add(low, high)
            model.update(range(low, high))
            assert ranges.meets(probe, end) == (not model.isdisjoint(range(probe, end)))
        assert len(ranges._ends) == 2 * sum(place - 1 not in model for place in model)


def test_a_part_of_a_parameter_claims_only_that_part(devgraph_device):
    dev = devgraph_device
    x, builder = dev.zeros(8, np.int32), dg.GraphBuilder(dev)
    builder.recording_context().memset(builder.param("p", x)[:4], 1)
    assert (lazy.asarray(x[4:]) + 1).numpy().tolist() == [1] * 4
    with pytest.raises(dg.StateError, match="overtake"):
        x[3:5].numpy()
