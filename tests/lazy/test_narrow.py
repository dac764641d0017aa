"""float16 and bfloat16, with NumPy and ml_dtypes as the models."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from devgraph.runtime import dlpack
from tests.lazy.checks import (
    BFLOAT16,
    DTYPES,
    FLOAT16,
    NARROW,
    BareTensor,
    assert_same_bits,
    check,
    every_value,
    near_ties,
    sample,
)

each_dtype = pytest.mark.parametrize("dtype", NARROW, ids=str)
shares_host_memory = pytest.mark.devgraph_only(
    where=lambda device: device._core.info.dlpack == (1, 0),
    needs="a device that shares host memory",
)


def as_tensor(host):
    return (
        BareTensor(host.view("u2"), bfloat16=True) if host.dtype == BFLOAT16 else BareTensor(host)
    )


@each_dtype
def test_every_value_converts_and_computes_exactly(dev, dtype):
    a = every_value(dtype)
    b = np.random.default_rng(0).permutation(a)
    b[::2] = np.roll(a, 77)[::2]  # Close to `a`, so that sums round and cancel.
    ties = [near_ties(dtype, np.dtype(code)) for code in ("f4", "f8", "i4", "i8", "u8")]
    given = [np.resize(numbers, 3 * a.size) for numbers, _ in ties]
    expected = [np.resize(nearest, 3 * a.size) for _, nearest in ties]

    def arithmetic(xp, a, b):
        return [a + b, a - b, a * b, a / b, a * b + a, xp.nextafter(a, b), a.astype("f4")]

    @lazy.compile
    def everything(a, b, given):
        converted = [a.astype(other) for other in NARROW] + [x.astype(dtype) for x in given]
        return arithmetic(lazy, a, b) + converted

    expected = arithmetic(np, a, b) + [a.astype("f4").astype(other) for other in NARROW] + expected
    results = everything(lazy.asarray(a, device=dev), b, given)
    for number, pair in enumerate(zip(results, expected, strict=True)):
        assert_same_bits(*pair, number)


@pytest.mark.slow
@each_dtype
def test_functions_of_several_steps_round_only_their_result(dtype):
    # The sums and the squares are too large for float16, and bfloat16 would drop most terms.
    x = (sample((3, 1000)) * 100 + 300).astype(dtype)
    small, index = (sample((3, 1000)) * 1e-4).astype(dtype), np.zeros((3, 1000), np.int32)
    wide, tiny = x.astype("f8"), small.astype("f8")
    summed = tiny.copy()
    summed[:, 0] += tiny.sum(1)
    cases = [
        ("mean", lambda x: lazy.mean(x, axis=1), [x], wide.mean(1)),
        ("var", lambda x: lazy.var(x, axis=1), [x], wide.var(1)),
        ("std", lambda x: lazy.std(x * 8, axis=1), [x], 8 * wide.std(1)),
        ("vecdot", lazy.vecdot, [x, small], (wide * tiny).sum(1)),
        ("scan", lambda x: lazy.cumulative_sum(abs(x), axis=1), [small], abs(tiny).cumsum(1)),
        ("logsumexp", lambda x: lazy.logsumexp(x, None), [small], np.log(np.exp(tiny).sum())),
        ("scatter", lambda x, i: lazy.scatter(x, i, x, reduce="sum"), [small, index], summed),
        (
            "rms_norm",
            lambda x: lazy.rms_norm(x, eps=1e-8),
            [small],
            tiny / np.sqrt((tiny**2).mean(1, keepdims=True) + 1e-8),
        ),
    ]
    check(dg.device("cpu"), [(*case, np.asarray(exact).astype(dtype)) for *case, exact in cases])


@pytest.mark.slow
@each_dtype
def test_powers_ranges_numbers_and_indexing_are_exact(dtype):
    x, index = sample(300, dtype), np.arange(300)[::-1].copy()
    wide, tenth = x.astype("f4"), dtype.type(0.1)
    cases = [
        ("cube", lambda x: x**3, [x], wide * wide * wide),
        ("Python number", lambda x: x * 0.1, [x], x * tenth),
        ("NumPy scalar", lambda x: tenth - x, [x], tenth - x),
        ("clip", lambda x: lazy.clip(x, -0.1, np.float32(1)), [x], np.clip(wide, -0.1, 1)),
        ("take", lazy.take, [x, index], x[::-1]),
        (
            "scatter",
            lambda x, i: lazy.scatter(x, i, x.astype("f4") / 3),
            [x, index],
            wide[::-1] / 3,
        ),
        ("max", lambda x: x[lazy.argmax(x)] + lazy.max(x), [x], 2 * wide.max()),
        ("arange", lambda: lazy.arange(0, 3000, 10, dtype=dtype), [], np.arange(0, 3000, 10)),
        ("linspace", lambda: lazy.linspace(0, 7, 300, dtype=dtype), [], np.linspace(0, 7, 300)),
    ]
    cases = [(*case, np.asarray(exact).astype(dtype)) for *case, exact in cases]
    check(dg.device("cpu"), cases, tolerance=0)


@pytest.mark.slow
@each_dtype
def test_products_of_matrices_and_vectors_round_only_their_result(dtype):
    # Whole numbers, so that float32 adds them exactly. Their products need more than 11 bits.
    a, b = (sample(shape, "i4", seed) for seed, shape in enumerate([(5, 9), (9, 7)]))
    pairs = [(a, b), (a[0], b), (a, b[:, 0]), (a[0], b[:, 0])]
    cases = [
        (at, lazy.matmul, [x.astype(dtype), y.astype(dtype)], np.asarray(x @ y).astype(dtype))
        for at, (x, y) in enumerate(pairs)
    ]
    check(dg.device("cpu"), cases, tolerance=0)


def test_a_new_bfloat16_scalar_needs_no_new_kernel(compiles):
    host = sample(7, BFLOAT16)
    x, scale = lazy.asarray(host, device="cpu"), lazy.compile(lazy.multiply)
    counts = []
    for number in map(BFLOAT16.type, (0.3, 1.7)):
        for result in (x * number, scale(x, number), scale(x, float(number))):
            assert_same_bits(result, host * number)
        counts.append(len(compiles))
    assert counts[0] == counts[1]


def test_both_promote_as_numpys_float16_does_and_together_to_float32():
    for dtype in NARROW:
        x = graph.placeholder(dtype, 2)
        for other in DTYPES:
            y, usual = graph.placeholder(other, 2), np.result_type(FLOAT16, other)
            results = [x + y, y / x, x @ y, lazy.vecdot(x, y), lazy.concat([x, y])]
            assert {z.dtype for z in results} == {dtype if usual == FLOAT16 else usual}, other
        for number in (True, 3, 0.5, dtype.type(2)):
            assert (x * number).dtype == (x**number).dtype == lazy.result_type(x, number) == dtype
        assert (x**-2).dtype == lazy.softmax(x).dtype == lazy.layer_norm(x, x, x).dtype == dtype
        whole = graph.placeholder("i1", 2)
        with pytest.raises(dg.ArgumentError, match="expected integer bounds"):
            lazy.clip(whole, x)
        with pytest.raises(dg.ArgumentError, match=f"cannot put {dtype} updates"):
            lazy.scatter(whole, whole, x)
    assert (graph.placeholder(FLOAT16, 2) * graph.placeholder("bfloat16", 2)).dtype == np.float32


@each_dtype
def test_host_data_comes_in_and_goes_out(dev, dtype):
    host = sample((4, 6), dtype)
    for part in (host, host.T[::2], host[1, 2, ...], host[:0]):
        for given in (part, as_tensor(part)):
            for convert in (lazy.asarray, lazy.from_dlpack):
                assert_same_bits(convert(given, device=dev), part)
    x = lazy.asarray(host, device=dev)
    assert_same_bits(x.T[::-2].numpy(), host.T[::-2])
    assert x[1, 2].item() == float(x[1, 2]) == float(host[1, 2])
    assert f"dtype={dtype}," in repr(x)
    assert_same_bits(pickle.loads(pickle.dumps(lazy.asarray(host))), host)
    assert_same_bits(lazy.asarray([0.1, 1e9, 3], dtype=dtype), np.array([0.1, 1e9, 3], dtype))
    double = lazy.compile(lambda x, y: x + y)
    assert_same_bits(double(x, as_tensor(host)), host + host)


@shares_host_memory
@each_dtype
@pytest.mark.parametrize("convert", [lazy.asarray, lazy.from_dlpack])
def test_host_memory_is_shared_when_no_copy_is_allowed(dev, dtype, convert):
    host = sample((4, 6), dtype)
    shared = [convert(given, device=dev, copy=False) for given in (host, as_tensor(host))]
    host += host
    for x in shared:
        assert_same_bits(x, host)
        tensor, _ = dlpack.open_capsule(_capsule := x.__dlpack__())
        assert (tensor.data, tensor.bits) == (host.ctypes.data, 16)
        assert tensor.code == (4 if dtype == BFLOAT16 else 2)
        assert dev.from_dlpack(x).dtype == dtype
    with pytest.raises(dg.ArgumentError, match="not contiguous"):
        convert(host.T, device=dev, copy=False)


@shares_host_memory
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1")
@pytest.mark.parametrize("convert", [lazy.asarray, lazy.from_dlpack])
def test_a_file_that_is_mapped_read_only_is_shared(dev, convert, tmp_path):
    writer = np.memmap(tmp_path / "weights", BFLOAT16, "w+", shape=8)
    x = convert(np.memmap(tmp_path / "weights", BFLOAT16, "r"), device=dev, copy=False)
    writer[:] = sample(8, BFLOAT16)
    assert_same_bits(x, writer)


def test_asarray_refuses_to_copy_when_told_not_to(dev, monkeypatch):
    host = np.zeros(3, BFLOAT16)
    with pytest.raises(dg.ArgumentError, match="copy=False, but"):
        lazy.asarray(host, dtype="f4", device=dev, copy=False)
    monkeypatch.setattr(dev._core, "info", dataclasses.replace(dev._core.info, dlpack=None))
    with pytest.raises(dg.ArgumentError, match="must be copied to the device"):
        lazy.asarray(host, device=dev, copy=False)


def test_a_custom_kernel_takes_bfloat16_as_ushort(dev):
    source = """__kernel void negate(__global ushort *y, __global const ushort *x) {
        y[get_global_id(0)] = x[get_global_id(0)] ^ 0x8000;
    }"""

    @lazy.custom(outputs=lambda x: (x.shape, x.dtype))
    def negate(b, x, out):
        b.add_kernel(dev.compile(source)["negate"], out.buffer, x.buffer, grid=x.size, block=1)

    host = sample(5, BFLOAT16)
    assert_same_bits(negate(lazy.asarray(host, device=dev)), -host)


@pytest.mark.slow
def test_ml_dtypes_is_not_imported_until_it_is_needed():
    script = """
import sys
from devgraph import device, lazy
lazy.ones(2, dtype=lazy.float16) * 2
assert "bfloat16" in dir(lazy) and "ml_dtypes" not in sys.modules
buffer = device("cpu").zeros(2, "bfloat16")
assert buffer.dtype == lazy.bfloat16 == sys.modules["ml_dtypes"].bfloat16
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_scatter_that_adds_in_float32_does_not_take_narrow_memory(cpu):
    add = lazy.compile(lambda x: lazy.scatter(x + x, np.array([0, 0]), x, reduce="sum"))
    assert add(lazy.asarray(np.ones(2, "f2"), device=cpu)).numpy().tolist() == [4, 2]
