"""Whole .cu files and `kernels=`, on every device that takes them: `cpu` and `opencl` too."""

import numpy as np
import pytest

import devgraph as dg

takes_cuda = pytest.mark.devgraph_only(where=lambda device: "cuda" in device.languages)

HEADER = """#pragma once
#include <cstdlib>
#include <iostream>
#include <cublas_v2.h>
#define CHECK(call) check(call, __FILE__, __LINE__)
inline void check(cudaError_t status, const char *file, int line) {
    if (status) std::cerr << file << ":" << line << std::endl, exit(1);
}
const float BASE = 1.5f;
const float TWICE = 2 * BASE;
constexpr int triple(int x) { return 3 * x; }
struct Point {
    float x, y;
    Point(const std::string &text);
    __host__ __device__ Point(float x, float y) : x(x), y(y) {}
    __device__ float sum() const { return x + y; }
    void print() const { std::cout << x; }
};
"""
PROGRAM = """#include <stdio.h>
#include <stdint.h>
#include <float.h>
#include <vector>
#include "common.h"
using namespace std;
static vector<float> results;
int size = 64;
__constant__ float offset;
struct Negate { __device__ float operator()(float x) const { return -x; } };
extern "C" __global__ void fill(float *out,
                                uint32_t size) {
    uint i = threadIdx.x;
    out[i] = Point(i, TWICE).sum() + triple(size) + offset;
#if CUDART_VERSION >= 9000
    if (i == 0) out[0] = fminf(INFINITY, FLT_MAX);
#endif
}
template <class F> __global__ void apply(float *x) { x[threadIdx.x] = F()(x[threadIdx.x]); }
int main() {
    float *out;
    CHECK(cudaMalloc(&out, size * sizeof(float)));
    fill<<<1, size>>>(out, size);
    apply<Negate><<<dim3(1), size, 0>>>(out);
}
"""
FILLED = [np.finfo(np.float32).max, *(np.arange(1, 4) + 3 + 6 + 10)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "common.h").write_text(HEADER)
    (tmp_path / "program.cu").write_text(PROGRAM)
    return tmp_path / "program.cu"


def fill(dev, program):
    out = dev.zeros(4, np.float32)
    dev.launch(program["fill"], out, 2, grid=1, block=4, constants={"offset": np.float32(10)})
    return out


def results(dev, text, count, dtype=np.float64, block=1, **settings):
    out = dev.zeros(count, dtype)
    dev.launch(dev.compile(text, language="cuda", **settings)["k"], out, grid=1, block=block)
    return out.numpy().tolist()


@takes_cuda
def test_a_whole_file_runs(devgraph_device, path):
    program = devgraph_device.compile(path)
    assert list(program) == ["fill"]
    assert [param.name for param in program["fill"].params] == ["out", "size"]
    assert fill(devgraph_device, program).numpy().tolist() == FILLED


@takes_cuda
@pytest.mark.slow
def test_a_stored_program_makes_instances_with_its_files_gone(devgraph_device, path):
    binary = devgraph_device.compile(path).binary
    for file in path.parent.glob("*.*"):
        file.unlink()
    program = devgraph_device.load(binary)
    out = fill(devgraph_device, program)
    devgraph_device.launch(program["apply<Negate>"], out, grid=1, block=4)
    assert (-out.numpy()).tolist() == FILLED


@takes_cuda
@pytest.mark.slow
def test_a_stored_graphs_template_does_not_see_an_edited_header(
    devgraph_device, tmp_path, monkeypatch
):
    dev, b = devgraph_device, dg.GraphBuilder(devgraph_device)
    monkeypatch.chdir(tmp_path)
    (header := tmp_path / "a.h").write_text("#define A 2")
    source = '#include "a.h"\ntemplate <int N> __global__ void k(int *y) { *y = A * N; }'
    kernel = dev.compile(source, language="cuda", include_dirs=[tmp_path])["k<10>"]
    b.add_kernel(kernel, b.param("y", dev.zeros(1, np.int32)), grid=1, block=1)
    b.build().save("graph")
    header.write_text("#define A 3")
    (graph := dg.load("graph", dev)).replay()
    assert graph.params["y"].numpy().tolist() == [20]


@takes_cuda
@pytest.mark.slow
def test_an_edited_header_is_read_again(devgraph_device, path):
    devgraph_device.compile(path)
    path.with_name("common.h").write_text(HEADER.replace("1.5f", "2.5f"))
    assert fill(devgraph_device, devgraph_device.compile(path)).numpy()[1] == FILLED[1] + 2


@takes_cuda
@pytest.mark.slow
def test_errors_keep_the_users_file_and_line(devgraph_device, path):
    header = HEADER.replace("return x + y;", "return x + from_lost;")
    path.with_name("common.h").write_text(header + "#include <lost.h>\n")
    with pytest.raises(dg.CompileError, match=r"(?s)common\.h[:(]16\b.*<lost\.h> was not found"):
        devgraph_device.compile(path)


@takes_cuda
@pytest.mark.slow
def test_the_program_has_only_the_wanted_kernels(devgraph_device, path):
    assert list(devgraph_device.compile(path, kernels=["apply<Negate>"])) == ["apply<Negate>"]
    program = devgraph_device.compile(path, kernels=["fill"])
    assert fill(devgraph_device, program).numpy().tolist() == FILLED
    with pytest.raises(KeyError):
        program["apply<int>"]
    assert devgraph_device.compile(path, kernels=["apply"])["apply<Negate>"].params[0].name == "x"
    with pytest.raises(dg.ArgumentError, match="no kernel 'main'; its kernels: fill, apply"):
        devgraph_device.compile(path, kernels=["main"])


@takes_cuda
@pytest.mark.slow
def test_a_refused_file_names_the_kernels_that_work(devgraph_device):
    text = """__device__ int mistaken() { return undeclared; }
        __global__ void first(int *x) { *x = mistaken(); }
        namespace fine { __global__ void k(int *x) { *x = 1; } }
        __global__ void last(int *x) { *x = unknown; }"""
    with pytest.raises(dg.CompileError, match=r"(?s)undeclared.*kernels=\['fine::k'\]$"):
        devgraph_device.compile(text, language="cuda")
    assert list(devgraph_device.compile(text, language="cuda", kernels=["fine::k"])) == ["fine::k"]
    with pytest.raises(dg.CompileError, match="undeclared"):
        devgraph_device.compile(
            text.replace("mistaken();", "1;").replace("unknown", "2"), language="cuda"
        )


@pytest.mark.slow
def test_a_stored_program_lacks_a_kernel_that_a_wanted_one_calls(devgraph_device):
    text = "kernel void a(global int *x) { *x = 5; } kernel void b(global int *x) { a(x); }"
    binary = devgraph_device.compile(text, kernels=["b"]).binary
    assert list(devgraph_device.load(binary)) == ["b"]


def test_an_image_refuses_only_the_kernel_that_has_it(devgraph_device):
    helper = "int width(read_only image2d_t picture) { return get_image_width(picture); }\n"
    plain = "kernel void plain(global int *x) { *x = 7; }\n"
    peek = "kernel void peek(read_only image2d_t picture, global int *x) { *x = width(picture); }"
    with pytest.raises(dg.Error, match=r"kernels=\['plain'\]$"):
        devgraph_device.compile(helper + plain + peek)
    program = devgraph_device.compile(helper + plain + peek, kernels=["plain"])
    x = devgraph_device.zeros(1, np.int32)
    devgraph_device.launch(program["plain"], x, grid=1, block=1)
    assert (list(program), x.numpy()[0]) == (["plain"], 7)
    assert list(devgraph_device.compile(helper + plain)) == ["plain"]


@takes_cuda
@pytest.mark.slow
def test_device_code_gets_what_the_c_headers_give_unless_it_has_its_own(devgraph_device):
    values = {
        "-INFINITY": -np.inf, "HUGE_VAL": np.inf, "isnan(NAN) != 0": 1, "M_PI": np.pi, "M_E": 3,
        "FLT_EPSILON": 2**-23, "DBL_MAX": np.finfo(float).max, "INT_MIN": -(2**31),
        "UINT_MAX + 1": 0, "INT64_MAX": 2.0**63, "SIZE_MAX": 2.0**64, "sizeof(ushort)": 1,
        "int8_t(-1)": -1, "std::uint16_t(-1)": 65535, "sizeof(uintptr_t)": 8, "std::min(3, 2)": 2,
        "std::max<double>(1, 2.5)": 2.5, "std::sqrt(16.0f)": 4, "std::abs(-2.5)": 2.5,
        "std::numeric_limits<int>::min()": -(2**31), "std::numeric_limits<uint8_t>::max()": 255,
        "std::numeric_limits<float>::lowest()": np.finfo(np.float32).min,
        "std::numeric_limits<double>::infinity()": np.inf, "RAND_MAX": 2**31 - 1,
        "std::is_same_v<int, int> + std::bool_constant<true>() + std::is_integral<int>::value": 3,
        "sqrt(49) + std::pow(2, 3u)": 15, "sizeof(pow(1.f, 2.0)) + sizeof(sqrt(1.f))": 12,
        "sizeof(std::conditional_t<std::is_floating_point_v<char>, int, short>)": 2,
    }  # fmt: skip
    text = f"""#include <algorithm>
        #include <cassert>
        #include <cmath>
        #include <limits>
        typedef char ushort;
        const double M_E = 3;
        __global__ void k(double *out) {{
            assert(out != NULL);
            {"".join(f"*out++ = {value};" for value in values)}
        }}"""
    assert results(devgraph_device, text, len(values)) == list(values.values())


@takes_cuda
@pytest.mark.slow
def test_classes_keep_their_layout_without_the_hosts_methods(devgraph_device):
    text = """struct Base { Base(FILE *file) {} double d; int i; };
        struct Packed : public Base { int j; };
        struct Shape { virtual void show(FILE *file) {} double d; };
        __global__ void k(double *out) { out[0] = sizeof(Packed), out[1] = sizeof(Shape); }
        int main() { k<<<1, 1>>>(0); }"""
    assert results(devgraph_device, text, 2) == [16, 16]


@pytest.mark.slow
def test_nvrtcs_own_macros_choose_the_branches(cuda):
    text = """#include <cuda.h>
        #include <cuda_fp16.h>
        __global__ void k(double *out) {
        #if __CUDA_ARCH__ >= 500 && __CUDACC_VER_MAJOR__ >= 12 && CUDA_VERSION == CUDART_VERSION
        #if defined(__CUDA_FP16_TYPES_EXIST__) && !defined(_WIN32)
            *out = __half2float(__float2half(2049.0f));
        #endif
        #endif
        }
        int main() { k<<<1, 1>>>(0); }"""
    assert results(cuda, text, 1) == [2048]


@pytest.mark.slow
def test_cudas_warps_and_bfloat16_work_on_hip(hip):
    text = """#include <cuda_bf16.h>
        __global__ void k(float *out) {
            float sum = threadIdx.x;
            for (int step = warpSize / 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
            __syncwarp();
            out[threadIdx.x] = sum + __popc(__ballot_sync(~0u, threadIdx.x >= 40));
            if (threadIdx.x) return;
            __nv_bfloat16 one = __float2bfloat16(1), *pair = (__nv_bfloat16 *)&out[65];
            out[64] = __bfloat162float(__float2bfloat16(259.0f)) + (__nv_bfloat16(256) + one);
            atomicAdd(pair + 1, one);
            __nv_bfloat162 both = __floats2bfloat162_rn(0, 1);
            atomicAdd((__nv_bfloat162 *)pair, both += both);
        }"""
    expected = [496] * 32 + [1520 + 24] * 32 + [260 + 256, 3]
    assert results(hip, text, 66, np.float32, block=64) == expected


@pytest.mark.slow
def test_hip_mixes_signs_as_cuda_does_and_reduces_a_struct(hip):
    text = """#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        namespace cg = cooperative_groups;
        struct Pair { int sum; unsigned least; };
        __device__ Pair both(Pair a, Pair b) { return {a.sum + b.sum, min(a.least, b.least)}; }
        __global__ void k(int *out) {
            auto tile = cg::tiled_partition<4>(cg::this_thread_block());
            Pair all = cg::reduce(tile, Pair{int(threadIdx.x), threadIdx.x + 5}, both);
            out[min(-1, threadIdx.x)] = 10 * all.sum + all.least;
        }"""
    assert results(hip, text, 4, np.int32, block=4) == [65] * 4


@pytest.mark.slow
def test_nvidias_library_keeps_its_sized_integers_and_other_traits(cuda):
    text = """#include <cuda/std/cstdint>
        #include <type_traits>
        static_assert(sizeof(cuda::std::int64_t) + sizeof(std::make_unsigned_t<int>) == 12, "");
        __global__ void k(cuda::std::int64_t *out, std::make_unsigned_t<int> n) {}"""
    assert [p.name for p in cuda.compile(text, language="cuda")["k"].params] == ["out", "n"]


@pytest.mark.slow
@takes_cuda
@pytest.mark.parametrize("settings", [{"defines": {"NDEBUG": None}}, {"options": ["-D", "NDEBUG"]}])
def test_ndebug_turns_off_the_compilers_own_assert(devgraph_device, settings):
    dev, source = devgraph_device, "__global__ void k(int *x) { assert(++*x); *x += 2; }"
    kernel = dev.compile(source, language="cuda", **settings)["k"]
    dev.launch(kernel, x := dev.zeros(1, np.int32), grid=1, block=1)
    assert x.numpy() == 2


@takes_cuda
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_header_may_start_with_a_byte_order_mark(devgraph_device, tmp_path, encoding):
    (tmp_path / "value.h").write_bytes("#define VALUE 7\r\n".encode(encoding))
    (tmp_path / "k.cu").write_text('#include "value.h"\n__global__ void k(int *y) { *y = VALUE; }')
    y = devgraph_device.zeros(1, np.int32)
    devgraph_device.launch(devgraph_device.compile(tmp_path / "k.cu")["k"], y, grid=1, block=1)
    assert y.numpy().tolist() == [7]
