"""Signatures, arguments and launch sizes."""

import math

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import (
    BLOCK,
    PAIR,
    assert_holds,
    floats,
    fold,
    optional_kernel,
    raises_naming,
    skip_if_refused,
    skip_without,
    words,
)

MIXED_WIDTHS = "char, ulong and struct arguments"


class Echo:
    """The kernel `echo`, whose `d` is a double or a float, and a buffer for its output."""

    def __init__(self, kernel):
        fields = [("d", kernel.params[2].dtype), ("u", "u8"), ("p", PAIR), ("f", "f4"), ("c", "i1")]
        self.kernel, self.layout = kernel, np.dtype(fields, align=True)
        self.out = kernel.device.zeros(self.layout.itemsize, np.uint8)

    def launch(self, **values):
        self.kernel.device.launch(self.kernel, self.out, *values.values(), grid=1, block=1)

    def assert_stored(self, **values):
        record = self.out.numpy().view(self.layout)[0]
        assert {name: record[name].tobytes() for name in values} == {
            name: np.array(value, self.layout[name]).tobytes() for name, value in values.items()
        }


ONES = {"c": 1, "d": 1.0, "f": 1.0, "u": 1, "p": np.void((1, 1), PAIR)}


@pytest.fixture
def echo(dev, program):
    echo = Echo(optional_kernel(program, "echo", MIXED_WIDTHS))
    # A device with no double may lack other widths too.
    if echo.layout["d"] != np.float64:
        with skip_if_refused(MIXED_WIDTHS):
            echo.launch(**ONES)
            dev.synchronize()
    return echo


def mirrored(array):
    groups = array.reshape(-1, BLOCK)
    return (groups[:, ::-1] + 100 * np.roll(groups, -1, axis=1)).ravel()


def solid_block(kernel):
    """A block with more than one work-item along each axis, as far as the limits allow."""
    wanted = (2, 3, 2) if kernel.max_block >= 12 else (2, 2, 2)
    return tuple(map(min, wanted, kernel.device._core.info.max_block))


def located(grid, block):
    codes = np.zeros([grid[axis] * block[axis] for axis in (2, 1, 0)], np.int32)
    for group in np.ndindex(grid):
        for item in np.ndindex(block):
            x, y, z = np.multiply(group, block) + item
            codes[z, y, x] = int("".join(map(str, group + item)))
    return codes.ravel()


@pytest.mark.quick
def test_a_device_describes_itself(dev):
    assert dg.device(dev.name) is dev
    assert dev.kind in ("gpu", "cpu", "accelerator")
    assert dev.description
    assert dev.languages
    assert dev.max_local_bytes >= 1024
    assert dev.max_param_bytes >= 256


@pytest.mark.quick
def test_signatures_resolve_typedefs_vectors_and_address_spaces(program):
    def signature(name):
        return [(p.kind, p.dtype, p.size, p.lanes, p.const) for p in program[name].params]

    dest, src = ("buffer", "float32", 4, 1, False), ("buffer", "float32", 4, 1, True)
    real, extent = ("value", "float32", 4, 1, False), ("value", "int32", 4, 1, False)
    assert signature("affine") == [dest, src, real, real, extent]
    assert signature("mirror") == [dest, src, ("local", "float32", 4, 1, False)]
    assert signature("locate")[1] == ("buffer", "float32", 16, 4, True)
    for param, name in zip(program["affine"].params, ["dest", "src", "a", "b", "n"], strict=True):
        assert param.name in (name, None)


@pytest.mark.quick
@pytest.mark.parametrize("three", [3, 3.0, np.float64(3), np.int8(3)], ids=repr)
def test_a_scalar_is_converted_to_its_declared_type(dev, calls, three):
    x = dev.asarray(floats(20))
    calls.affine(dev.launch, x, x, three, three, 19)
    assert_holds(x, [*(3 * floats(19) + 3), 19])


@pytest.mark.parametrize("rest", [(1.5,), (2**40,), ("4",), ()], ids=repr)
def test_a_bad_or_missing_scalar_names_the_kernel_the_parameter_and_its_type(dev, program, rest):
    x, n = dev.asarray(floats(4)), program["affine"].params[4]
    with raises_naming(dg.ArgumentError, "affine", n.type, n.name or ""):
        dev.launch(program["affine"], x, x, 2, 2, *rest, grid=1, block=BLOCK)
    assert_holds(x, floats(4))


@pytest.mark.quick
def test_scalars_of_mixed_widths_arrive_exactly(echo):
    values = {"c": -128, "d": 1 / 3, "f": 1 / 3, "u": 2**64 - 1, "p": np.void((-7, 0.1), PAIR)}
    echo.launch(**values)
    echo.assert_stored(**values)


@pytest.mark.quick
def test_a_double_keeps_its_range_and_all_its_digits(dev, program):
    if not dev._core.info.float64:
        skip_without("double precision")
    echo = Echo(optional_kernel(program, "echo", "double arguments"))
    if echo.layout["d"] != np.float64:
        skip_without("double precision")
    values = ONES | {"d": np.nextafter(1e300, 0)}
    echo.launch(**values)
    echo.assert_stored(**values)


@pytest.mark.quick
def test_scalars_of_mixed_widths_are_patched_exactly(b, echo):
    values = dict(ONES)
    params = (b.param(*item) for item in values.items())
    b.add_kernel(echo.kernel, echo.out, *params, grid=1, block=1)
    graph = b.build()
    for patch in [
        {},
        {"c": -3, "d": 0.1, "f": 0.1, "u": 2**63 + 1, "p": np.void((-7, 0.1), PAIR)},
        {"d": 0.0, "f": 0.0},
        {"d": -0.0, "f": -0.0},
        {"d": np.nan, "f": np.nan},
        {"d": 0.0, "f": np.inf},
    ]:
        graph.replay(**patch)
        values |= patch
        echo.assert_stored(**values)


def test_a_buffer_of_the_wrong_dtype_names_both(dev, program, calls):
    x, declared = dev.zeros(4, np.float32), program["affine"].params[1].type
    with raises_naming(dg.ArgumentError, "float64", declared):
        calls.affine(dev.launch, x, dev.zeros(4, np.float64), 1, 1)


def test_a_buffer_of_another_device_names_both(dev, peer, calls):
    with raises_naming(dg.ArgumentError, dev.name, peer.name):
        calls.affine(dev.launch, dev.zeros(4, np.float32), peer.zeros(4, np.float32), 1, 1)


def test_misspelt_names_list_the_right_ones(dev, b, program):
    with raises_naming(dg.ArgumentError, "afine", "affine", "mirror"):
        program["afine"]
    b.add_memset(dev.empty(1, np.int32), b.param("value", 1))
    with raises_naming(dg.ArgumentError, "vlaue", "value"):
        b.build().replay(vlaue=2)
    with raises_naming(dg.UnavailableError, "no_such_backend", dev.name.partition(":")[0]):
        dg.device("no_such_backend")


@pytest.mark.quick
def test_a_kernel_takes_views_that_start_at_any_element(dev, calls):
    x, expected = dev.asarray(floats(80)), floats(80)
    for dest, src in [(1, 40), (32, 3), (0, 33)]:
        calls.affine(dev.launch, x[dest : dest + 9], x[src : src + 9], 2, 1)
        expected[dest : dest + 9] = 2 * expected[src : src + 9] + 1
    assert_holds(x, expected)


@pytest.mark.quick
def test_a_kernel_takes_views_at_odd_byte_offsets(dev, b, program):
    subject = "kernel arguments at odd byte offsets"
    bump_bytes = optional_kernel(program, "bump_bytes", subject)
    expected = np.arange(0, 192, 3, dtype=np.uint8)
    x = dev.asarray(expected)
    b.add_kernel(bump_bytes, b.param("dest", x[9:14]), x[41:46], 5, grid=1, block=BLOCK)
    with skip_if_refused(subject):
        dev.launch(bump_bytes, x[1:6], x[35:40], 5, grid=1, block=BLOCK)
        graph = b.build()
        graph.replay()
        graph.replay(dest=x[19:24], wait=True)
    for dest, src in [(1, 35), (9, 41), (19, 41)]:
        expected[dest : dest + 5] = expected[src : src + 5] + 1
    assert_holds(x, expected)


@pytest.mark.quick
@pytest.mark.parametrize("start", [0, 2], ids=["wholly", "in part"])
def test_a_const_and_a_writable_argument_may_alias(dev, b, calls, start):
    x, apart, expected = dev.asarray(words(8)), dev.zeros(6, np.uint32), words(8)
    dest, src = x[:6], x[start : start + 6]
    calls.fold(dev.launch, dest, src)
    calls.fold(b.add_kernel, dest, b.param("src", src))
    graph = b.build()
    for source in (src, apart, src):
        graph.replay(src=source)
    overlapping = expected[start : start + 6]
    for source in (overlapping, overlapping, np.zeros(6, np.uint32), overlapping):
        fold(expected[:6], source)
    assert_holds(x, expected)


@pytest.mark.quick
def test_local_memory_is_private_to_each_group_also_on_views(dev, b, program):
    size = 64 * BLOCK
    x, y = dev.asarray(floats(size + 1)), dev.zeros(size + 1, np.float32)
    mirror = program["mirror"]
    dev.launch(mirror, y[1:], x[1:], dg.Local(4 * BLOCK), grid=64, block=BLOCK)
    assert_holds(y, [0, *mirrored(floats(size, 1))])

    src, spare = b.param("src", x[:size]), dg.Local(4 * b.param("spare", BLOCK))
    b.add_kernel(mirror, y[:size], src, spare, grid=64, block=BLOCK)
    graph = b.build()
    for start, spare in [(0, BLOCK), (1, 16 * BLOCK), (0, BLOCK)]:
        graph.replay(src=x[start : start + size], spare=spare)
        assert_holds(y[:size], mirrored(floats(size, start)))


@pytest.mark.parametrize(
    ("capability", "options"),
    [("dynamic shared memory", {"shared_bytes": 256}), ("clusters", {"cluster": 2})],
    ids=["shared_bytes", "cluster"],
)
def test_a_launch_option_leaves_results_alone_or_is_refused(dev, b, program, capability, options):
    x, y = dev.asarray(floats(4 * BLOCK)), dev.zeros(4 * BLOCK, np.float32)
    mirror, spare = program["mirror"], dg.Local(4 * BLOCK)
    try:
        dev.launch(mirror, y, x, spare, grid=4, block=BLOCK, **options)
    except dg.UnsupportedError:
        skip_without(capability)
    assert_holds(y, mirrored(floats(4 * BLOCK)))
    dev.memset(y, 0)
    b.add_kernel(mirror, y, x, spare, grid=b.param("grid", 2), block=BLOCK, **options)
    b.build().replay(grid=4)
    assert_holds(y, mirrored(floats(4 * BLOCK)))


def test_too_much_local_memory_gives_the_limit(dev, program):
    x, spare = dev.zeros(BLOCK, np.float32), dg.Local(dev.max_local_bytes + 4)
    with raises_naming(dg.ArgumentError, "mirror", dev.max_local_bytes):
        dev.launch(program["mirror"], x, x, spare, grid=1, block=BLOCK)


@pytest.mark.quick
def test_the_grid_counts_groups_and_the_block_items_on_three_axes(dev, b, program):
    block = solid_block(program["locate"])
    out = dev.zeros(math.prod(block) * 24, np.int32)
    dev.launch(program["locate"], out, None, grid=(3, 2, 4), block=block)
    assert_holds(out, located((3, 2, 4), block))

    grid = b.param("x", 1), b.param("y", 1), b.param("z", 1)
    b.add_kernel(program["locate"], out, None, grid=grid, block=block)
    b.build().replay(x=2, y=4, z=3)
    assert_holds(out, located((2, 4, 3), block))


@pytest.mark.quick
def test_a_vector_pointer_takes_only_aligned_views(dev, program):
    block = solid_block(program["locate"])
    out, origins = dev.zeros(math.prod(block), np.int32), dev.asarray(floats(12))
    dev.launch(program["locate"], out, origins[4:8], grid=1, block=block)
    with raises_naming(dg.ArgumentError, "locate", "align"):
        dev.launch(program["locate"], out, origins[1:5], grid=1, block=block)
    assert_holds(out, located((1, 1, 1), block) + 7)


def test_too_large_a_block_names_the_node_its_place_the_size_and_the_limit(dev, b, program):
    affine, x = program["affine"], dev.zeros(1, np.float32)
    limit = affine.max_block
    with raises_naming(dg.ArgumentError, "step500", "test_kernels.py", limit + 1, limit):
        for i in range(1000):
            block = limit + 1 if i == 500 else BLOCK
            b.add_kernel(affine, x, x, 1, 1, 1, grid=1, block=block, name=f"step{i}")
        b.build()


def test_a_patch_past_a_limit_names_the_node_and_changes_nothing(dev, b, program):
    affine, x = program["affine"], dev.zeros(37, np.float32)
    limit, step = affine.max_block, b.param("step", 1)
    b.add_kernel(affine, x, x, 1, step, 1, grid=1, block=b.param("block", BLOCK), name="bump")
    b.add_memset(x[1 : b.param("stop", 2)], 5, name="pad")
    graph = b.build()
    with raises_naming(dg.ArgumentError, "bump", "test_kernels.py", limit + 1, limit):
        graph.replay(step=10, block=limit + 1)
    with raises_naming(dg.ArgumentError, "pad", "test_kernels.py", 41, 37):
        graph.replay(step=10, stop=41)
    graph.replay()
    assert_holds(x[:3], [1, 5, 0])
