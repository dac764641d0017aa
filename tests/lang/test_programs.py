"""Kernels as users write them, against the same functions run by Python on NumPy's arrays.

Each kernel costs a compile, so one kernel calls several unrelated functions.
"""

import math
from collections import namedtuple

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang
from tests.lang.tables import agree


def run_both(dev, work, size, *args):
    """Calls `work(i, *args)` for each `i`. Returns the device's arrays, and then Python's."""

    @lang.kernel
    def kernel():
        work(lang.global_id(0), given)

    given = tuple(dev.asarray(each) for each in args)
    dev.launch(kernel, size=size)
    with np.errstate(all="ignore"):
        for i in range(size):
            work(i, args)
    return [each.numpy() for each in given], args


def assert_same(got, expected, tolerance=0):
    for place, (a, b) in enumerate(zip(got, expected, strict=True)):
        right = a == b if a.dtype.names else agree(a, b, tolerance)
        assert right.all(), (place, np.argwhere(~right)[:5], a[~right][:5], b[~right][:5])


def sign(x):
    if x < 0:
        return -1
    else:
        return 1


def bisected(keys, wanted):
    low, high = 0, len(keys)
    while True:
        if low >= high:
            return low
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < wanted else (low, middle)


def scaled(x, factor=None):
    if factor is None:
        factor = 3
    return x * factor


def splitmix64(seed):
    z = np.uint64(seed) + 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def pcg(seed):
    state = np.uint32(seed) * 747796405 + 2891336453
    word = (state >> (state >> 28) + 4 ^ state) * 277803737
    return word >> 22 ^ word


def fnv(row):
    state = 0xCBF29CE484222325
    for k in range(len(row)):
        state = (state ^ np.uint64(row[k])) * 0x100000001B3
    return state


SQUARES = tuple(k * k for k in range(2, 400))


def integers(i, arrays):
    out, keys, text = arrays
    n, big = i - 7, splitmix64(i)
    out[i, 0], out[i, 1], out[i, 2] = sign(n), bisected(keys, n), scaled(n) + scaled(n, 10)
    out[i, 3], out[i, 4], out[i, 5] = big >> 1, pcg(i), fnv(text[i]) >> 1
    out[i, 6], out[i, 7], out[i, 8] = min(big, n), min(-1, big), max(big, n) >> 1
    out[i, 9], out[i, 10] = max(-1, big) >> 1, (i, 4) in ((3, 4), (5, 6), (i, n))
    out[i, 11], out[i, 12] = math.gcd(n, 12), math.lcm(n, keys[i])
    out[i, 13], out[i, 14] = math.isqrt(big), math.isqrt(i)
    out[i, 15], out[i, 16] = math.factorial(i), math.perm(9, i)
    out[i, 17], out[i, 18] = math.comb(64, 2 * i + 1), math.comb(5, i)
    out[i, 19] = math.prod(text.shape, start=n)


@pytest.mark.slow
def test_hashes_searches_and_maths_integer_functions(devgraph_device):
    if "Oclgrind" in devgraph_device.description:
        pytest.skip("Oclgrind cannot run `llvm.abs`, which its own compiler makes")
    keys = np.arange(-9, 39, 3, dtype=np.int32)
    text = np.random.default_rng(0).integers(0, 256, (16, 5), np.uint8)
    assert_same(*run_both(devgraph_device, integers, 16, np.zeros((16, 20), np.int64), keys, text))


def test_in_takes_a_long_tuple():
    @lang.kernel
    def is_square(out):
        out[0], out[1] = 399**2 in SQUARES, 5 in SQUARES

    dev = dg.device("cpu")
    dev.launch(is_square, out := dev.zeros(2, bool), size=1)
    assert out.numpy().tolist() == [True, False]


def wrapped(i, arrays):
    out, a, b = arrays
    out[i, 0], out[i, 1] = a[i] % b[i], a[i] // b[i]
    if abs(a[i]) < 2**62:
        below = math.floor(a[i])
        out[i, 2], out[i, 3] = below, math.ceil(a[i])
        out[i, 4], out[i, 5] = round(a[i]), int(a[i])
        out[i, 6] = a[i] - below + below % 2
    out[i, 7], out[i, 8] = math.modf(a[i])
    out[i, 9], out[i, 10] = math.frexp(a[i])
    out[i, 11] = math.isclose(a[i], b[i], rel_tol=0.25) + 2 * math.isclose(a[i], float("inf"))


@pytest.mark.parametrize("real", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_remainders_and_rounded_floats_are_exact(devgraph_device, real):
    real = real if devgraph_device._core.info.float64 else np.float32
    rng, count = np.random.default_rng(0), 3000
    b = (rng.uniform(-1, 4, count) * 10.0 ** rng.integers(-3, 4, count)).astype(real)
    # Multiples of the divisor and their neighbours are where a rounded quotient is wrong.
    a = b * np.rint(rng.normal(size=count) * 2.0 ** rng.integers(0, 60, count) ** 0.9).astype(real)
    a = np.nextafter(a, a * rng.integers(0, 3, count).astype(real))
    a[:1000] = rng.uniform(-3, 3, 1000) * b[:1000]
    a[:9] = 0, -0.0, -0.25, -1e-30, 2.5, math.inf, -math.inf, math.nan, 1e30
    assert_same(*run_both(devgraph_device, wrapped, count, np.zeros((count, 12), real), a, b))


def test_a_rounded_float_needs_no_integer():
    @lang.kernel
    def wrap(x):
        below = math.floor(x[0])
        x[0] -= below + 0.5

    assert "long" not in wrap.source(dg.device("cpu").empty(1))


Vector = namedtuple("Vector", "x y z")
BODY = np.dtype([("alive", "?"), ("at", "f4", 3), ("was", "f4", 3), ("mass", "f4")])
DIRECTIONS, WEIGHTS = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)), (1 / 3, *[1 / 6] * 4)


def moved(a, b, factor):
    return Vector(a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2])


def escape_time(x, y):
    a = b = 0.0
    for count in range(20):  # noqa: B007
        a, b = a * a - b * b + x, 2 * a * b + y
        if a * a + b * b > 4:
            break
    return count


def physics(i, arrays):
    forces, places, bodies, out, grid = arrays
    x, y, z = places[i]
    force = Vector(0, 0, 0)
    for j in range(len(places)):
        if j == i:
            continue
        gap = moved(places[j], (x, y, z), -1)
        force = moved(force, gap, math.dist(gap, (0, 0, 0)) ** -3)
    forces[i] = force
    body = bodies[i]
    body["was"] = body["at"]
    body["at"], body["alive"] = places[i], x > y
    for q in range(len(DIRECTIONS)):
        dx, dy = DIRECTIONS[q]
        out[i, 0] += WEIGHTS[q] * grid[(i - dx) % 8, -dy % 8]
    top = -math.inf
    for k in range(8):
        top = max(top, grid[i, k])
    out[i, 1], out[i, 2] = math.exp(grid[i, 0] - top), escape_time(x - 1, y)


@pytest.mark.slow
def test_vectors_rows_and_tables(devgraph_device):
    rng, bodies = np.random.default_rng(0), np.zeros(8, BODY)
    places, grid = rng.random((8, 3), np.float32), rng.random((8, 8), np.float32)
    bodies["at"] = grid[:, :3]
    arrays = np.zeros_like(places), places, bodies, np.zeros_like(places), grid
    assert_same(*run_both(devgraph_device, physics, 8, *arrays), tolerance=1e-4)


def test_ulp_is_that_of_the_kernels_float_type():
    @lang.kernel
    def steps(x):
        x[lang.global_id(0)] = math.ulp(x[lang.global_id(0)])

    dev, values = dg.device("cpu"), [0, -1, 3e200, np.finfo(float).max, math.inf]
    dev.launch(steps, x := dev.asarray(np.array(values)), size=5)
    assert x.numpy().tolist() == list(map(math.ulp, values))


@pytest.mark.slow
def test_a_check_reports_a_row_of_another_length():
    @lang.kernel
    def fill(rows):
        rows[0] = 1, 2

    dev = dg.device("cpu")
    graph = dg.build(dev, [dg.Kernel(fill, bufs=[dev.zeros((1, 2))], size=1)])
    assert graph.check() == []
    graph.set_buf(0, 0, dev.zeros((1, 3)))
    with pytest.raises(dg.KernelError, match="assert"):
        graph.check()


@pytest.mark.slow
def test_a_check_tests_an_index_again_on_each_path_and_for_each_length():
    @lang.kernel
    def faulty(u, v, way):
        k = lang.global_id(0) + 2
        u[0, k] = u[0, k + 1] if way == 1 else 0
        if way == 2:
            u[0, k + 1] = 1
        if way == 3:
            v[0, k] = 1
        while u[0, k] == 0 and way == 4:
            k += 1

    dev, first = dg.device("cpu"), faulty.__wrapped__.__code__.co_firstlineno
    node = dg.Kernel(faulty, bufs=[dev.zeros((2, 3)), dev.zeros((2, 2))], vals=[0], size=1)
    graph = dg.build(dev, [node])
    assert graph.check() == []
    for way, line, index in [(1, 3, 3), (2, 5, 3), (3, 7, 2), (4, 8, 3)]:
        graph.set_val(0, 0, way)
        with pytest.raises(dg.KernelError, match=f":{first + line}: .* index {index} of axis 1"):
            graph.check()


GROUP, STAGES = 16, 4


def scan(part, item):
    step = 1
    while True:
        if step >= GROUP:
            return part[item]
        lang.barrier()
        before = part[item - step] if item >= step else 0
        lang.barrier()
        part[item] += before
        step *= 2


def bitonic_sort(part, item):
    for stage in range(1, STAGES + 1):
        for bit in range(stage - 1, -1, -1):
            lang.barrier()
            other = item ^ 1 << bit
            if other > item and (part[item] > part[other]) == (item >> stage & 1 == 0):
                part[item], part[other] = part[other], part[item]
    lang.barrier()


def claim(slots, value):
    k = 0
    while lang.atomic_cas(slots, k, -1, value) != -1:
        k += 1


@pytest.mark.slow
def test_a_scan_a_sort_a_histogram_and_a_queue(devgraph_device):
    @lang.kernel
    def groups(sums, ordered, counts, slots, x):
        group, item = lang.group_id(0), lang.local_id(0)
        if group >= len(x):
            return
        part = lang.local_array(GROUP, x.dtype)
        part[item] = x[group, item]
        sums[group, item] = scan(part, item)
        lang.barrier()
        part[item] = x[group, item]
        bitonic_sort(part, item)
        ordered[group, item] = part[item]
        lang.atomic_add(counts, x[group, item] % 4, 1)
        claim(slots, x[group, item])

    dev, x = devgraph_device, np.random.default_rng(0).integers(0, 99, (2, GROUP), np.int32)
    sums, ordered, counts = (dev.zeros(shape, np.int32) for shape in (x.shape, x.shape, 4))
    slots = dev.asarray(np.full(x.size, -1, np.int32))
    dev.launch(groups, sums, ordered, counts, slots, dev.asarray(x), grid=3, block=GROUP)
    got = sums.numpy(), ordered.numpy(), counts.numpy(), np.sort(slots.numpy())
    assert_same(got, (x.cumsum(1), np.sort(x), np.bincount(x.ravel() % 4), np.sort(x, None)))
