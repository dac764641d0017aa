"""The subset of CUDA C++."""

import numpy as np
import pytest

import devgraph as dg

SOURCE = """
#include <cuda_runtime.h>
#include <stdint.h>
typedef unsigned long long uint64_t;

__constant__ float weights[2] = {2, 3}, offset;
__device__ unsigned launches = 0;
__device__ const int primes[] = {2, 3, 5};
extern __shared__ __align__(16) unsigned char everything[];

struct Pair {
    int first; double second;
    __device__ int mine() const { return first + threadIdx.x; }
};

template <class T, int N = 1>
__global__ void scale(T *__restrict__ y, const T *x, T a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = N * a * x[i] * weights[1] + offset + primes[N];
    if (i == 0) atomicAdd(&launches, 1);
}
template <> __global__ void scale<short, 1>(short *y, const short *, short a, int) { *y = a; }

extern "C" __global__ void __launch_bounds__(256) ids(uint32_t *out) {
    const unsigned x = threadIdx.x + blockIdx.x * blockDim.x;
    const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
    const dim3 block = blockDim;
    const size_t z = 1 * blockIdx.z * block.z + threadIdx.z;
    out[(z * gridDim.y * block.y + y) * gridDim.x * block.x + x] = 10000 * z + 100 * y + x;
}

namespace sums {
extern "C" {
__global__ void groups(int *out, const int *x) {
    extern __shared__ int part[];
    __shared__ int first;
    part[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
    if (!threadIdx.x) first = part[0];
    const int odd = __syncthreads_count(part[threadIdx.x] & 1);
    for (unsigned s = blockDim.x / 2; s; s /= 2) {
        if (threadIdx.x < s) part[threadIdx.x] += part[threadIdx.x + s];
        __syncthreads();
    }
    if (threadIdx.x == 1) ((int3 *)out)[blockIdx.x] = make_int3(*(int *)everything, first, odd);
}
}
}

__global__ void atomics(int *ints, float *sum, uint64_t *wide, unsigned *ring) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(ints, 2), atomicMax(ints + 1, i), atomicMin(ints + 2, -i), atomicOr(ints + 3, i);
    for (int seen = 0, old; (old = atomicCAS(ints + 4, seen, seen + 1)) != seen;) seen = old;
    atomicAdd(sum, 0.5f), atomicAdd(wide, 1ull << 33), atomicInc(ring, 6);
}

__global__ void values(double *out, Pair pair, float4 v, char c, bool, const float2 *) {
    out[0] = pair.mine() + pair.second, out[1] = v.w + c;
    out[2] = sqrt(4.) + fminf(NAN, 1) + max(1.f, 2.5) + abs(-3) + __popc(7) + rsqrtf(4) + exp(0.f);
    printf("%d and %.1f\\n", pair.first, v.x);
}

__global__ void below(int *out, float real, long n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    out[i] += 1;
}
__global__ void below_real(int *out, float real) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < real) out[i] += 2;
}

using Word = uint16_t;
__device__ int next(int &counter) { return ++counter; }
__device__ int no_result(int *out) { *out = 8; }
template <class T> __device__ void nothing();
template <> __device__ void nothing<int>() {}
__device__ float3 make_float3(float2 low, float z) { return make_float3(low.x, low.y, z); }
#if __CUDA_ARCH__ < 600
__device__ double atomicAdd(double *at, double value) { return *at + value; }
#endif
__global__ void habits(int *out) {
    int counter = 0;
    const float3 v = make_float3(make_float2(next(counter), next(counter)), next(counter));
    out[0] = v.x, out[1] = v.y, out[2] = v.z, no_result(out + 3);
    out[4] = sizeof(pow(v.x, 2)) + sizeof(Word), out[5] = __mul24(-3, 0x1000002) + __umul24(4, 5);
}
"""


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile(SOURCE, language="cuda")


def test_each_thread_knows_its_place(cpu, program):
    out = cpu.zeros((6, 8, 15), np.uint32)
    cpu.launch(program["ids"], out, grid=(3, 2, 2), block=(5, 4, 3))
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out.numpy(), 10000 * z + 100 * y + x)


@pytest.mark.parametrize("n", [-1, 0, 1, 37, 64, 2**40])
def test_a_guard_passes_the_threads_that_it_names(cpu, program, n):
    out = cpu.zeros(70, np.int32)
    cpu.launch(program["below"], out, 0, n, grid=4, block=16)
    cpu.launch(program["below_real"], out, n + 0.5, grid=4, block=16)
    assert out.numpy().tolist() == [(i < 64) * ((i < n) + 2 * (i <= n)) for i in range(70)]


def test_static_and_dynamic_shared_memory(cpu, program):
    x = np.random.default_rng(0).integers(0, 99, (200, 64), np.int32)
    out = cpu.zeros((200, 3), np.int32)
    cpu.launch(program["sums::groups"], out, cpu.asarray(x), grid=200, block=64, shared_bytes=256)
    np.testing.assert_array_equal(out.numpy().T, [x.sum(axis=1), x[:, 0], (x & 1).sum(axis=1)])


def test_atomics_lose_no_update(cpu, program):
    n = 2**16
    buffers = [
        cpu.zeros(size, dtype) for size, dtype in ((5, "i4"), (1, "f4"), (1, "u8"), (1, "u4"))
    ]
    cpu.launch(program["atomics"], *buffers, grid=n // 64, block=64)
    expected = [[2 * n, n - 1, 1 - n, n - 1, n], [n / 2], [n << 33], [n % 7]]
    assert [buffer.numpy().tolist() for buffer in buffers] == expected


def test_signatures_come_from_the_compiler(program):
    params = program["values"].params
    assert [(p.name, p.kind, p.dtype, p.size, p.const) for p in params] == [
        ("out", "buffer", "float64", 8, False),
        ("pair", "value", None, 16, False),
        ("v", "value", "float32", 16, False),
        ("c", "value", "int8", 1, False),
        (None, "value", "bool", 1, False),
        (None, "buffer", "float32", 8, True),
    ]


def test_values_and_built_ins(cpu, program, capfd):
    out = cpu.zeros(3, np.float64)
    pair = np.array((7, 0.5), np.dtype("i4,f8", align=True))[()]
    cpu.launch(
        program["values"], out, pair, np.float32([1, 2, 3, 4]), -9, True, None, grid=1, block=1
    )
    assert out.numpy().tolist() == [7.5, -5, 13]
    assert capfd.readouterr().out == "7 and 1.0\n"


def test_habits_that_work_under_nvcc_work(cpu, program):
    out = cpu.zeros(6, np.int32)
    cpu.launch(program["habits"], out, grid=1, block=1)
    assert out.numpy().tolist() == [1, 2, 3, 8, 6, 14]


def test_template_instances_see_the_programs_constants(cpu, program):
    x, y = cpu.asarray(np.arange(5.0)), cpu.zeros(5, np.float64)
    builder = dg.GraphBuilder(cpu)
    constants = {"weights": np.float32([0, 10]), "offset": np.float32([0.5])}
    builder.add_kernel(
        program["scale<double, 2>"], y, x, 3, 4, grid=2, block=4, constants=constants
    )
    builder.build().replay()
    assert y.numpy().tolist() == [5.5, 65.5, 125.5, 185.5, 0]


def test_an_explicit_specialisation_survives_storing(cpu, program):
    y = cpu.zeros(1, np.int16)
    cpu.launch(cpu.load(program.binary)["scale<short>"], y, None, 12, 1, grid=1, block=1)
    assert y.numpy()[0] == 12


def test_a_bad_instance_is_an_error(program):
    with pytest.raises(dg.CompileError, match="flaot"):
        program["scale<flaot>"]
    with pytest.raises(dg.ArgumentError, match="ids"):
        program["sacle<float>"]


def test_kernels_are_found_among_other_declarations(cpu):
    source = """
    struct V { float x; __device__ V operator+(V other) const { return {x + other.x}; } };
    __device__ bool operator<(V a, V b) { return a.x < b.x; }
    __constant__ V table[2] = {{1}, {2}};
    constexpr int THREE = 1 < 2 ? 3 : 4;
    template <class T> struct Shared {
        __device__ operator T *() { extern __shared__ int raw[]; return (T *)raw; }
    };
    template <class T, int = (3 > 2)> __device__ __forceinline__ T square(T x) { return x * x; }
    __device__ int max(int a, int b) { return 10; }
    __global__ void declared(float *);
    namespace { static __global__ void nothing(void) {} }
    __global__ void declared(float out[]) {
        float *room = Shared<float>();
        *room = square(THREE) + max(1, 2) + (table[0] + table[1]).x + (table[0] < table[1]);
        *out = *room;
    }
    template <class... Terms> __global__ void sum(float *out, Terms... terms) {
        *out += (terms + ...);
    }
    """
    program, out = cpu.compile(source, language="cuda"), cpu.zeros(1, np.float32)
    cpu.launch(program["nothing"], grid=1, block=1)
    cpu.launch(program["declared"], out, grid=1, block=1, shared_bytes=4)
    cpu.launch(program["sum<int, double>"], out, 100, 0.5, grid=1, block=1)
    assert out.numpy()[0] == 123.5


@pytest.mark.parametrize(
    ("kernel", "words"),
    [("int k() { return 1; }", "must return void"), ("void k(int &) {}", "cannot be a reference")],
)
def test_a_signature_that_cuda_forbids_is_refused(cpu, kernel, words):
    with pytest.raises(dg.CompileError, match=words):
        cpu.compile(f"__global__ {kernel}", language="cuda")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("*p = tex2D<int>(0, 1, 2);", "textures.*tex2D"),
        ("surf2Dwrite(*p, 0, 1, 2);", "surf2Dwrite"),
        ("cooperative_groups::this_grid().sync();", "grid synchronisation"),
        ("auto g = cooperative_groups::this_grid(); sync(g);", "grid synchronisation"),
        ("[](const cooperative_groups::grid_group &g) { g.sync(); };", "grid synchronisation"),
        ("cooperative_groups::this_cluster().sync();", "clusters.*this_cluster"),
        ('asm("mov.u32 %0, %laneid;" : "=r"(*p));', "inline assembly"),
        ("other<<<1, 1>>>();", "launching the kernel 'other'"),
        ("other();", "calling"),
        ("*p = __vadd4(1, 2);", "__vadd4"),
        ("*p = (1;", "expected"),
    ],
)
def test_what_is_not_covered_is_an_error_at_its_line(cpu, line, words):
    source = f"__global__ void other() {{}}\n__global__ void k(int *p) {{\n{line}\n}}"
    with pytest.raises(dg.CompileError, match=f":3:.*{words}"):
        cpu.compile(source, language="cuda")
