"""Kernels of CUDA C++ run from their trees where they can, and from their text otherwise."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Source
from devgraph_cpu.compile import cuda


def generated(body, before=""):
    text = f"""{before} __global__ void k(int *y, const int *x, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}\n"""
    return cuda.generate(Source(text, "cuda"))


@pytest.mark.parametrize(
    ("body", "from_trees"),
    [
        ("__shared__ int t; t = i; __syncthreads(); y[i] = t / n;", True),
        ("y[i] = [&] { return i / n; }();", False),
        ("assert(i / n);", False),
        ('printf("%d", i / n);', False),
        ("y[i] = __shfl_xor_sync(~0u, i / n, 1);", True),
        ("y[i] = i % 2 ? __shfl_xor_sync(~0u, i / n, 1) : __shfl_xor_sync(~0u, n, 1);", False),
    ],
)
def test_which_kernels_run_from_their_trees(body, from_trees):
    program = generated(body)
    assert ("dg_group_0" in program.text) == from_trees
    assert program.unchecked_division != from_trees


def test_an_element_wise_kernel_can_run_in_tiles():
    (entry,) = generated("if (i < n) y[i] = x[i];").entries
    assert entry.footprints == ((4, 0, True), (4, 0, False))
    (entry,) = generated("y[i] = last++;", "__device__ int last;").entries
    assert entry.footprints is None
    (entry,) = generated("((int **)y)[i][1] = 1;").entries
    assert entry.footprints is None


SOURCE = """
__constant__ int step;
namespace counts { __device__ int calls; }
struct Span { int *start; bool twice; };
__global__ void by_trees(char first, Span span, int *out) {
    span.start[threadIdx.x] = first + step * (span.twice ? 2 : 1);
    *out = ++counts::calls;
}
__global__ void by_text(int *out, long n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    out[i] = [] { return counts::calls + 1; }();
}
template <int N> __global__ void checked(int *out) {
    static_assert(N > 0, "N must be positive");
    *out = N;
}
"""


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile(SOURCE, language="cuda")


def test_both_kinds_share_the_programs_variables(cpu, program):
    data, calls, seen = (cpu.zeros(size, np.int32) for size in (1, 1, 8))
    address = np.from_dlpack(data).ctypes.data
    span = np.array((address, True), np.dtype("u8,?", align=True))[()]
    b = dg.GraphBuilder(cpu)
    constants = {"step": np.int32([10])}
    first = b.add_kernel(program["by_trees"], 3, span, calls, grid=1, block=1, constants=constants)
    b.add_kernel(program["by_text"], seen, 5, grid=2, block=4, deps=[first])
    b.build().replay()
    assert [each.numpy().tolist() for each in (data, calls, seen)] == [[23], [1], [2] * 5 + [0] * 3]


def test_the_compiler_still_judges_an_instance_that_is_read(program):
    with pytest.raises(dg.CompileError, match=r":15:.*N must be positive"):
        program["checked<0>"]


MISSING_LANES = """__global__ void k(float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 1;
    for (int by = 16; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by);
    if (threadIdx.x % 32 > 20) return;
    y[i] = sum + __shfl_down_sync(~0u, 1000.0f, 1);
}"""


@pytest.mark.slow
def test_a_shuffle_from_a_thread_that_has_ended_or_does_not_exist_gives_zero(cpu):
    assert "dg_group_0" in cuda.generate(Source(MISSING_LANES, "cuda")).text
    kernel = cpu.compile(MISSING_LANES, language="cuda")["k"]
    for block, n in (64, 128), (64, 70), (40, 80), (5, 8):
        y = cpu.zeros(2 * block)
        cpu.launch(kernel, y, n, grid=2, block=block)
        for first in (b * block + warp for b in (0, 1) for warp in range(0, block, 32)):
            lanes = max(min(32, block - first % block, n - first), 0)
            if lanes:
                assert y.numpy()[first] == lanes + 1000
                assert y.numpy()[first + min(lanes, 21) - 1] < 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "value"),
    [
        ("struct A { __device__ int f(), x; };", "sizeof(A) + 5"),
        (
            """namespace n { __device__ int f(int) { return 9; } __device__ int g() { return 0; } }
            __device__ int f(double) { return 1; }
            using n::f, n::g;""",
            "f(1)",
        ),
        (
            "namespace std { __device__ int max(short, short) { return 9; } } using namespace std;",
            "max(short(0), short(1))",
        ),
    ],
)
def test_every_name_in_a_list_or_an_opened_namespace_counts(cpu, before, value):
    program = cpu.compile(
        f"{before} __global__ void k(int *y) {{ *y = {value}; }}", language="cuda"
    )
    cpu.launch(program["k"], y := cpu.zeros(1, np.int32), grid=1, block=1)
    assert y.numpy() == 9
