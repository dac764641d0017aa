"""Devices without `double`. One that has it is made to say that it has none.

Mesa's rusticl really has none: run this file with `--devgraph-device` naming it.
"""

import dataclasses
import inspect
import itertools
import re

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import codegen, graph
from devgraph.lazy.codegen.lowering import RecipeWriter
from devgraph.lazy.transforms import evaluation
from devgraph.lazy.transforms.cache import Cache
from tests.lazy.checks import (
    DTYPES,
    NARROW,
    as_numpy,
    assert_same,
    check,
    corners,
    near_ties,
    sample,
)

DOUBLE = re.compile(r"double|fp64|(?<![\w.])(\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+)(?![\w.])")
"""The type, its extension, or a floating literal with no suffix."""
FUNCTIONS = [
    name
    for name in lazy.__all__
    if inspect.isfunction(getattr(lazy, name))
    and name not in ("broadcast_shapes", "custom", "result_type")
    and not re.search("transforms|inspection", getattr(lazy, name).__module__)
]


@pytest.fixture
def dev(devgraph_device, monkeypatch):
    device, original = devgraph_device, dg.Device.compile

    def without_double(self, source):
        assert not DOUBLE.search(source), source
        return original(self, source)

    monkeypatch.setattr(device._core, "info", dataclasses.replace(device._core.info, float64=False))
    monkeypatch.setattr(dg.Device, "compile", without_double)
    monkeypatch.setattr(evaluation, "_graphs", Cache(max_entries=16, max_weight=1 << 20))
    monkeypatch.setenv("DEVGRAPH_DEVICE", device.name)
    return device


def source_of(array, loops, float64=False):
    feeds = itertools.count()

    def leaf(writer, array):
        if array._core.scalar is not None:
            return writer.parameter(next(feeds), array.dtype)
        return None if graph.primitive(array) else writer.input(next(feeds), array)

    target = codegen.Target(loops, 32, 60, float64, ("opencl",), "plain:0")
    return codegen.generate(RecipeWriter(leaf).write([array]), target).source


def every_call():
    """Each public function on each dtype but float64, beside each kind of other operand."""
    arrays = [graph.placeholder(dtype, (3, 3)) for dtype in NARROW + DTYPES[:-1]]
    kinds = [a for a in arrays if a.dtype.name in ("bool", "int32", "int64", "uint64", "float32")]
    others = [*kinds, 2, 0.5, 2**70, np.float32(2), np.float64(2), [0.5, 1.5, 2.5]]
    index, real = arrays[5], arrays[-1]
    special = {
        "attention": lambda a: (a[None],) * 3,
        "searchsorted": lambda a: (a[0], real),
        "isin": lambda a: (a, lazy.tile(index, 4)),
        "dynamic_slice": lambda a: (a, index[0, :2], (2, 2)),
        "slice_update": lambda a: (a, a[:2], index[0, :2]),
        "while_loop": lambda a: (lambda x: lazy.any(x > 0.5), lazy.zeros_like, a),
        "cond": lambda a: (a[0, 0] > 0.5, lazy.abs, lazy.zeros_like, a),
    }
    for name in FUNCTIONS:
        function = getattr(lazy, name)
        given = [(a,) for a in arrays] + list(itertools.product(kinds, others))
        given += [([a, a],) for a in kinds] + [(a, (1, 0)) for a in kinds] + [(real, 0, 1)]
        given += [(a, b, c) for a in (index, real) for b in (index, real, 0.5) for c in others]
        given += [(3,), (0.5, 4), (0, 1, 5), (real[0, 0], index[0, 0], 5), (real[:1], 0)]
        given += [(real, (3, 3)), (real, lazy.int8), (0.5, lazy.float32)]
        given += [(real, index, 1), (3, 0.5), (arrays[0], 0.5), (arrays[1], np.float64(2))]
        if name in special:
            given = [special[name](a) for a in arrays]
        elif name == "nonzero" or name.startswith("unique"):
            given = [(lazy.asarray(np.ones(2, "f4")),)]  # These compute as they are called.
        parameters = inspect.signature(function).parameters
        options = [{"axis": 1} if name.startswith("cumulative") else {}]
        if "dtype" in parameters:
            options += [options[0] | {"dtype": dtype} for dtype in ("?", "i4", "f4")]
        for args, keywords in itertools.product(given, options):
            try:
                result = function(*args, **keywords)
            except (TypeError, dg.StateError):
                continue
            for array in result[:1] if isinstance(result, tuple | list) else [result]:
                yield name, (args, keywords), array


@pytest.mark.slow
def test_no_function_generates_double_and_only_float64_work_is_refused():
    swept = set()
    for number, (name, call, array) in enumerate(every_call()):
        swept.add(name)
        if array.dtype == np.float64 and array.size:
            with pytest.raises(dg.UnsupportedError, match="plain:0 has no float64"):
                source_of(array, loops=True)
        else:
            assert not DOUBLE.search(source_of(array, loops=number % 2)), (name, call)
    assert swept == set(FUNCTIONS)


def test_the_scan_for_double_finds_it():
    assert DOUBLE.search(source_of(graph.placeholder("i4", 3) > 0.5, loops=True, float64=True))
    assert all(DOUBLE.search(f"x * {text};") for text in ("0.5", "1e-05", "2.5e+16", "1."))


def test_creation_has_numpys_values(dev):
    calls = [
        "arange(0.1, 70, 0.3, dtype=xp.float32)",
        "arange(2**24 - 3, 2**24 + 9, dtype=xp.float32)",
        "arange(-1.5, 5, 1.5, dtype=xp.int32)",
        "linspace(-1, 1, 233, dtype=xp.float32)",
        "linspace(1e-42, 1e39, 233, dtype=xp.float32)",
        "linspace(-7, 2**40, 233, dtype=xp.int64)",
        "linspace(0, 1, 99)[5:17].astype(xp.float32)",
        "eye(3, 4, k=1, dtype=xp.float32)",
        "zeros(12, dtype=xp.float32)",
        "full(12, 0.1, dtype=xp.float32)",
        "full(12, np.float64(0.1), dtype=xp.float32)",
    ]
    results = [eval(f"xp.{call}", {"xp": lazy, "np": np}) for call in calls]
    lazy.eval(results)
    for call, result in zip(calls[1:], results[1:], strict=True):
        assert_same(result, eval(f"xp.{call}", {"xp": np, "np": np}), call, tolerance=0)
    assert_same(results[0], np.arange(0.1, 70, 0.3).astype("f4"), tolerance=0)


def test_integers_compare_with_floats_as_in_numpy(dev):
    whole = np.concatenate([corners("i4"), [2**24, 2**24 + 1, -(2**24) - 1]]).astype("i4")
    long = np.concatenate([corners("i8"), [2**53, 2**53 + 1, 2**53 + 3]])
    real = np.concatenate([corners("f4"), [2**24, 2**31, -(2**31), 2**53, 2**63, 2**64]])
    hosts = [whole, long, corners("u8"), corners("?"), real.astype("f4")]
    hosts = [np.resize(host, 16)[:, None] for host in hosts[:-1]] + [hosts[-1][None]]

    def compare(xp, whole, long, unsigned, flags, real, a):
        numbers = [whole > 0.5, whole <= a, long == a, unsigned >= a, flags < a, whole < 2**70]
        numbers += [long < unsigned, xp.signbit(whole), xp.logical_and(whole, a)]
        return [*numbers, whole < real, whole != real, long >= real, unsigned == real]

    compiled = lazy.compile(compare)
    arrays = [lazy.asarray(host, device=dev) for host in hosts]
    for a in (0.5, -1.0, 2.0**24 + 0.5, 2.0**53, 2.0**63, 1e300, -np.inf, np.nan):
        pairs = zip(compiled(lazy, *arrays, a), compare(np, *hosts, a), strict=True)
        for number, (actual, expected) in enumerate(pairs):
            assert_same(actual, expected, (number, a))


def test_float64_operands_of_float32_work(dev):
    x, index = sample((3, 5)), np.array([[4], [0], [2]])
    wide, bounds = sample((3, 1), "f8"), np.arange(-2, 3, dtype=np.int32)
    scattered = x.copy()
    np.put_along_axis(scattered, index, wide, 1)
    normed = x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(0.5))
    cases = [
        ("clip", lazy.clip, [x, bounds], np.maximum(x, bounds.astype("f4"))),
        ("scatter", lazy.scatter, [x, index, wide], scattered),
        ("norm", lambda x: lazy.rms_norm(x, eps=np.float64(0.5)), [x], normed),
        ("any", lazy.any, [wide], np.True_),
        ("mean", lambda x: lazy.mean(x, axis=1), [x], x.mean(1)),
        ("var", lambda x: lazy.var(x, correction=1.0), [x], x.var(ddof=1)),
    ]
    check(dev, cases, 1e-5)


def test_long_arrays_are_computed_to_the_end(dev):
    x = sample(1 << 18, "i4")
    cases = [
        ("scan", lambda x: lazy.cumulative_sum(x > 0.5), [x], np.cumsum(x > 0.5)),
        ("concat", lambda x: lazy.concat([x, x]), [x], np.concatenate([x, x])),
    ]
    check(dev, cases)


def test_traced_floats_reach_creation_and_custom_calls(dev):
    source = "__kernel void k(__global float *y, float a) { y[0] = a; }"

    @lazy.custom(outputs=lambda a: ((), "f4"))
    def stored(b, a, out):
        b.add_kernel(b.device.compile(source)["k"], out.buffer, a, grid=1, block=1)

    @lazy.compile
    def f(end, a):
        return lazy.linspace(a, end, 7, dtype="f4"), lazy.full(7, a, dtype="i4"), stored(a)

    for a in (-2.75, 1 / 3):
        line, whole, number = f(lazy.asarray(np.float32(10), device=dev), a)
        assert_same(line, np.linspace(a, 10, 7, dtype="f4"), tolerance=0)
        assert_same(whole, np.full(7, int(a), "i4"))
        assert_same(number, np.float32(a), tolerance=0)


def test_emulated_arithmetic_is_exact_to_the_last_bit(dev):
    rng = np.random.default_rng(0)
    edges = [5e-324, 2e-308, 2.0**-1022, 1.7e308, 1 + 2.0**-52, 2.0**-53, 1 - 2.0**-53, 2.0**52]
    edges += [1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**-150, 3 * 2.0**-150, 3.4028235677973366e38]
    grids = np.meshgrid(*[np.concatenate([corners("f8"), edges, np.negative(edges)])] * 2)
    wild = rng.integers(0, 2**64, (2, 4000), np.uint64).view("f8")
    near = rng.normal(size=(2, 4000)) * 2.0 ** rng.integers(-30, 30, (2, 4000))
    short = rng.integers(-(2**28), 2**28, (2, 4000)) * 2.0 ** rng.integers(-30, 30, (2, 4000))
    a, b = np.concatenate([np.reshape(grids, (2, -1)), wild, near, short, near * 1e-158], axis=1)

    def results(xp, a, b):
        return [a + b, a - b, a * b, a / b, xp.floor(a), xp.maximum(a, b), -abs(xp.minimum(a, b))]

    @lazy.compile
    def f(a, b, expected, whole):
        pairs = zip(results(lazy, a, b), expected, strict=True)
        same = [
            (x == y) & ((lazy.signbit(x) == lazy.signbit(y)) | (at > 4))
            | (lazy.isnan(x) & lazy.isnan(y))
            for at, (x, y) in enumerate(pairs)
        ]
        return same, a.astype("f4"), whole.astype("f8").astype("i8"), lazy.isfinite(a)

    whole = rng.integers(-(2**62), 2**62, a.size) >> rng.integers(0, 20, a.size)
    same, narrow, rounded, finite = f(a, b, results(np, a, b), whole)
    for number, flags in enumerate(same):
        wrong = ~flags.numpy()
        assert not wrong.any(), (number, a[wrong], b[wrong])
    assert_same(narrow, a.astype("f4"), tolerance=0)
    assert_same(rounded, whole.astype("f8").astype("i8"))
    assert_same(finite, np.isfinite(a))


def test_float64_rounds_to_narrow_floats_once(dev):
    cases = []
    for dtype in NARROW:
        given, nearest = near_ties(dtype, np.dtype("f8"))
        odd = np.array([np.nan, np.inf, -1e300, 1e-300])
        given, nearest = np.concatenate([given, odd]), np.concatenate([nearest, odd.astype(dtype)])
        cases += [
            (dtype, lambda x, dtype=dtype: x.astype(dtype), [given], nearest),
            ("widened", lambda x, y: x < y, [given, nearest], given < nearest.astype("f8")),
        ]
    check(dev, cases, tolerance=0)


def test_float64_work_is_refused_with_the_cure_but_data_is_held(dev):
    @lazy.custom(outputs=lambda x: (x.shape, x.dtype))
    def copied(b, x, out):
        b.add_copy(out.buffer, x.buffer)

    whole, wide = lazy.arange(4, device=dev), lazy.asarray([0.1, 0.2], device=dev)
    refused = [lazy.zeros(3), whole / 2, lazy.mean(whole), lazy.exp(whole).astype("f4")]
    refused += [lazy.sum(wide) > 0, copied(wide * 2), copied(wide).astype("f4")]
    for array in refused:
        with pytest.raises(dg.UnsupportedError, match=f"{dev.name} has no float64.*lazy.float32"):
            array.numpy()
    assert wide[::-1].numpy().tolist() == [0.2, 0.1]
    assert copied(wide).numpy().tolist() == [0.1, 0.2]
    assert lazy.exp(wide[:0]).numpy().shape == (0,)


def test_int32_starts_and_indices(dev):
    """Mesa's rusticl miscompiles the plainest ways to clamp them."""

    def picks(x, at):
        block = lazy.dynamic_slice(x, at[2], 2)
        return lazy.concat([block, lazy.take(x, at), lazy.scatter(x, at, -1)])

    picked = lazy.compile(picks)(np.arange(4, dtype=np.int32), np.array([-9, -1, 1, 9], np.int32))
    assert picked.numpy().tolist() == [1, 2, 0, 3, 1, 3, 0, -1, 2, -1]


def test_choices_between_widened_values_and_constants(dev):
    """Mesa's rusticl crashes on the plainest forms of some, and gets the others wrong."""
    if "rusticl" not in dev.description:
        pytest.skip("the tests of element-wise functions cover other devices")
    texts = """
        xp.maximum(x, -3); xp.clip(x, 2, 5); xp.where(x > 0, 3, x); 3 // x; 99 >> x
        xp.minimum(x.astype("i2"), 3); xp.maximum(short.astype("f4"), 3)
        xp.where(x > 0, flags.astype("f4"), 0.5); xp.maximum(half.astype("i4"), 3)
        whole.astype("i8") < 3; xp.sign(whole.astype("i8")); whole.reshape(2, 3)[x % 2, x % 3 - 3]
    """
    x = np.array([-128, -4, -1, 1, 3, 127], np.int8)
    others = {"short": "i2", "whole": "i4", "half": "f2"}
    hosts = {"x": x, "flags": x % 2 > 0} | {name: x.astype(to) for name, to in others.items()}
    cases = [as_numpy(text, **hosts) for text in re.split(r"[;\n]\s*", texts.strip())]
    slope = lazy.grad(lambda y, x: lazy.sum(lazy.scatter(y, x, y[x], reduce="sum")))
    check(dev, [*cases, ("grad", slope, [x.astype("f4"), x], np.float32([1, 2, 2, 2, 1, 2]))])
