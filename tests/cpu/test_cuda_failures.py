"""CUDA C++ kernels that fail an assert, or whose warps cannot meet."""

import numpy as np
import pytest

import devgraph as dg

SOURCE = """#include <assert.h>
__device__ int checked(int x) {
    assert(x >= 0 &&
           "a \\"size\\"");
    return x;
}
__global__ void plain(int *y, const int *x) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[checked(x[i])] = 1;
}
__global__ void waiting(int *y, const int *x) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    __syncthreads();
    y[checked(__shfl_xor_sync(~0u, __shfl_xor_sync(~0u, x[i], 1), 1))] = 1;
    __syncthreads();
}
__global__ void trapped() { if (threadIdx.y == 2 && blockIdx.z) __trap(); }
__global__ void stuck(unsigned low, unsigned high) {
    if (threadIdx.x < 48)
        __syncwarp(threadIdx.x % 32 < 8 ? low : high);
    __syncthreads();
}
"""
N = 1 << 14


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile(SOURCE, language="cuda")


@pytest.mark.parametrize("name", ["plain", "waiting"])
def test_a_failed_assert_names_its_place_and_leaves_the_graph_usable(cpu, program, name):
    good, bad = np.arange(N, dtype=np.int32), np.arange(N, dtype=np.int32)
    y, after = cpu.zeros(N, np.int32), cpu.zeros(N, np.int32)
    builder = dg.GraphBuilder(cpu)
    x = builder.param("x", cpu.asarray(good))
    builder.add_kernel(program[name], y, x, grid=N // 64, block=64)
    builder.add_copy(after, y)
    graph = builder.build()
    for at in (5, N - 27, N // 2 + 33):
        # An index this far out would crash the process if the thread went on.
        bad[:], bad[at] = good, -(2**30)
        message = (
            f'<source>:3: assert(x >= 0 && "a \\"size\\"") failed '
            f"in block ({at // 64}, 0, 0), thread ({at % 64}, 0, 0)"
        )
        cpu.memset(after, 0)
        with pytest.raises(dg.KernelError) as replayed:
            graph.replay(x=cpu.asarray(bad))
        with pytest.raises(dg.KernelError) as launched:
            cpu.launch(program[name], y, cpu.asarray(bad), grid=N // 64, block=64)
        assert message in str(replayed.value)
        assert message in str(launched.value)
        assert not after.numpy().any()
        cpu.memset(y, 0)
        graph.replay(x=cpu.asarray(good))
        assert after.numpy().all()


def test_a_trap_is_a_kernel_error(cpu, program):
    with pytest.raises(dg.KernelError, match=r":17: __trap .* \(0, 0, 1\), thread \(0, 2, 0\)"):
        cpu.launch(program["trapped"], grid=(1, 1, 2), block=(1, 3))


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (2**32 - 1, 2**32 - 1, "wait elsewhere .lanes 0xffff0000 of warp 1"),
        (0x1FF, 2**32 - 1, "wait elsewhere"),
        (0x7F, 0xFFFFFF00, "leaves out a thread that calls it .lanes 0x00000080 of warp 0"),
        (0, 0, "is 0"),
    ],
)
def test_a_mask_that_cannot_be_met_is_an_error_and_no_hang(cpu, program, low, high, words):
    with pytest.raises(dg.KernelError, match=f"<source>:20: the mask .*{words}"):
        cpu.launch(program["stuck"], low, high, grid=100, block=64)
    cpu.launch(program["stuck"], 0xFF, 0xFFFFFF00, grid=100, block=48)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "settings"),
    [
        ("#define NDEBUG\n#include <assert.h>\n", {}),
        ("#include <assert.h>\n", {"defines": {"NDEBUG": 1}}),
        ("", {"defines": {"NDEBUG": 1}}),
        ("", {"options": ["-DNDEBUG"]}),
        ("", {"options": ["-D", "NDEBUG=1"]}),
    ],
)
def test_ndebug_turns_asserts_off_in_launches_by_size_and_checks(cpu, first, settings):
    source = f"""{first}__global__ void k(int *x) {{
        x += blockIdx.x * blockDim.x + threadIdx.x; assert(++*x == 9); *x += 2; }}"""
    kernel, x = cpu.compile(source, language="cuda", **settings)["k"], cpu.zeros(4, np.int32)
    cpu.launch(kernel, x, grid=1, block=1)
    builder = dg.GraphBuilder(cpu)
    builder.add_kernel(kernel, x, size=3, block=2)
    assert not builder.build().check()
    assert x.numpy().tolist() == [4, 2, 2, 0]
