"""Spells out the `program.binary` of devgraph 0.1.0, which every later release must load and run.

Machine code would fit only one machine, so each backend's test has its compiler make that part.
All the rest is what 0.1.0 wrote for two programs: `reverse` in OpenCL C, and `a::add` with the
template `scale` in CUDA C++. Do not update these to suit a change in devgraph.
"""

import hashlib
import json
import struct

import numpy as np

import devgraph as dg

_INTS = {"type": "int*", "dtype": "int32", "size": 4, "align": 4, "lanes": 1, "const": False}
_Y = {"kind": "buffer", **_INTS, "name": "y"}
_X = {"kind": "buffer", **_INTS, "const": True, "name": "x"}
_TILE = {"kind": "local", **_INTS, "name": "tile"}
_BY = {"kind": "value", **_INTS, "type": "By", "dtype": None, "size": 8, "name": "by"}
KERNELS = {"opencl": {"reverse": [_Y, _X, _TILE, _BY]}, "cuda": {"a::add": [_Y, _X]}}
CUDA = """
#line 1 "<source>"
__constant__ int shift;
namespace a {
__global__ void add(int *y, const int *x) { y[threadIdx.x] = x[threadIdx.x] + shift; }
}
template <class T> __global__ void scale(T *y, T by) { y[threadIdx.x] *= by + shift; }
"""


def binary(backend, language, image):
    header = json.dumps({"backend": backend, "kernels": KERNELS[language]}).encode()
    body = b"DEVGRAPH" + struct.pack("<II", 1, len(header)) + header + image
    return body + hashlib.sha256(body).digest()


def check_reverse(device, data):
    """The kernel reverses each group of four, and adds the second member of its struct."""
    kernel = device.load(data)["reverse"]
    x, y = device.asarray(np.arange(11, dtype=np.int32)), device.zeros(9, np.int32)
    by = np.array((1, 100), np.dtype([("tag", "i1"), ("shift", "i4")], align=True))[()]
    device.launch(kernel, y[1:], x[3:], dg.Local(16), by, grid=2, block=4)
    assert y.numpy().tolist() == [0, 106, 105, 104, 103, 110, 109, 108, 107]
    assert [param.name for param in kernel.params] == ["y", "x", "tile", "by"]


def check_add_and_scale(device, data):
    program, y = device.load(data), device.zeros(4, np.int32)
    b = dg.GraphBuilder(device)
    x = device.asarray(np.arange(4, dtype=np.int32))
    b.add_kernel(program["a::add"], y, x, grid=1, block=4, constants={"shift": np.int32(5)})
    b.add_kernel(program["scale<int>"], y, 5, grid=1, block=4)
    b.build().replay()
    assert y.numpy().tolist() == [50, 60, 70, 80]
