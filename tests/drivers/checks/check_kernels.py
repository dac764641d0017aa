"""Twins give real numbers, and images give the limits."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.drivers import control
from tests.drivers.checks.fixtures import driver, on_cuda, on_hip, refused

PUT = 'extern "C" __global__ void put(int* out, int index, int value) { out[index] = value; }'


def test_arguments_land_at_the_images_offsets(gpu, kernel):
    out = gpu.allocate(8)
    mixed = np.array((2, 0.5), np.dtype([("tag", "i1"), ("weight", "f8")], align=True))
    vector = np.array([0, 0, 0, 40], np.float32)
    gpu.launch(kernel("mixed"), np.int8(1), mixed, np.int16(300), vector, out)
    assert gpu.read(out, 1, np.float64) == [21343.5]


def test_barriers_order_both_kinds_of_shared_memory(gpu, kernel):
    x = gpu.upload(range(128))
    gpu.launch(kernel("reverse"), x, grid=2, block=64, shared=256)
    assert gpu.read(x, 128) == [*range(64, 0, -1), *range(128, 64, -1)]


def test_warps_exchange_values(gpu, kernel):
    x = gpu.upload(range(128))
    gpu.launch(kernel("warp_sums"), x, block=128)
    assert gpu.read(x, 128)[::32] == (np.arange(128).reshape(4, 32).sum(1) + 64).tolist()


def test_templates_and_overloads_go_by_lowered_name(gpu, kernel, program):
    x, y = gpu.upload([1, 2], np.int16), gpu.allocate(4)
    gpu.launch(kernel(program.scale), x, block=2)
    gpu.launch(kernel("_Z10overloadedPf"), y)
    assert (gpu.read(x, 2, np.int16), gpu.read(y, 1, np.float32)) == ([3, 6], [2.0])
    with refused("no such kernel", 500):
        kernel("scale")


def test_each_module_has_its_own_variables(gpu, program):
    first, second = (gpu.ModuleLoadData(program.image) for _ in range(2))
    table, size = gpu.ModuleGetGlobal(first, b"table")
    gpu.copy(table, gpu.upload([4, 9, 16, 25], np.float32), size)
    out = gpu.allocate(16)
    gpu.launch(gpu.function(first, "use_globals"), out, block=4)
    assert gpu.read(out, 4, np.float32) == [2, 3, 4, 5]
    totals = [gpu.ModuleGetGlobal(module, b"_ZN5state5totalE")[0] for module in (first, second)]
    assert [gpu.read(total, 1) for total in totals] == [[9], [5]]
    with refused("past the end"):
        gpu.copy(table, gpu.allocate(20), 20)


def test_halves_vectors_and_math_are_there(gpu, kernel):
    x = gpu.upload([683, 0.25], np.float32)
    gpu.launch(kernel("library"), x)
    assert gpu.read(x, 2, np.float32) == [2048, pytest.approx(0.75)]


def test_division_by_zero_does_not_trap(gpu, kernel):
    x = gpu.upload([1, 0, 0, 0])
    gpu.launch(kernel("divide"), x)
    assert gpu.read(x, 4)[3] == 7


def test_an_image_runs_in_a_process_that_did_not_compile_it(program, tmp_path):
    (tmp_path / "image").write_bytes(program.image)
    script = f"""
from tests.drivers.checks.bindings import {driver.vendor.title()} as Bindings
gpu = Bindings()
gpu.select(0)
x = gpu.allocate(4)
module = gpu.ModuleLoadData(open({str(tmp_path / "image")!r}, "rb").read())
gpu.launch(gpu.function(module, "put"), x, 0, 42)
print(gpu.read(x, 1))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[42]\n"


def test_bad_images_are_refused(gpu):
    with refused("not an image", 200):
        gpu.ModuleLoadData(b"no image at all\0")
    image, _ = gpu.compile(PUT, target=gpu.other_target)
    with refused("another architecture", 209):
        gpu.ModuleLoadData(image)


@on_cuda
def test_ptx_runs_on_a_driver_that_is_new_enough(gpu):
    image, _ = gpu.compile(PUT, output="PTX")
    x = gpu.allocate(4)
    gpu.launch(gpu.function(gpu.ModuleLoadData(image), "put"), x, 0, 42)
    assert gpu.read(x, 1) == [42]
    with driver.setting(version=12000), refused("newer driver", 222):
        gpu.ModuleLoadData(image)
    unknown = gpu.function(gpu.ModuleLoadData(b"// By hand\n" + image), "put")
    with refused("no host twin", control.NOT_SUPPORTED):
        gpu.launch(unknown, x, 0, 42)


@pytest.mark.parametrize(
    ("name", "sizes", "reason"),
    [
        ("put", {"grid": 0}, "zero dimension"),
        ("put", {"block": 1025}, "block is too large"),
        ("put", {"grid": 2**31, "block": 2}, "grid"),
        ("put", {"shared": 2**16 + 1}, "shared memory"),
        ("bounded", {"block": 65}, "launch bounds"),
    ],
)
def test_launch_sizes_are_checked(gpu, kernel, name, sizes, reason):
    with refused(reason):
        gpu.launch(kernel(name), gpu.allocate(512), 0, 0, **sizes)


def test_extra_follows_the_vendors_markers(gpu, kernel):
    x = gpu.allocate(4)
    block, size = np.array([x, 9 << 32], np.uint64), np.array([16], np.uint64)
    extra = np.array([1, block.ctypes.data, 2, size.ctypes.data, 0, 0, 0], np.uint64)
    launch = ctypes.CDLL(os.environ["STANDIN_DRIVER"])[gpu.launch_name]
    launch.argtypes = [ctypes.c_uint64] * 11
    head = (int(kernel("put")), 1, 1, 1, 1, 1, 1, 0, 0)
    good, bad = (0, 3) if driver.vendor == "cuda" else (3, 0)
    extra[4] = bad
    assert launch(*head, 0, extra.ctypes.data) == control.INVALID_VALUE
    extra[4] = good
    assert launch(*head, block.ctypes.data, extra.ctypes.data) == control.INVALID_VALUE
    assert launch(*head, 0, extra.ctypes.data) == 0
    assert gpu.read(x, 1) == [9]


@on_cuda
def test_large_shared_memory_needs_the_attribute(gpu, program):
    reverse = gpu.function(gpu.ModuleLoadData(program.image), "reverse")
    names = gpu.api.CUfunction_attribute
    limit, x = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, gpu.upload([1, 2])
    assert gpu.FuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, reverse) == 256
    with refused("shared memory"):
        gpu.launch(reverse, x, block=2, shared=48 << 10)
    with refused("static plus dynamic"):
        gpu.FuncSetAttribute(reverse, limit, 227 << 10)
    gpu.FuncSetAttribute(reverse, limit, 100_000)
    gpu.launch(reverse, x, block=2, shared=100_000)
    assert gpu.read(x, 2) == [3, 2]


@on_hip
def test_device_properties_have_the_bindings_layout(gpu):
    p = gpu.GetDeviceProperties(1)
    assert "gfx942:" in str(p.gcnArchName)
    assert (p.totalGlobalMem, p.sharedMemPerBlock, p.warpSize) == (4 << 30, 64 << 10, 64)
    assert (p.maxThreadsDim[2], p.maxGridSize[0]) == (1024, 2**31 - 1)


def freed(gpu):
    gpu.free(x := gpu.allocate(256))
    return x


def on_other_device(gpu):
    gpu.select(1)
    x = gpu.allocate(256)
    gpu.select(0)
    return x


HOST = np.zeros(1, np.int32)
WILD = {
    "past the end": lambda gpu: (gpu.allocate(256), 64),
    "far before the start": lambda gpu: (gpu.allocate(256), -100_000),
    "null": lambda gpu: (np.uint64(0), 0),
    "freed": lambda gpu: (freed(gpu), 0),
    "pageable": lambda gpu: (np.uint64(HOST.ctypes.data), 0),
    "a peer's": lambda gpu: (on_other_device(gpu), 0),
}


@pytest.mark.parametrize("case", WILD)
def test_a_wild_write_is_a_sticky_error_of_its_device(gpu, kernel, case):
    gpu.launch(kernel("put"), *WILD[case](gpu), 1)
    for call in (gpu.synchronize, lambda: gpu.allocate(4)):
        with refused("earlier fault", control.ILLEGAL_ADDRESS):
            call()
    gpu.select(1)
    assert gpu.read(gpu.upload([3]), 1) == [3]


def test_a_misaligned_write_faults(gpu, kernel):
    gpu.launch(kernel("put"), gpu.allocate(8) + np.uint64(2), 0, 1)
    with refused("earlier fault", 716 if driver.vendor == "cuda" else control.ILLEGAL_ADDRESS):
        gpu.synchronize()


def test_too_little_dynamic_shared_memory_faults(gpu, kernel):
    gpu.launch(kernel("reverse"), gpu.upload(range(64)), block=64, shared=252)
    with refused("earlier fault", control.ILLEGAL_ADDRESS):
        gpu.synchronize()


def test_a_write_into_the_padding_is_a_violation(gpu, kernel):
    x = gpu.allocate(12)
    gpu.launch(kernel("put"), x, 3, 1)
    gpu.synchronize()
    gpu.free(x)
    assert driver.violations() == ["a write went past an allocation of 12 bytes"]
