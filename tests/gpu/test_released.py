"""A binary of 0.1.0 holds a table of names, and then the vendor's code."""

import json

from tests import released
from tests.gpu.compilers import make_compiler, target_of

# A `__local` pointer of OpenCL C arrives as an offset into dynamic shared memory.
TRANSLATED = """
struct By { char tag; int shift; };
extern "C" __global__ void reverse_kernel(int *y, const int *x, unsigned offset, By by) {
    extern __shared__ int base[];
    int *tile = base + offset / 4, i = blockIdx.x * blockDim.x + threadIdx.x;
    tile[threadIdx.x] = x[i];
    __syncthreads();
    y[i] = tile[3 - threadIdx.x] + by.shift;
}
"""


def binary(gpu, language, code, **fields):
    target = target_of(gpu)
    table = {
        "binary": None, "target": target, "symbols": {}, "required_blocks": {}, "variables": {},
        "text": None, "options": [], "stateful": False,
    }  # fmt: skip
    image = f"devgraph-gpu 1\n{json.dumps(table | fields)}\n".encode()
    image += make_compiler(target).compile(code).image
    return released.binary(gpu.name.partition(":")[0], language, image)


def test_opencl_c_from_the_first_release_runs(gpu):
    fields = {"symbols": {"reverse": "reverse_kernel"}, "required_blocks": {"reverse": [4, 1, 1]}}
    released.check_reverse(gpu, binary(gpu, "opencl", TRANSLATED, **fields))


def test_cuda_from_the_first_release_runs_and_instantiates(gpu):
    fields = {"symbols": {"a::add": "_ZN1a3addEPiPKi"}, "variables": {"shift": ["shift", True]}}
    data = binary(gpu, "cuda", released.CUDA, text=released.CUDA, **fields)
    released.check_add_and_scale(gpu, data)
