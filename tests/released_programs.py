"""Programs that the first release compiles, for test_first_release.py. It uses that release's API.

    python tests/released_programs.py DEVICE FILE

writes to FILE the path of the devgraph that ran, and each program's binary and results.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import devgraph as dg

# A binary for `cpu` holds preprocessed text, so this uses many of the language's macros.
OPENCL = """
constant float weights[3] = {1, 2, 3};
kernel void mix_up(global float4 *y, global const float *x, local float *tile, float a) {
    int i = get_local_id(0);
    tile[i] = x[i] + weights[i % 3] + SHIFT;
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 limits = (float4)(M_PI_F, FLT_MAX, isnan(NAN), clamp(i, 1, INT_MAX));
    y[i] = fmin(vload4(i, x).wzyx * a + tile[3 - i], INFINITY) + limits;
}"""
CUDA = """
__constant__ float shift;
namespace a {
__global__ void mix_up(float *y, const float *x) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = fmaxf(x[threadIdx.x], SHIFT);
    __syncthreads();
    atomicAdd(y + threadIdx.x / 2, tile[3 - threadIdx.x] + shift);
}
}
template <class T> __global__ void scale(T *y, T by) { y[threadIdx.x] *= by + shift; }
"""


def results(dev, program, language):
    x, y = dev.asarray(np.arange(17, dtype=np.float32))[1:], dev.zeros(16, np.float32)
    b, sizes = dg.GraphBuilder(dev), {"grid": 1, "block": 4}
    a = b.param("a", 1.0)
    if language == "opencl":
        b.add_kernel(program["mix_up"], y, x, dg.Local(16), a, **sizes)
    else:
        shift = {"shift": np.float32(5)}
        b.add_kernel(program["a::mix_up"], y, x, shared_bytes=16, constants=shift, **sizes)
        b.add_kernel(program["scale<float>"], y, a, **sizes)
    b.build().replay(a=3.0)
    return y.numpy().tolist()


def main(name, file):
    dev, made = dg.device(name), {}
    for language, source in {"opencl": OPENCL, "cuda": CUDA}.items():
        if language in dev.languages:
            program = dev.compile(source, language=language, defines={"SHIFT": 2})
            made[language] = program.binary, results(dev, program, language)
    Path(file).write_bytes(pickle.dumps((dg.__file__, made)))


if __name__ == "__main__":
    main(*sys.argv[1:])
