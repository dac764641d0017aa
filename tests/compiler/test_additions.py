"""What the portable language adds to OpenCL C 1.2: `assert`, float atomics and `long long`."""

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import find_footprints
from devgraph.compiler.analyses.interfaces import parameters
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.read.tokens import tokenize
from devgraph.compiler.write.opencl import write_opencl
from devgraph.compiler.write.opencl_library import driver_prelude

ATOMICS = """#include <assert.h>
#define ALL(x, v) atomic_add(x, v), atomic_sub(x + 1, v), atomic_min(x + 2, v), atom_max(x + 3, v)
#define KERNEL(T) kernel void T##s(global T *out, global T *olds, global int *count) { \\
    local T own[6]; \\
    int i = get_global_id(0), item = get_local_id(0); \\
    if (item < 6) own[item] = 0; \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    assert(atomic_add(count, 1000) < 0 && "it is not evaluated"); \\
    ALL(out, i - 7.5f), ALL(own, item - 2); \\
    olds[i] = atomic_xchg(out + 4, i + 1); \\
    atomic_add(out + 5, i == 3 ? NAN : 1); \\
    atomic_add(count, 1); \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    if (i < 4) out[6 + i] = own[i]; \\
}
KERNEL(float)
KERNEL(double)
"""


def check_atomics(device, text):
    program = device.compile(text)
    for name, dtype in (("floats", np.float32), ("doubles", np.float64)):
        out, olds = device.zeros(10, dtype), device.zeros(512, dtype)
        count = device.zeros(1, np.int32)
        device.launch(program[name], out, olds, count, grid=32, block=16)
        found, total = out.numpy(), (np.arange(512) - 7.5).sum()
        assert found[[0, 1, 2, 3]].tolist() == [total, -total, -7.5, 503.5]
        assert sorted([*olds.numpy(), found[4]]) == list(range(513))
        assert np.isnan(found[5])
        assert found[6:].tolist() == [88, -88, -2, 13]
        assert count.numpy() == 512


def test_float_atomics_lose_no_update(device):
    check_atomics(device, ATOMICS)


@pytest.mark.slow
def test_float_atomics_are_written_back_for_every_compiler(device):
    check_atomics(device, write_opencl(read_unit(Source(ATOMICS))))


@pytest.mark.parametrize(
    "text",
    [
        "kernel void k(global int *x) { atomic_add(x, 1); }",
        "void assert(int x) {} kernel void k(global float *x) { assert(1); }",
        "kernel void k(global float *x) { int assert = 1, atomic_add = 2; }",
        "float atomic_add(global float *x); void f(global float *x) { atomic_add(x); }",
    ],
)
def test_a_program_that_needs_no_prelude_gets_none(text):
    assert driver_prelude(tokenize(text)) == ""


def test_footprints_know_that_an_assert_does_nothing_and_that_an_atomic_writes():
    unit = read_unit(
        Source("""kernel void k(global float *x, global float *y) {
            int i = 2;
            assert(y[i++] = 1);
            atomic_add(x + i, 1);
        }""")
    )
    x, y = find_footprints(unit, unit.kernels[0]).buffers.values()
    assert {(t.offset.constant, t.size, t.writes) for t in x.touches} == {
        (8, 4, False),
        (8, 4, True),
    }
    assert not y.touches


def test_long_long_has_64_bits():
    source = Source("kernel void k(long long a, unsigned long long int b, long signed long c) {}")
    found = parameters(read_unit(source).kernels[0])
    assert [param.dtype for param in found] == ["int64", "uint64", "int64"]


def test_written_kernels_keep_their_lines_and_their_parameters():
    text = """float twice(float x) { return min(x, 1.0f); }
    kernel void k(global const float *restrict min, constant int *k, const int n, local int *rest) {
        local int tile[4];

        if (n) rest[0] = 1;
        else if (k[0]) rest[1] = 2;
    #line 70 "other.h"
        for (;;) { rest[2] = twice(min[0]); break; }
    }"""
    first = read_unit(Source(text, name="mine.cl"))
    second = read_unit(Source(write_opencl(first)))

    def places(unit):
        parts = ir.walk(*unit.functions.values())
        kinds = (ir.FunctionDef, ir.Evaluate, ir.If, ir.Declare, ir.Loop, ir.Return, ir.Element)
        return [part.at for part in parts if isinstance(part, kinds)]

    assert places(second) == places(first)
    assert parameters(second.kernels[0]) == parameters(first.kernels[0])


def test_a_written_name_is_never_that_of_a_macro():
    text = """kernel void turn(global float *out) {
        float M_PI_3 = 1.05f, M_PI_6 = 0.52f, M_PI_8 = 0.39f;
        out[0] = M_PI_3 + M_PI_6 + M_PI_8;
    }"""
    written = write_opencl(read_unit(Source(text)))
    assert "M_PI_2" not in written
    assert write_opencl(read_unit(Source(written))).count("M_PI_") == 6
