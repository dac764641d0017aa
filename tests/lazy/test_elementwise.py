import itertools
import math

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import codegen, graph
from tests.lazy.checks import DTYPES, NARROW, assert_same, check, corners, every_value

pytestmark = pytest.mark.skipif(
    not hasattr(np, "pow"), reason="the oracle needs NumPy 2 for the standard's names"
)

QUICK = ("bool", "int8", "uint64", "float32")
EACH_DTYPE = [
    pytest.param(dtype, id=dtype.name, marks=() if dtype.name in QUICK else pytest.mark.slow)
    for dtype in DTYPES + NARROW
]
IN_FLOAT64 = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
}
"""The functions that NumPy lacks."""


def oracle(name, *inputs):
    """NumPy's answer, or None where it has none. Its float16 loops count as float32.

    For narrow floats of one dtype it is float32's answer, rounded.
    """
    if inputs[0].dtype in NARROW and name == "nextafter":
        return np.nextafter(*inputs)
    if inputs[0].dtype in NARROW:
        wide = oracle(name, *(array.astype(np.float32) for array in inputs))
        return wide if wide is None or wide.dtype == bool else wide.astype(inputs[0].dtype)
    if name in IN_FLOAT64:
        return IN_FLOAT64[name](inputs[0].astype("f8")).astype(oracle("exp", *inputs).dtype)
    if name == "reciprocal":
        inputs = [inputs[0].astype(np.result_type(inputs[0], np.float32))]
    if name in ("ceil", "floor", "round", "trunc") and inputs[0].dtype.kind != "f":
        return inputs[0]
    try:
        result = getattr(np, name)(*inputs)
    except TypeError:
        return None
    if result.dtype == np.float16:
        return getattr(np, name)(*(array.astype(np.float32) for array in inputs))
    return result


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(corners(first), corners(second))]


@pytest.mark.parametrize("dtype", EACH_DTYPE)
def test_every_function_has_numpys_values_in_the_corners(dev, dtype):
    a, b = pairs(dtype, dtype)
    exponents = np.maximum(b, 0) if dtype.kind == "i" else b
    calls = [(op.value, [a]) for op in graph.UnaryOp]
    calls += [(op.value, [a, exponents if op.value == "pow" else b]) for op in graph.BinaryOp]
    cases = [(name, getattr(lazy, name), given, oracle(name, *given)) for name, given in calls]
    cases = [case for case in cases if case[-1] is not None]
    if dtype.name in QUICK and dtype.kind != "f":
        # Integers only convert for these, which the float cases cover, and they compile slowly.
        cases = [case for case in cases if case[-1].dtype.kind != "f" or case[0] == "divide"]
    check(dev, cases)


def test_every_function_promotes_and_refuses_as_numpy_does():
    calls = [(op.value, [dtype]) for op in graph.UnaryOp for dtype in DTYPES]
    calls += [(op.value, two) for op in graph.BinaryOp for two in itertools.product(DTYPES, DTYPES)]
    calls += [(op.value, [dtype]) for op in graph.UnaryOp for dtype in NARROW]
    calls += [(op.value, [dtype, dtype]) for op in graph.BinaryOp for dtype in NARROW]
    for name, dtypes in calls:
        expected = oracle(name, *(np.ones(1, dtype) for dtype in dtypes))
        given = [graph.placeholder(dtype, 1) for dtype in dtypes]
        if expected is None:
            with pytest.raises(dg.ArgumentError, match=f"{name}: not defined for {dtypes[0]}"):
                getattr(lazy, name)(*given)
        else:
            assert getattr(lazy, name)(*given).dtype == expected.dtype, (name, dtypes)


@pytest.mark.parametrize("number", [True, 3, 0.5, np.float32(2), np.int64(2), np.float64(2)])
def test_numbers_promote_as_in_numpy(number):
    for dtype in DTYPES:
        x, host = graph.placeholder(dtype, 2), np.ones(2, dtype)
        assert (x * number).dtype == (number * x).dtype == (host * number).dtype
        assert (x / number).dtype == (host / number).dtype
        assert lazy.result_type(x, number) == np.result_type(host, number)
        assert lazy.where(x, number, x).dtype == np.where(host, number, host).dtype


def test_mixed_types_operators_and_conversions(dev):
    signed, unsigned = (np.resize(array, 200) for array in pairs("i8", "u8"))
    small, real = np.resize(corners("u1"), 200), np.resize(corners("f4"), 200)
    whole = np.resize(np.array([-1.9, -0.5, 0, 0.5, 2.9, 127], np.float32), 200)
    formulas = [
        ("a < b", signed, unsigned),
        ("b <= a", signed, unsigned),
        ("a == b", signed, unsigned),
        ("(a > -1) & (a != 300) ^ (b >= 2**63)", small, signed),
        ("a / 1000 + b", small, signed),
        ("(250 - a) * 7 // 3 % 11 << 1 | ~a >> 2", small, small),
        ("-a + abs(+b)", small, real),
        ("a**2 - a**3 + b**-1", whole, real),
        ("a**0.5 + 2.0**b", real, whole),
        ("a**4 * 1e300", whole, whole),
        ("xp.where(a, b, 0.25)", small, real),
        ("xp.clip(a, -1, b)", real, whole),
        ("xp.clip(a, max=7)", signed, signed),
        ("xp.astype(a, xp.bool)", real, real),
        ("xp.astype(a, xp.int8)", whole, whole),
        ("xp.astype(a, xp.uint16)", signed, signed),
        ("xp.astype(a, xp.float32)", unsigned, unsigned),
    ]

    def function(text, xp):
        return lambda a, b: eval(text, {"a": a, "b": b, "xp": xp})

    check(dev, [(t, function(t, lazy), given, function(t, np)(*given)) for t, *given in formulas])


def test_creation_functions(dev):
    calls = [
        "zeros((2, 3))",
        "ones(6, dtype=xp.int8)",
        "full(6, 2.5, dtype=xp.float32)",
        "full((), True)",
        "full_like(xp.ones(6, dtype=xp.uint8), 255)",
        "zeros_like(xp.ones(6, dtype=xp.bool))",
        "ones_like(xp.zeros(6))",
        "arange(6)",
        "arange(10, -7, -3, dtype=xp.int16)",
        "arange(0.1, 0.65, 0.1)",
        "arange(5, 2)",
        "linspace(-1, 1, 6)",
        "linspace(0, 1, 6, endpoint=False, dtype=xp.float32)",
        "eye(2, 3, k=1)",
        "tril(xp.ones((2, 3)), k=-1)",
        "triu(xp.ones((2, 3), dtype=xp.bool))",
    ]
    pinned = lazy.zeros(6, device=dev)
    results = [eval(f"xp.{call}", {"xp": lazy}) for call in calls]
    lazy.eval(pinned, results)
    for call, result in zip(calls, results, strict=True):
        assert result.device is dev
        assert_same(result, eval(f"xp.{call}", {"xp": np}), call)


def test_tanh_and_softmax_are_accurate_over_their_whole_range(dev):
    x = np.concatenate([np.linspace(-12, 12, 200_001), np.geomspace(1e-40, 3e38, 2001)])
    x, low = x.astype(np.float32), np.linspace(-87, -18, 100_000).astype(np.float32)
    low[0] = 0
    inputs = (lazy.asarray(array, device=dev) for array in (x, low))
    tanh, softmax = lazy.compile(lambda x, low: (lazy.tanh(x), lazy.softmax(low)))(*inputs)
    np.testing.assert_array_max_ulp(tanh.numpy(), np.tanh(x.astype(float)).astype("f4"), 5)
    assert np.abs(tanh.numpy()).max() == 1
    ratios = softmax.numpy() / softmax.numpy()[0]
    np.testing.assert_array_max_ulp(ratios, np.exp(low.astype(float)).astype("f4"), 5)


def test_erf_and_sigmoid_are_accurate_over_their_whole_range(dev):
    sizes = np.concatenate([np.linspace(0, 5, 50_001), np.geomspace(1e-37, 3e38, 20_001)])
    x = np.concatenate([sizes, -sizes, np.linspace(-87, 20, 20_001)]).astype(np.float32)
    hosts = [x, *map(every_value, NARROW)]
    both = lazy.compile(lambda *arrays: [(lazy.erf(a), lazy.sigmoid(a)) for a in arrays])
    (erf, sigmoid), *narrow = both(*(lazy.asarray(host, device=dev) for host in hosts))
    # OpenCL allows its own erf 16 ulp.
    bound = 1 if codegen.Target.of(dev).loops else 16
    np.testing.assert_array_max_ulp(erf.numpy(), oracle("erf", x), bound)
    # A device may take a subnormal float32 for zero.
    tiny = float(np.finfo("f4").tiny)
    pair = (np.maximum(y, tiny) for y in (sigmoid.numpy(), oracle("sigmoid", x)))
    np.testing.assert_array_max_ulp(*pair, 5)
    assert np.abs(erf.numpy()).max() == sigmoid.numpy().max() == 1
    for host, results in zip(hosts[1:], narrow, strict=True):
        for name, result in zip(IN_FLOAT64, results, strict=True):
            least = None if host.dtype == np.float16 else tiny
            assert_same(result, oracle(name, host), (name, host.dtype), least)
