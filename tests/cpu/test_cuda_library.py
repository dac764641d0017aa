"""The names that CUDA C++ gets on `cpu`, and what becomes of a program's own."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import devgraph as dg

OWN = """
typedef float half;
typedef unsigned char uint;
struct __half { char bytes[3]; };
enum { M_E = 5, SHRT_MAX };
__device__ const int warpSize = 64, clock = 7;
__device__ int assert(int x) { return x + 1; }
__device__ int exp10f(double) { return 9; }
__device__ int __float2int_rn(double) { return 10; }
template <class T> __device__ int __shfl_down(T, int) { return 11; }
template <class T> __device__ int __brev(T) { return 12; }
namespace mine { __device__ int hsqrt(float) { return 13; } __device__ int free = 14; }
using namespace mine;
namespace std { __device__ int min(int, int) { return 15; } }
__device__ int atomicAdd(__nv_bfloat16 *, __nv_bfloat16) { return 16; }
// These two add to the built-ins, which stay.
__device__ float2 __shfl_sync(unsigned mask, float2 v, int lane) {
    return make_float2(__shfl_sync(mask, v.y, lane), 0);
}
__device__ int __ldcs(const float3 *) { return 18; }
__global__ void k(int *out) {
    __nv_bfloat16 b = 1.0f;
    const int values[] = {
        sizeof(uint), assert(1), sizeof(__half), sizeof(half), M_E, SHRT_MAX, clock, warpSize / 8,
        exp10f(1.0f), __float2int_rn(1.0f), __shfl_down(1, 1), __brev(1u), hsqrt(1), free,
        std::min(1, 2), atomicAdd(&b, b), int(__shfl_sync(1, make_float2(0, 17), 0).x),
        __ldcs((float3 *)out), 19 + __ldcs(out), std::max(1, 20), int(umin(21, 22))};
    for (int value : values) *out++ = value;
}
"""
GIVEN = {
    "CUDART_VERSION / 1000 + __CUDACC_VER_MAJOR__": 24,
    "M_E + M_SQRT2 + M_2_PI": np.e + 2**0.5 + 2 / np.pi,
    "CUDART_PI_F": np.float32(np.pi),
    "-CUDART_INF_F": -np.inf,
    "SHRT_MIN + UCHAR_MAX + FLT_MANT_DIG": -(2**15) + 255 + 24,
    "INT64_MIN": -(2**63),
    "UINT32_MAX + 1": 0,
    "SIZE_MAX": 2.0**64,
    "sizeof(ushort) + sizeof(uint) + offsetof(double4, w)": 30,
    "std::numeric_limits<float>::lowest()": np.finfo(np.float32).min,
    "std::numeric_limits<short>::min() + std::numeric_limits<std::uint8_t>::max()": -32513,
    "std::min(1.5, 2.0) + std::sqrt(4.0) + std::clamp(9, 0, 3)": 6.5,
    "std::is_same_v<std::conditional_t<std::is_integral<char>::value, int, void>, int>": 1,
}
PATHS = """
__device__ unsigned ask(bool skip) {
    if (skip) return 0;
    return __activemask();
}
__global__ void k(unsigned *out) {
    const int t = threadIdx.x;
    out += 11 * t;
    if (t == 31) return;
    if (t % 2) out[0] = ask(false); else if (t % 4) out[0] = ask(false); else out[0] = ask(false);
    out[1] = __activemask();
#pragma unroll
    for (int pass = 0; pass < 3; pass++)
        if (t % 3 == pass) out[2] = ask(false);
    int left = t / 8;
    while (left--) out[3] = __activemask();
    out[4] = __activemask();
    out[5] = ask(t < 4), out[6] = ask(t >= 8);
    switch (t / 16) {
    case 0: out[7] = ask(false); break;
    default: out[7] = ask(false);
    }
    do {
        if (t < 2) continue;
        out[8] = __activemask();
    } while (false);
    if (t < 16) __syncwarp(0xffff);
    out[9] = __activemask();
    __syncthreads();
    out[10] = __activemask();
}
"""


def test_a_programs_own_names_win(cpu):
    out = cpu.zeros(21, np.int32)
    cpu.launch(cpu.compile(OWN, language="cuda")["k"], out, grid=1, block=1)
    assert out.numpy().tolist() == list(range(1, 22))


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        """using namespace cooperative_groups;
        struct plus { int value = 3; };
        __global__ void reduce(int *x) {
            *x = plus().value + tiled_partition<4>(this_thread_block()).size();
        }""",
        """namespace cg = cooperative_groups;
        __device__ int plus = 3;
        __global__ void reduce(int *x) { *x = plus + cg::plus<int>()(1, 3); }""",
        """namespace std {} using namespace std;
        template <class T> __device__ void swap(T &a, T &b) { a = b = 7; }
        __global__ void reduce(int *x) { swap(*x, *x); }""",
        """using namespace std;
        __global__ void reduce(int *x) { *x = min(numeric_limits<int>::max(), 7); }""",
        """namespace a { typedef short uint32_t; } namespace b = a; using namespace b;
        __global__ void reduce(int *x) { int half = 5; *x = half + sizeof(uint32_t); }""",
        """__global__ void reduce(int *x) {
            __shared__ alignas(64) char a[1]; __shared__ alignas(double2) char b[1];
            *x = __alignof(a) / __alignof(b) + 3;
        }""",
    ],
)
def test_names_beside_the_librarys_namespaces(cpu, source):
    x = cpu.zeros(1, np.int32)
    cpu.launch(cpu.compile(source, language="cuda")["reduce"], x, grid=1, block=1)
    assert x.numpy()[0] == 7


def test_the_headers_constants_and_types_are_there(cpu):
    lines = "".join(f"*out++ = {text};\n" for text in GIVEN)
    source = f"#if CUDART_VERSION >= 9000\n__global__ void k(double *out) {{\n{lines}}}\n#endif"
    out = cpu.zeros(len(GIVEN), np.float64)
    cpu.launch(cpu.compile(source, language="cuda")["k"], out, grid=1, block=1)
    assert out.numpy().tolist() == list(GIVEN.values())


@pytest.mark.slow
def test_only_an_instance_need_name_half(cpu):
    program = cpu.compile(
        "template <class T> __global__ void k(T *x) { *x += *x; }", language="cuda"
    )
    x = cpu.asarray(np.float16([1.5]))
    cpu.launch(program["k<half>"], x, grid=1, block=1)
    assert x.numpy()[0] == 3


@pytest.mark.slow
def test_the_active_lanes_are_those_on_one_path(cpu):
    out, t = cpu.zeros((32, 11), np.uint32), np.arange(31)
    cpu.launch(cpu.compile(PATHS, language="cuda")["k"], out, grid=1, block=32)
    for lane, row in enumerate(out.numpy().tolist()[:31]):
        ways = np.where(t % 2, 1, t % 4)
        together = [
            ways == ways[lane], t >= 0, t % 3 == lane % 3, (t >= lane // 8 * 8) & (lane >= 8),
            t >= 0, (t >= 4) & (lane >= 4), (t < 8) & (lane < 8), t // 16 == lane // 16,
            (t >= 2) & (lane >= 2), t >= 0, t >= 0,
        ]  # fmt: skip
        assert row == [(1 << t[each]).sum() for each in together]


def test_a_warning_comes_from_the_cache_and_from_a_binary_too(cpu):
    source = "__global__ void k(float *x) {\n    atomicMax(x, 2.5f);\n}"
    expected = "<source>:2: .*NVRTC has no atomicMax"
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=expected) as caught:
            program = cpu.compile(source, language="cuda")
        # The nearest caller outside devgraph is the recorder of kernels, if that is on.
        assert [Path(each.filename).parents[1] for each in caught] == [Path(__file__).parents[1]]
    with pytest.warns(RuntimeWarning, match=expected):
        kernel = cpu.load(program.binary)["k"]
    x = cpu.zeros(1, np.float32)
    cpu.launch(kernel, x, grid=1, block=1)
    assert x.numpy()[0] == 2.5


@pytest.mark.slow
def test_an_error_is_not_lost_among_warnings(cpu):
    source = "__global__ void k(float *x) {\n    atomicMax(x, 2.5f);\n    mistake();\n}"
    with warnings.catch_warnings(action="error"), pytest.raises(dg.CompileError) as caught:
        cpu.compile(source, language="cuda")
    assert "<source>:3:" in str(caught.value)
    assert "ambiguous" not in str(caught.value)
