import ml_dtypes
import numpy as np

from devgraph import lazy
from devgraph.runtime import dlpack

DTYPES = [
    np.dtype(code) for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
]
FLOAT16, BFLOAT16 = NARROW = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


def is_float(dtype):
    return dtype.kind == "f" or dtype == BFLOAT16


class BareTensor:
    """Another library's tensor, which offers DLPack and nothing else."""

    def __init__(self, array, bfloat16=False):
        self.array = array
        self.bfloat16 = bfloat16

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.bfloat16:
            dlpack.open_capsule(capsule)[0].code = 4
        return capsule

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def corners(dtype):
    """The values of `dtype` where operations go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        values = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 7, 1 / 7, 1e-20, 1e20, -80, 100]
        return np.array([*values, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    values = {0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max - 1, limits.max, limits.min}
    return np.array(sorted(values | ({-1, -2, -7} if limits.min else set())), dtype)


def sample(shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    if is_float(np.dtype(dtype)):
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(-100, 100, shape).astype(dtype)


def assert_same(actual, expected, what="", tolerance=None):
    """Equal dtype, shape and values. Floats may differ by `tolerance`, by default a few ulp."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype in NARROW:
        # A float32 that is a few ulp off rounds to the same number or to its neighbour.
        limits = ml_dtypes.finfo(expected.dtype)
        rtol, atol = float(limits.eps), tolerance or float(limits.smallest_subnormal)
        rtol, atol = (0, 0) if tolerance == 0 else (rtol, atol)
        actual, expected = actual.astype("f8"), expected.astype("f8")
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=str(what))
        return
    if expected.dtype.kind != "f" or tolerance == 0:
        np.testing.assert_array_equal(actual, expected, err_msg=str(what))
        return
    rtol = tolerance or 16 * np.finfo(expected.dtype).eps
    atol = tolerance or np.finfo(expected.dtype).tiny
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=str(what))


def assert_same_bits(actual, expected, what=""):
    """For floats. Zeros must have the same sign, but any NaN stands for any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert_same(actual, expected, what, tolerance=0)
    assert not ((np.signbit(actual) != np.signbit(expected)) & ~np.isnan(expected)).any(), what


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def near_ties(dtype, source):
    """Numbers of dtype `source`, and the number of the narrow `dtype` that each must round to.

    They are the midpoints of all neighbours in `dtype`, and the next numbers on either side.
    """
    values = every_value(dtype)[: np.array(np.inf, dtype).view(np.uint16) + 1]
    wide = values.astype("f8")
    wide[-1] = 2 * wide[-2] - wide[-3]
    middle, low = (wide[:-1] + wide[1:]) / 2, np.arange(len(wide) - 1)
    if is_float(source):
        middle = middle.astype(source)
        below, above = (np.nextafter(middle, source.type(end)) for end in (0, np.inf))
    else:
        fits = (middle % 1 == 0) & (middle < np.iinfo(source).max)
        middle, low = middle[fits].astype(source), low[fits]
        below, above = middle - source.type(1), middle + source.type(1)
    given = np.concatenate([below, middle, above])
    nearest = values[np.concatenate([low, low + low % 2, low + 1])]
    if source.kind == "u":
        return given, nearest
    return np.concatenate([given, -given]), np.concatenate([nearest, -nearest])


def check(dev, cases, tolerance=None):
    """Run all `cases`, each (name, function, inputs, expected), as one compiled program."""
    hosts = {id(array): array for _, _, inputs, _ in cases for array in inputs}
    arrays = {key: lazy.asarray(array, device=dev) for key, array in hosts.items()}

    @lazy.compile
    def everything(arrays):
        return [function(*(arrays[id(a)] for a in inputs)) for _, function, inputs, _ in cases]

    for (name, _, _, expected), actual in zip(cases, everything(arrays), strict=True):
        assert_same(actual, expected, name, tolerance)


def as_numpy(text, **inputs):
    """A case for `check`: the expression `text`, in which `xp` is either library."""

    def run(xp, *arrays):
        named = dict(zip(inputs, arrays, strict=True))
        return eval(text, {"xp": xp, "np": np, **named})

    hosts = list(inputs.values())
    return text, lambda *arrays: run(lazy, *arrays), hosts, run(np, *hosts)


def kernel_count(compiled, *args):
    return sum(type(node).__name__ == "Kernel" for node in compiled.lower(*args).graph.nodes)
