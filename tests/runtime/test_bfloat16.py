"""Buffers of ml_dtypes' bfloat16."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import devgraph as dg
from devgraph import lang
from devgraph.runtime import dlpack


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


def test_a_buffer_is_filled_written_copied_and_read(devgraph_device):
    dev = devgraph_device
    x, y = dev.zeros(3, bfloat16), dev.asarray([1, 2.5, -3], bfloat16)
    assert (x.numpy().dtype, x.numpy().tolist()) == (bfloat16, [0, 0, 0])
    dev.copy(x, y)
    assert x.numpy().tolist() == [1, 2.5, -3]
    x.write([4, 0.5, 6])
    assert x.numpy().tolist() == [4, 0.5, 6]
    for value in (0.1, 3, bfloat16(-2), np.float32(7), np.inf):
        dev.memset(x, value)
        assert x.numpy().tolist() == [float(bfloat16(value))] * 3
    for value in (1e39, "a"):
        with pytest.raises(dg.ArgumentError, match="a number that fits bfloat16"):
            dev.memset(x, value)


def test_it_is_exported_as_bfloat16(cpu):
    x = cpu.asarray([1, 2], bfloat16)
    for options in ({}, {"max_version": (1, 0)}, {"copy": True}):
        tensor, _ = dlpack.open_capsule(_capsule := x.__dlpack__(**options))
        assert (tensor.code, tensor.bits, tensor.shape[0]) == (4, 16, 2)
    assert cpu.from_dlpack(x).dtype == bfloat16


@pytest.mark.slow
def test_pointers_to_it_take_it_and_others_do_not(cpu):
    source = """
    #include <cuda_bf16.h>
    __global__ void scale(__nv_bfloat16 *x, float a) { *x = __float2bfloat16(a * (float)*x); }
    __global__ void clear(short *x) { *x = 0; }"""
    program, x = cpu.compile(source, language="cuda"), cpu.asarray([1.5], bfloat16)
    cpu.launch(program["scale"], x, bfloat16(2), grid=1, block=1)
    b = dg.GraphBuilder(cpu)
    b.add_kernel(program["scale"], b.param("x", x), 3.0, grid=1, block=1)
    b.build().replay()
    assert x.numpy().tolist() == [9]
    with pytest.raises(dg.ArgumentError, match="expected a buffer of int16, got one of bfloat16"):
        cpu.launch(program["clear"], x, grid=1, block=1)


@lang.kernel
def clear(x):
    x[0] = 0


def test_a_python_kernel_refuses_it(cpu):
    with pytest.raises(dg.Error, match="no numbers of dtype bfloat16"):
        cpu.launch(clear, cpu.zeros(1, bfloat16), size=1)
