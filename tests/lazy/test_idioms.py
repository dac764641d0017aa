"""Corners of the Python surface, where NumPy says what is right."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.lazy.checks import BareTensor, assert_same, check, sample

BYTES = np.array([0, 1, 200, 255], np.uint8)
BLOCK = sample((2, 3, 4))


def test_idioms_give_numpys_results(dev):
    idioms = [
        lambda xp, u, t: xp.linspace(-3, 3, 5, dtype=np.int32),
        lambda xp, u, t: xp.linspace(np.int8(-100), np.int8(100), 3),
        lambda xp, u, t: xp.arange(-1.5, 5, 1.5, dtype=np.int64),
        lambda xp, u, t: xp.stack(xp.meshgrid(u, u[:3], u[:2])),
        lambda xp, u, t: xp.stack(xp.meshgrid(u, u[:3], indexing="ij")),
        lambda xp, u, t: xp.asarray([[t[0, 0, 0], t[1, 1, 1]], [t[0, 1, 2], t[1, 2, 3]]]),
        lambda xp, u, t: xp.from_dlpack(BYTES[::2]),
        lambda xp, u, t: xp.clip(u, -1, 300),
        lambda xp, u, t: xp.stack([u < 2**70, u == -(2**70), xp.less(BYTES, -1)]),
        lambda xp, u, t: xp.divide(BYTES, 300),
        lambda xp, u, t: xp.squeeze(t[:1, :, None], axis=None),
        lambda xp, u, t: t[None, ::-1, [2, 0], 1:],
        lambda xp, u, t: t[..., u[:2]],
        lambda xp, u, t: t[[]],
        lambda xp, u, t: xp.arange(1e308, 1.1e308, 1e308, dtype=bool),
    ]
    cases = [
        (number, lambda u, t, f=f: f(lazy, u, t), (BYTES, BLOCK), f(np, BYTES, BLOCK))
        for number, f in enumerate(idioms)
    ]
    bounds = np.array([-5, 300, 7, 256])
    saturated = np.array([0, 1, 7, 255], np.uint8)
    cases.append(("clip", lambda u, top: lazy.clip(u, max=top), (BYTES, bounds), saturated))
    cases.append(("far diagonal", lambda t: lazy.tril(t, k=2**63 - 1), (BLOCK,), BLOCK))
    check(dev, cases)


def test_an_array_can_be_formatted_searched_and_placed(dev):
    x = lazy.astype(BYTES.reshape(2, 2), np.uint8, device=dev)
    assert (x.device, f"{x[1, 0]:.1f}", 200 in x, 2 in x) == (dev, "200.0", True, False)


@pytest.mark.devgraph_only(
    where=lambda device: device._core.info.dlpack == (1, 0),
    needs="a device that shares host memory",
)
def test_a_dlpack_tensor_can_be_shared(dev):
    host = np.zeros(4, np.uint16)
    shared, copied = (lazy.from_dlpack(host, device=dev, copy=copy) for copy in (False, None))
    host += 1
    assert_same(shared, host)
    assert_same(copied, host - 1)


def test_a_host_tensor_is_taken_as_a_numpy_array_is(dev):
    host = BLOCK.copy()
    tensor, before = BareTensor(host.T[::2]), BLOCK.T[::2]
    x = lazy.asarray(tensor, device=dev)
    same = [x, lazy.asarray(tensor), lazy.from_dlpack(tensor), lazy.asarray([tensor])[0]]
    doubled, converted = [x + tensor, tensor + x], lazy.asarray(tensor, dtype="i4")
    host += 1
    lazy.eval(same, doubled)
    for array in same:
        assert_same(array, before)
    for array in doubled:
        assert_same(array, 2 * before)
    assert_same(converted, before.astype("i4"))
    with pytest.raises(dg.ArgumentError, match=r"must be copied|not contiguous"):
        lazy.asarray(tensor, copy=False)


def test_a_producers_refusal_is_passed_on_with_its_cause():
    class Tracked(BareTensor):
        def __dlpack__(self, **options):
            raise BufferError("it requires grad")

        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("it requires grad")

    for take, usual in ((lazy.from_dlpack, BufferError), (lazy.asarray, RuntimeError)):
        with pytest.raises(dg.ArgumentError, match="requires grad") as raised:
            take(Tracked(BYTES))
        assert isinstance(raised.value, usual)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lazy.var(BYTES, correction="a"), "correction: expected a number"),
        (lambda: lazy.linspace("a", 1, 3), "linspace: expected a number"),
        (lambda: lazy.arange(10**400), "more than 2"),
        (lambda: lazy.arange(0, 1e308, 1e-308), "more than 2"),
        (lambda: lazy.zeros(1, dtype="i4,("), "got dtype"),
        (lambda: lazy.zeros((1,) * 65), "up to 64 axes"),
        (lambda: lazy.stack([BYTES, BYTES[1:]]), r"stack: .*\(3,\), \(4,\)"),
        (lambda: lazy.meshgrid(BYTES, indexing="yx"), "'xy' or 'ij'"),
        (lambda: lazy.from_dlpack([1]), "expected a DLPack tensor"),
        (lambda: lazy.graph.Fused(1, None, [0]), "sequence of steps"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(dg.ArgumentError, match=cause):
        call()


def test_a_failure_does_not_grow_each_time_it_is_raised(dev):
    with dev.asarray(BYTES) as buffer:
        failed = lazy.asarray(buffer) + 1
    depths = []
    for _ in range(3):
        with pytest.raises(dg.StateError, match="closed") as caught:
            failed.numpy()
        depths.append(len(caught.traceback))
    assert depths[1] == depths[2]


def test_a_float_that_left_its_trace_has_no_value():
    leaked = []
    f = lazy.compile(leaked.append)
    f(0.5)
    with pytest.raises(dg.StateError, match="placeholder for an argument of append"):
        f(leaked[0])
