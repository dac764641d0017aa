import numpy as np

from devgraph import lazy
from devgraph.runtime import dlpack

DTYPES = [
    np.dtype(code) for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
]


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
    if dtype.kind == "f":
        values = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 7, 1 / 7, 1e-20, 1e20, -80, 100]
        return np.array([*values, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    values = {0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max - 1, limits.max, limits.min}
    return np.array(sorted(values | ({-1, -2, -7} if limits.min else set())), dtype)


def sample(shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(-100, 100, shape).astype(dtype)


def assert_same(actual, expected, what="", tolerance=None):
    """Equal dtype, shape and values. Floats may differ by `tolerance`, by default a few ulp."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind != "f" or tolerance == 0:
        np.testing.assert_array_equal(actual, expected, err_msg=str(what))
        return
    rtol = tolerance or 16 * np.finfo(expected.dtype).eps
    atol = tolerance or np.finfo(expected.dtype).tiny
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=str(what))


def check(dev, cases, tolerance=None):
    """Run all `cases`, each (name, function, inputs, expected), as one compiled program."""
    hosts = {id(array): array for _, _, inputs, _ in cases for array in inputs}
    arrays = {key: lazy.asarray(array, device=dev) for key, array in hosts.items()}

    @lazy.compile
    def everything(arrays):
        return [function(*(arrays[id(a)] for a in inputs)) for _, function, inputs, _ in cases]

    for (name, _, _, expected), actual in zip(cases, everything(arrays), strict=True):
        assert_same(actual, expected, name, tolerance)


def kernel_count(compiled, *args):
    return sum(type(node).__name__ == "Kernel" for node in compiled.lower(*args).graph.nodes)
