"""The backend's half of loading other libraries' kernels, with none of those libraries."""

import numpy as np

import devgraph as dg
from devgraph.backend import ForeignKernel
from devgraph.runtime.program import Program
from devgraph.runtime.signatures import parse_signatures
from tests.gpu.compilers import make_compiler, target_of

HIDDEN = """
extern "C" __global__ void echo(int *out, char small, int n, void *first, void *second) {
    out[0] = small, out[1] = n, out[2] = !first && !second;
}
"""


def test_omitted_parameters_are_dropped_and_null_pointers_added(gpu, vendor):
    signature = "void *gone, int *out, int one, char small, int n"
    kernel = ForeignKernel(
        vendor=vendor,
        params=parse_signatures({"echo": signature})["echo"],
        image=make_compiler(target_of(gpu)).compile(HIDDEN).image,
        target=target_of(gpu).partition(":")[0],
        omitted=frozenset([0, 2]),
        null_pointers=2,
    )
    echo = Program(gpu, gpu._core.queue.driver.adopt({"echo": kernel}))["echo"]
    out, other = gpu.zeros(3, np.int32), gpu.zeros(3, np.int32)
    gpu.launch(echo, None, out, 1, 2, 3, grid=1, block=1)
    assert list(out.numpy()) == [2, 3, 1]
    b = dg.GraphBuilder(gpu)
    args = b.param("out", out), b.param("one", 1), 5, b.param("n", 0)
    b.add_kernel(echo, None, *args, grid=1, block=1)
    b.build().replay(out=other, one=-1, n=6)
    assert list(other.numpy()) == [5, 6, 1]
