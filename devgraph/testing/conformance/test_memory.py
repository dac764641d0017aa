"""Buffers, views, copies, fills and pinned memory."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import (
    SLOW,
    assert_holds,
    floats,
    fold,
    raises_naming,
    words,
)

FILLS = {
    "bool": True,
    "int8": -3,
    "uint8": 200,
    "int16": -12345,
    "uint16": 54321,
    "int32": -123456789,
    "uint32": 0xFEDCBA98,
    "int64": -0x123456789ABCDEF,
    "uint64": 0xFEDCBA9876543210,
    "float16": -1.7,
    "float32": -0.0,
    "float64": 0.1,
    "complex64": 0.1 - 2j,
    "complex128": 0.1 - 0.3j,
    "i4,i4,f4": (1, -2, 0.1),
    "u1,u1,u1": (1, 2, 3),
}


@pytest.mark.quick
def test_a_buffer_keeps_its_shape_dtype_and_values(dev):
    array = floats(24).reshape(2, 3, 4)
    x = dev.asarray(array)
    assert (x.shape, x.dtype, x.size, x.nbytes, x.device) == ((2, 3, 4), np.float32, 24, 96, dev)
    assert_holds(x, array)


def test_zeros_are_zero_in_memory_that_was_used_before(dev):
    for _ in range(4):
        with dev.zeros(1001, np.uint8) as x:
            assert_holds(x, np.zeros(1001))
            dev.memset(x, 0xFF)
            dev.synchronize()


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(np.asfortranarray, id="fortran"),
        pytest.param(lambda array: np.repeat(array, 2, axis=1)[:, ::2], id="strided"),
        pytest.param(lambda array: array[::-1].copy()[::-1], id="reversed"),
        pytest.param(lambda array: np.broadcast_to(array, array.shape), id="read-only"),
        pytest.param(lambda array: array.astype(">f4"), id="big-endian"),
    ],
)
def test_any_numpy_layout_arrives_with_the_same_values(dev, calls, layout):
    plain = floats(12).reshape(3, 4)
    x, y = dev.asarray(layout(plain)), dev.zeros((3, 4), np.float32)
    y.write(layout(plain))
    for buffer in (x, y):
        calls.affine(dev.launch, buffer, buffer, 1, 1)
        assert_holds(buffer, plain + 1)


def test_write_has_read_its_array_when_it_returns(dev, calls):
    x, busy, array = dev.zeros(64, np.uint32), dev.zeros(1, np.uint32), words(64)
    calls.fold(dev.launch, busy, x, rounds=SLOW)
    x.write(array)
    array[:] = 0
    assert_holds(x, words(64))
    assert_holds(busy, fold(np.zeros(1, np.uint32), array, rounds=SLOW))


@pytest.mark.quick
def test_views_share_their_buffer_at_any_offset(dev):
    expected = np.arange(40, dtype=np.uint8)
    x = dev.asarray(expected)
    for view in (
        lambda a: a[1:4],
        lambda a: a[8:].view(np.int32)[1:3],
        lambda a: a.reshape(8, 5)[7],
    ):
        assert_holds(view(x), view(expected))
        view(expected)[:] += 100
        view(x).write(view(expected))
        assert_holds(x, expected)


@pytest.mark.quick
@pytest.mark.parametrize("dtype", FILLS)
def test_fills_write_their_view_and_nothing_else(dev, b, dtype):
    value = np.array(FILLS[dtype], dtype)[()]
    expected = np.frombuffer(bytearray(b"\x01" * 16 * value.nbytes), dtype)
    x = dev.asarray(expected)
    dev.memset(x[1:6], value)
    b.add_memset(x[7:14], value)
    b.build().replay()
    expected[1:6] = expected[7:14] = value
    assert x.numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_a_fill_is_patched_between_plain_and_mixed_bytes(dev, b, dtype):
    expected = np.ones(12, dtype)
    x = dev.asarray(expected)
    b.add_memset(x[b.param("start", 0) : b.param("stop", 4)], b.param("value", 0))
    graph = b.build()
    mixed = 0x0102030405060708 >> 64 - 8 * expected.itemsize
    for start, stop, value in [(0, 4, 0), (1, 10, mixed), (3, 4, 0), (5, 12, mixed + 1)]:
        graph.replay(start=start, stop=stop, value=value)
        expected[start:stop] = value
        assert_holds(x, expected)


@pytest.mark.quick
@pytest.mark.parametrize("recorded", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("src_kind", ["empty", "pinned"])
@pytest.mark.parametrize("dest_kind", ["empty", "pinned"])
def test_copies_go_between_all_kinds_of_memory(dev, b, dest_kind, src_kind, recorded):
    dest, src = getattr(dev, dest_kind)(32, np.uint8), getattr(dev, src_kind)(32, np.uint8)
    expected, data = np.zeros(32, np.uint8), np.arange(1, 33, dtype=np.uint8)
    dest.write(expected)
    src.write(data)
    if recorded:
        b.add_copy(dest[3:16], src[5:18])
        b.build().replay()
    else:
        dev.copy(dest[3:16], src[5:18])
    expected[3:16] = data[5:18]
    assert_holds(dest, expected)


def test_a_copy_is_patched_between_device_and_pinned_memory(dev, b):
    x, y = dev.asarray(words(8)), dev.zeros(8, np.uint32)
    host, other = dev.pinned(8, np.uint32), dev.pinned(8, np.uint32)
    b.add_copy(b.param("dest", y), b.param("src", x))
    graph = b.build()
    for turn, (dest, src) in enumerate([(y, x), (host, y), (other, host), (x, other), (y, x)]):
        src.write(words(8, turn * 10))
        graph.replay(dest=dest, src=src)
        assert_holds(dest, words(8, turn * 10))


@pytest.mark.quick
def test_a_copy_within_one_buffer_must_not_overlap_in_part(dev):
    x = dev.asarray(words(8))
    dev.copy(x, x)
    dev.copy(x[:4], x[4:])
    with pytest.raises(dg.ArgumentError, match="overlap"):
        dev.copy(x[:4], x[2:6])
    assert_holds(x, [5, 6, 7, 8, 5, 6, 7, 8])


@pytest.mark.quick
def test_empty_buffers_take_every_operation(dev, calls):
    empty, x = dev.empty(0, np.float32), dev.asarray(floats(4))
    for nothing in (empty, x[2:2], x[4:]):
        nothing.write(floats(0))
        dev.memset(nothing, 9)
        dev.copy(nothing, empty)
        calls.affine(dev.launch, nothing, empty, 9, 9)
        assert nothing.numpy().shape == (0,)
    assert_holds(x, floats(4))


@pytest.mark.quick
def test_pinned_memory_is_read_at_each_replay(dev, b, calls):
    source, result = dev.pinned(8, np.float32), dev.pinned(8, np.float32)
    x = dev.empty(8, np.float32)
    b.add_copy(x, source)
    calls.affine(b.add_kernel, x, x, 2, 1)
    b.add_copy(result, x)
    graph = b.build()
    live_source, live_result = np.asarray(source), np.asarray(result)
    for start in range(3):
        live_source[:] = floats(8, start)
        graph.replay(wait=True)
        np.testing.assert_array_equal(live_result, 2 * floats(8, start) + 1)


def test_a_copy_from_pinned_memory_sees_the_queued_copy_into_it(dev, calls):
    x, y, host = dev.asarray(words(8)), dev.zeros(8, np.uint32), dev.pinned(8, np.uint32)
    np.asarray(host)[:] = 0
    calls.fold(dev.launch, x, y, rounds=SLOW)
    dev.copy(host, x)
    dev.copy(y, host)
    assert_holds(y, fold(words(8), np.zeros(8, np.uint32), rounds=SLOW))


def test_megabytes_survive_a_fill_a_copy_and_a_round_trip(dev):
    expected = words(2**20 + 3)
    x, y = dev.asarray(expected), dev.empty(expected.size, np.uint32)
    dev.memset(x[5 : 2**19], 0x01020304)
    dev.copy(y, x)
    expected[5 : 2**19] = 0x01020304
    assert_holds(y, expected)


def test_an_allocation_that_cannot_fit_leaves_the_device_usable(dev):
    with raises_naming(dg.OutOfMemoryError, dev.name):
        dev.empty(2**56, np.uint8)
    assert_holds(dev.asarray(words(4)), words(4))
