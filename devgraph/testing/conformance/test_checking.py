"""Checked replays. A backend needs nothing for them but to compile OpenCL C."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import (
    BLOCK,
    assert_holds,
    floats,
    fold,
    raises_naming,
    skip_without,
    words,
)


@pytest.fixture
def readable(dev):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")


@pytest.mark.quick
def test_a_check_does_what_a_replay_does(dev, calls, b):
    dest, src, scratch = dev.asarray(words(4)), dev.asarray(words(4, 9)), b.scratch(4, np.uint32)
    b.add_copy(scratch, src)
    b.add_repeat(2, lambda b: calls.fold(b.add_kernel, dest, scratch))
    assert b.build().check() == ([] if "opencl" in dev.languages else [1])
    assert_holds(dest, fold(fold(words(4), words(4, 9)), words(4, 9)))


def test_a_write_past_a_view_is_reported_and_not_made(dev, calls, b, readable):
    memory, later = dev.zeros(2 * BLOCK), dev.zeros(BLOCK)
    src = dev.asarray(floats(BLOCK, 1))
    calls.affine(b.add_kernel, memory[3:8], src, 1.0, 0.0, b.param("n", BLOCK), name="wide")
    calls.affine(b.add_kernel, later, src, 1.0, 0.0)
    graph = b.build()
    parts = "node 0 'wide'", ":10: work-item (5, 0, 0) writes index 5 of argument 0", "5 elements"
    with raises_naming(dg.KernelError, *parts):
        graph.check()
    assert_holds(memory, [0] * 3 + [1, 2, 3, 4, 5] + [0] * BLOCK)
    assert_holds(later, 0)
    graph.replay(n=5)
    assert graph.check() == []


def test_a_long_chain_stops_at_its_fault_each_time(dev, calls, b, readable):
    rows, last = dev.zeros((12, BLOCK)), b.param("last", dev.zeros(BLOCK))
    for k in range(1, 12):
        calls.affine(b.add_kernel, rows[k], last if k == 9 else rows[k - 1], 1.0, 1.0)
    graph = b.build()
    for _ in range(3):
        dev.memset(rows, 0)
        assert graph.check() == []
        assert rows.numpy()[:, 0].tolist() == [*range(9), 1, 2, 3]
    for start in (10, 20):
        graph.replay(last=dev.asarray(np.full(BLOCK, start, np.float32)))
        dev.memset(rows, 0)
        assert graph.check() == []
        assert rows.numpy()[9:, 0].tolist() == [start + 1, start + 2, start + 3]
    graph.replay(last=dev.zeros(BLOCK)[:-1])
    for _ in range(3):
        dev.memset(rows, 0)
        with raises_naming(dg.KernelError, "node 8 ", "reads index 7 of argument 1"):
            graph.check()
        assert rows.numpy()[:, 0].tolist() == [*range(9), 1, 0, 0]


def test_a_write_through_a_read_only_argument_is_reported(dev, calls, b, readable):
    dest = dev.asarray(floats(BLOCK))
    calls.affine(b.add_kernel, dg.read_only(dest), dev.zeros(BLOCK), 1.0, 0.0, BLOCK)
    with raises_naming(dg.KernelError, "writes index 0 of argument 0", "read-only"):
        b.build().check()
    assert_holds(dest, floats(BLOCK))


def test_a_read_of_unwritten_scratch_is_reported(dev, calls, b, readable):
    first, second = b.scratch(BLOCK), b.scratch(BLOCK)
    calls.affine(b.add_kernel, first, dev.zeros(BLOCK), 1.0, 0.0, 3)
    b.add_copy(second, first)
    calls.affine(b.add_kernel, dev.zeros(BLOCK), second, 1.0, 0.0)
    with raises_naming(dg.KernelError, "node 2", "reads index 3 of argument 1", "unwritten"):
        b.build().check()


def test_local_memory_is_checked_around_a_barrier(dev, program, b, readable):
    dest, src = dev.zeros(BLOCK), dev.asarray(floats(BLOCK))
    b.add_kernel(program["mirror"], dest, src, dg.Local(4 * BLOCK - 4), grid=1, block=BLOCK)
    graph = b.build()
    with raises_naming(dg.KernelError, "work-item (7, 0, 0) writes index 7 of argument 2"):
        graph.check()
    graph.set_val(0, 0, dg.Local(4 * BLOCK))
    assert graph.check() == []
    assert_holds(dest, floats(BLOCK)[::-1] + 100 * np.roll(floats(BLOCK), -1))


@pytest.mark.heavy
def test_a_new_nan_is_reported_on_request(dev, calls, b, readable):
    dest, src = dev.zeros(BLOCK), dev.asarray(np.float32([np.nan, 1, np.inf, 1, 1, 1, 1, 1]))
    calls.affine(b.add_kernel, dest, src, 0.0, 1.0)
    graph = b.build()
    assert graph.check() == []
    with raises_naming(dg.KernelError, "work-item (2, 0, 0) stores a NaN at index 2"):
        graph.check(nan=True)
