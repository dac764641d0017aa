"""Sub-groups, against NumPy. tests/opencl/test_portable.py has Intel's runtime."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Source
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.rewrites.inlining import with_barriers_inlined
from devgraph.compiler.rewrites.splitting import split_at_barriers
from devgraph.compiler.rewrites.staging import with_collectives_staged
from devgraph.compiler.write.opencl import write_opencl

# Each result, and its value from a sub-group's `x`, lanes `k` and width `w`. NaN is undefined.
RESULTS = {
    "lane": lambda x, k, w: k,
    "get_sub_group_size()": lambda x, k, w: len(x),
    "get_max_sub_group_size()": lambda x, k, w: w,
    "total(x)": lambda x, k, w: x.sum(),
    "sub_group_reduce_add(1)": lambda x, k, w: len(x),
    "sub_group_reduce_min((long)x << 33) >> 33": lambda x, k, w: x.min(),
    "sub_group_reduce_max((double)x)": lambda x, k, w: x.max(),
    "sub_group_scan_inclusive_add((float)x)": lambda x, k, w: x.cumsum(),
    "sub_group_scan_exclusive_add(x)": lambda x, k, w: x.cumsum() - x,
    "sub_group_scan_inclusive_max((half)x)": lambda x, k, w: np.maximum.accumulate(x),
    "sub_group_scan_exclusive_min((short)x)": (
        lambda x, k, w: np.minimum.accumulate([32767, *x[:-1]])
    ),
    "sub_group_all(x > -90) != 0": lambda x, k, w: (x > -90).all(),
    "sub_group_any(x > 90) != 0": lambda x, k, w: (x > 90).any(),
    "sub_group_broadcast((float4)(0, 1, x, 3), 0).z": lambda x, k, w: x[0],
    "sub_group_shuffle((char)x, get_sub_group_size() - 1 - lane)": lambda x, k, w: x[::-1],
    "sub_group_shuffle_xor((double)x, 1)": lambda x, k, w: picked(x, k ^ 1),
    "sub_group_shuffle_up(x, 2)": lambda x, k, w: picked(x, k - 2),
    "sub_group_shuffle_down(x, 3)": lambda x, k, w: picked(x, k + 3),
    "intel_sub_group_shuffle_down(x, -x, 1)": (
        lambda x, k, w: picked(x, (k + 1) % w) * np.where(k + 1 < w, 1, -1)
    ),
    "intel_sub_group_shuffle_up(-x, x, 1)": (
        lambda x, k, w: picked(x, (k - 1) % w) * np.where(k > 0, 1, -1)
    ),
    "(tile[item] = x, sub_group_barrier(CLK_LOCAL_MEM_FENCE), tile[item - lane])": (
        lambda x, k, w: x[0]
    ),
}
# With only these, cpu splits the kernel. With all of them, it needs fibers.
SPLITTABLE = len(RESULTS) - 3
HEAD = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
int total(int x) { return sub_group_reduce_add(x); }
#define IDS \\
    int item = get_local_id(0) + get_local_size(0) * get_local_id(1); \\
    int items = get_local_size(0) * get_local_size(1), i = get_group_id(0) * items + item; \\
    int n = get_num_groups(0) * items, lane = get_sub_group_local_id(), x = in[i];
"""
CONTROL = """
kernel void ids(global int *out) {
    uint lane = get_sub_group_local_id(), id = get_sub_group_id();
    if (lane < 20) out[get_global_id(0)] = lane + 100 * id + 10000 * get_num_sub_groups();
}
kernel void apart(global int *out, global const int *in) {
    IDS
    local int sums[8];
    for (int k = 0; k < get_sub_group_id(); k++) x += sub_group_broadcast(x, k) & 3;
    if (sub_group_any(x > 95)) x = total(x);
    if (lane == 0) sums[get_sub_group_id()] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_sub_group_id() == 0) out[i] = total(lane < get_num_sub_groups() ? sums[lane] : 0);
}
kernel void tail(global int *out, global const int *in, int count) {
    IDS
    if (i >= count) return;
    out[i] = total(x);
}
kernel void mixed_up(global int *out, global const int *in) {
    IDS
    if (lane < 16) x = sub_group_shuffle_xor(x, 1);
    out[i] = sub_group_reduce_max(x);
}
kernel void order(global float *out, global const float *x) {
    size_t i = get_global_id(0);
    out[i] = sub_group_reduce_add(x[i]);
    out[i + get_global_size(0)] = sub_group_scan_inclusive_add(x[i]);
}
"""


def picked(x, lanes):
    return np.where((lanes >= 0) & (lanes < len(x)), x[lanes.clip(0, len(x) - 1)], np.nan)


def source(*widths, rows=None):
    """A width of 0 is the default."""
    stores = "".join(f"out[{k} * n + i] = {code};\n" for k, code in enumerate([*RESULTS][:rows]))
    return HEAD + "".join(
        f"__attribute__((intel_reqd_sub_group_size({width}))) " * bool(width)
        + f"kernel void all{width}(global int *out, global const int *in) {{\n"
        + f"local int tile[256]; IDS\n{stores}}}\n"
        for width in widths
    )


def inputs(count):
    return np.random.default_rng(count).integers(-100, 100, count, np.int32)


def check_results(device, program, width, block, rows=None):
    items, w = np.prod(block), width or 32
    x = inputs(3 * items)
    out = device.zeros((len(RESULTS), x.size), np.int32)
    device.launch(program[f"all{width}"], out, device.asarray(x), grid=3, block=block)
    parts = [group[at : at + w] for group in x.reshape(3, -1) for at in range(0, items, w)]
    for (code, model), found in [*zip(RESULTS.items(), out.numpy(), strict=True)][:rows]:
        lanes = (np.broadcast_to(model(p, np.arange(p.size), w), p.shape) for p in parts)
        expected = np.concatenate(list(lanes)).astype(float)
        defined = ~np.isnan(expected)
        np.testing.assert_array_equal(found[defined], expected[defined], f"{code} in {block}")


@pytest.mark.slow
@pytest.mark.parametrize("rows", [None, SPLITTABLE])
def test_each_built_in_at_each_width_and_in_partial_sub_groups(translated, rows):
    program = translated.compile(source(0, 1, 8, rows=rows))
    for width in (0, 1, 8):
        for block in (1, 5, 32, 77, 128, (6, 11)):
            check_results(translated, program, width, block, rows)


@pytest.mark.slow
def test_sub_groups_are_written_back(translated):
    program = translated.compile(write_opencl(read_unit(Source(source(16)))))
    check_results(translated, program, 16, 40)


@pytest.fixture
def control(translated):
    return translated.compile(HEAD + CONTROL)


def test_ids_count_within_each_group(translated, control):
    out, item = translated.zeros((5, 72), np.int32), np.arange(72)
    translated.launch(control["ids"], out, grid=5, block=72)
    assert (out.numpy() == (item % 32 < 20) * (item % 32 + 100 * (item // 32) + 30000)).all()


def test_sub_groups_may_take_different_paths_between_barriers(translated, control):
    x = inputs(4 * 128)
    out = translated.zeros((4, 4, 32), np.int32)
    translated.launch(control["apart"], out, translated.asarray(x), grid=4, block=128)
    for group, found in zip(x.reshape(4, 4, 32), out.numpy(), strict=True):
        for index, part in enumerate(group):
            for k in range(index):
                part += part[k] & 3
        expected = sum(part.sum() if (part > 95).any() else part[0] for part in group)
        assert found.tolist() == [[expected] * 32] + [[0] * 32] * 3


def test_work_items_that_a_guard_has_sent_home_are_left_out(translated, control):
    x, out = inputs(128), translated.zeros(128, np.int32)
    translated.launch(control["tail"], out, translated.asarray(x), 75, grid=2, block=64)
    sums = [x[:32].sum()] * 32 + [x[32:64].sum()] * 32 + [x[64:75].sum()] * 11
    assert out.numpy().tolist() == sums + [0] * 53


def test_floats_are_added_in_one_order_everywhere(translated, control):
    x = np.random.default_rng(0).standard_normal((8, 32)).astype(np.float32)
    out = translated.zeros((2, 8, 32), np.float32)
    translated.launch(control["order"], out, translated.asarray(x), grid=4, block=64)
    tree, scan = x, x.copy()
    for step in (1, 2, 4, 8, 16):
        tree = np.add(*np.split(tree, 2, axis=1))
        scan[:, step:] = scan[:, step:] + scan[:, :-step]
    assert (out.numpy()[0] == tree).all()
    assert (out.numpy()[1] == scan).all()


def test_a_kernel_is_split_if_its_whole_group_makes_each_call():
    unit = read_unit(Source(source(0, rows=SPLITTABLE) + CONTROL))

    def splits(kernel):
        kernel, staged, calls = with_collectives_staged(kernel, unit, CallGraph(unit), 256)
        return split_at_barriers(with_barriers_inlined(kernel, staged, calls), calls)

    assert [kernel.name for kernel in unit.kernels if not splits(kernel)] == ["apart", "mixed_up"]


def test_cpu_notices_calls_that_do_not_belong_together():
    cpu = dg.device("cpu")
    kernel, x = cpu.compile(HEAD + CONTROL)["mixed_up"], cpu.zeros((2, 32), np.int32)
    with pytest.raises(dg.KernelError, match=r":29: some work-items .* others call one at line 28"):
        cpu.launch(kernel, x[0], x[1], grid=1, block=32)


def test_a_program_may_define_a_built_in_itself(translated):
    text = """int sub_group_reduce_add(int x) { return 2 * x; }
    int printf(int x) { return x + 1; }
    void assert(int x, global int *to) { *to = x; }
    kernel void k(global int *x) { assert(printf(sub_group_reduce_add(20)), x); }"""
    out = translated.zeros(1, np.int32)
    translated.launch(translated.compile(text)["k"], out, grid=1, block=1)
    assert out.numpy() == 41
