"""Launching by size, beyond what the conformance suite asks, and reading a kernel for a rewrite."""

import numpy as np
import pytest
from hypothesis import given

import devgraph as dg
from devgraph.runtime import modules
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import CONTROL, GROUPS, PLAIN, cases, seeded
from devgraph.testing.conformance.support import Calls, compile_kernels

KINDS = PLAIN * 2 + GROUPS + CONTROL
OPENCL = """
kernel void plain(global int *x) { x[get_global_id(0)] += 1; }
kernel void spelled(global int *x) {
    x[get_group_id(0) * get_local_size(0) + get_local_id(0)] += 1;
}
kernel void grouped(global int *x) { x[get_global_id(0)] += 1 + get_group_id(0); }
kernel void strided(global int *x) {
    for (int i = get_global_id(0); i < 9; i += get_global_size(0)) x[i]++;
}
kernel void counts(global int *x) { x[get_global_id(0)] += get_num_groups(0); }
kernel void lanes(global int *x) { x[get_global_id(0)] += sub_group_reduce_add(1); }
kernel void any_axis(global int *x, int axis) { x[0] = get_global_size(axis++); x[1] = axis; }
__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void fixed(global int *x) { x[get_global_id(0)] += 1 + get_local_id(0); }
"""
CUDA = """
template <int N> __global__ void plain(int *x) { x[blockIdx.x * blockDim.x + threadIdx.x] += N; }
__global__ void staged(int *x) {
    extern __shared__ int own[];
    own[threadIdx.x] = 1 + threadIdx.x;
    x[threadIdx.x + blockDim.x * blockIdx.x] += own[threadIdx.x];
}
__global__ void strided(int *x) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 9; i += gridDim.x * blockDim.x) x[i]++;
}
__global__ void votes(int *x) { x[blockIdx.x * blockDim.x + threadIdx.x] += __any_sync(~0u, 1); }
__global__ void asserts(int *x) { assert(x[blockIdx.x * blockDim.x + threadIdx.x] == 1); }
"""


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


@pytest.fixture(scope="module")
def kernels(cpu):
    return cpu.compile(OPENCL)


@pytest.fixture(scope="module")
def cuda(cpu):
    return cpu.compile(CUDA, language="cuda")


def run(kernel, *args, **settings):
    x = kernel.device.zeros(10, np.int32)
    kernel.device.launch(kernel, x, *args, **settings)
    return x.numpy().tolist()


def padded(*values):
    return [*values, *[0] * (10 - len(values))]


def test_the_block_may_be_left_out_where_it_cannot_matter(kernels):
    assert run(kernels["plain"], size=5) == run(kernels["spelled"], size=5) == padded(*[1] * 5)
    assert run(kernels["fixed"], size=5) == padded(1, 2, 3, 4, 1)
    assert run(kernels["grouped"], size=5, block=2) == padded(1, 1, 2, 2, 3)
    with pytest.raises(dg.ArgumentError, match=r"uses its work-group, so .* needs block="):
        run(kernels["grouped"], size=5)


@pytest.mark.slow
def test_the_global_size_is_the_size(kernels):
    assert run(kernels["strided"], size=3, block=2) == padded(*[1] * 9)
    for axis, want in enumerate((3, 5, 7, 1, 1)):
        assert run(kernels["any_axis"], axis, size=(3, 5, 7)) == padded(want, axis + 1)


def test_some_kernels_need_whole_groups(cpu, kernels, cuda):
    for kernel, why in (
        (kernels["counts"], "reads the number of groups"),
        (kernels["lanes"], "has a warp or sub-group operation"),
        (cpu.load(kernels.binary)["plain"], "came as a binary"),
        (cuda["strided"], "reads the number of groups"),
        (cuda["votes"], ""),
        (cuda["asserts"], "has an assert"),
    ):
        with pytest.raises(dg.ArgumentError, match=rf"{why}.* must divide size \(5, 1, 1\)"):
            run(kernel, size=5, block=2)
    assert run(kernels["counts"], size=6, block=2) == padded(*[3] * 6)
    assert run(kernels["counts"], size=(5, 0), block=2) == padded()


@pytest.mark.slow
def test_cuda_kernels_are_masked_too(cpu, cuda):
    assert run(cuda["plain<2>"], size=5) == padded(*[2] * 5)
    assert run(cuda["staged"], size=5, block=2, shared_bytes=8) == padded(1, 2, 1, 2, 1)
    x = cpu.zeros(10, np.int32)
    dg.build(cpu, [dg.Kernel(cuda["staged"], None, 2, [x], size=3, shared_bytes=8)]).replay()
    assert x.numpy().tolist() == padded(1, 2, 1)


@pytest.mark.parametrize("settings", [{}, {"grid": 1, "size": 1}])
def test_a_launch_takes_a_grid_or_a_size(kernels, settings):
    with pytest.raises(dg.ArgumentError, match=r"either grid=.* or size="):
        run(kernels["plain"], block=1, **settings)


def test_nodes_show_the_size_and_can_be_built_again(cpu, kernels):
    x, b = cpu.zeros(10, np.int32), dg.GraphBuilder(cpu)
    b.add_kernel(kernels["plain"], x, size=b.param("n", 3) + 1)
    child = b.build()
    child.replay(n=1)
    (node,) = child.nodes
    assert (node.grid, node.size, node.vals) == (None, (2, 1, 1), ())
    assert "size 2, block" in child.to_dot()
    dg.build(cpu, child.nodes).replay()
    b = dg.GraphBuilder(cpu)
    b.add_graph(child, n=b.param("m", 0))
    parent = b.build()
    parent.replay(m=4)
    assert x.numpy().tolist() == padded(3, 3, 1, 1, 1)
    with pytest.raises(dg.ArgumentError, match="launch size, from parameter 'm'"):
        parent.replay(m=-2)
    with pytest.raises(dg.ArgumentError, match="size is driven by parameter 'm'"):
        parent.set_launch_dims(0, grid=1)


def test_an_edit_of_the_size_is_made_in_place_and_chooses_the_block_again(cpu, kernels):
    x = cpu.zeros(1000, np.int32)
    graph = dg.build(cpu, [dg.Kernel(kernels["plain"], bufs=[x], size=1)])
    graph.set_launch_dims(0, size=999)
    graph.launch()
    assert x.numpy().tolist() == [1] * 999 + [0]
    assert (graph.nodes[0].block, graph.stats.instantiations) == ((256, 1, 1), 1)


def test_a_header_that_has_changed_since_the_compile_is_not_used(cpu, tmp_path):
    (header := tmp_path / "amount.h").write_text("#define AMOUNT 1\n")
    source = '#include "amount.h"\nkernel void k(global int *x) { x[get_global_id(0)] = AMOUNT; }'
    kernel = cpu.compile(source, include_dirs=[tmp_path])["k"]
    header.write_text("#define AMOUNT 2\n")
    assert run(kernel, size=4, block=2) == padded(1, 1, 1, 1)
    with pytest.raises(dg.ArgumentError, match="must divide"):
        run(kernel, size=3, block=2)


@pytest.mark.slow
def test_a_source_that_asks_for_the_compilers_features_is_left_alone(cpu, tmp_path):
    (tmp_path / "asks.h").write_text(asks := "#ifdef __has_builtin\n#endif\n")
    for head in (asks, '#include "asks.h"\n'):
        kernel = cpu.compile(head + "kernel void k(global int *x) {}", include_dirs=[tmp_path])["k"]
        with pytest.raises(dg.ArgumentError, match="cannot read"):
            run(kernel, size=3, block=2)


@pytest.mark.parametrize("refusal", [dg.CompileError, dg.LimitError, dg.UnsupportedError])
def test_a_kernel_runs_as_it_is_if_the_backend_refuses_its_rewrites(cpu, monkeypatch, refusal):
    def refuse(*args):
        raise refusal("too much")

    kernel, x = cpu.compile(OPENCL)["plain"], cpu.zeros(10, np.int32)
    monkeypatch.setattr(modules, "compile_module", refuse)
    with pytest.raises(dg.ArgumentError, match=r"too much.* must divide"):
        run(kernel, size=3, block=2)
    with pytest.warns(RuntimeWarning, match="runs unchecked.*too much"):
        assert dg.build(cpu, [dg.Kernel(kernel, None, 2, [x], size=4)]).check() == [0]
    assert x.numpy().tolist() == padded(1, 1, 1, 1)


@pytest.mark.slow
def test_a_rewrite_takes_the_branches_that_the_device_took(devgraph_device):
    kernel = devgraph_device.compile("""
        kernel void k(global int *x) {
            int found = 0;  // This differs between devices.
        #if __OPENCL_VERSION__ > 120
            found += 1;
        #endif
        #if defined(cl_khr_fp64) && !defined(NOWHERE)
            found += 2;
        #endif
        #if FP_ILOGB0 < 0
            found += 4;
        #endif
        #ifdef __clang__
            found += 8;
        #endif
            x[get_global_id(0)] = found;
        }""")["k"]
    assert run(kernel, size=3) == run(kernel, grid=3, block=1) != padded()


@pytest.mark.slow
@pytest.mark.devgraph_only(where=lambda device: "cuda" in device.languages)
def test_a_rewrite_of_cuda_sees_the_macros_of_the_headers(devgraph_device):
    source = """
        #include <cuda_runtime.h>
        #include <limits.h>
        __global__ void k(int *x) {
            int found = 1;
        #if CUDA_VERSION >= 9000
            found += 2;
        #endif
        #if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 500
            found += 4;
        #endif
        #if INT_MAX > 65536
            found += 8;
        #endif
            x[blockIdx.x * blockDim.x + threadIdx.x] = found;
        }"""
    kernel = devgraph_device.compile(source, language="cuda")["k"]
    assert run(kernel, size=3) == run(kernel, grid=3, block=1) != padded()


class BySize(Calls):
    """Launches folds by size, with spare work-items in the last group."""

    def fold(self, launch, dest, src, salt, grid, **options):
        def by_size(kernel, *args, grid, block, **settings):
            return launch(kernel, *args, size=grid, block=3, **settings)

        return super().fold(by_size, dest, src, salt, grid=grid, **options)


@pytest.mark.slow
@seeded(16)
@given(cases(KINDS, KINDS, PLAIN, edges=("context", "inferred", "listed"), length=(3, 6)))
def test_launches_by_size_keep_the_law(devgraph_device, case):
    calls = BySize(compile_kernels(devgraph_device))
    checks.check_builder(devgraph_device, calls, case)
    checks.check_cached(devgraph_device, calls, case, threads=2)


@pytest.mark.slow
def test_a_rewrite_keeps_the_width_of_long_long(devgraph_device):
    source = """kernel void k(global int *x) {
        x[get_global_id(0)] = sizeof(1LL);  // This differs between devices.
    }"""
    kernel = devgraph_device.compile(source)["k"]
    assert run(kernel, size=2, block=1) == run(kernel, grid=2, block=1) != padded()
