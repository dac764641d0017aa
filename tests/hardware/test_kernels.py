"""Kernels of Triton, CuPy and cuda.core, run eagerly, in graphs, patched and in loops."""

import gc
import importlib

import numpy as np
import pytest

import devgraph as dg
from tests.gpu.compilers import target_of
from tests.hardware.conftest import library

N = 4096
AXPY = "float *y, const float *x, float a, int n"
SOURCE = """
extern "C" __global__ void axpy(float *y, const float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
template <class T> __global__ void generic(T *y, const T *x, T a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


@pytest.fixture(scope="module")
def jitted():
    library("triton")
    return importlib.import_module("tests.libraries.jitted")


@pytest.fixture(scope="module")
def load(gpu, jitted):
    def load(name, *args, **options):
        compiled = jitted.warm_up(target_of(gpu), getattr(jitted, name), *args, **options)
        return gpu.load(compiled)[name]

    return load


@pytest.fixture(scope="module")
def object_code(gpu):
    core = library("cuda.core")
    if not hasattr(core, "Program"):
        core = library("cuda.core.experimental")
    core.Device(0).set_current()
    program = core.Program(SOURCE, "c++", core.ProgramOptions(arch=target_of(gpu)))
    return program.compile("cubin", name_expressions=("generic<float>",))


def same(buffer, expected):
    np.testing.assert_array_equal(buffer.numpy(), expected)


def check_axpy(gpu, kernel, arrange=lambda *args: args, **block):
    """Runs `y[:n] += a * x[:n]` in every way, with 128 elements for each work-group."""
    gc.collect()
    ramp = np.arange(N, dtype=np.float32)
    x, y = gpu.asarray(ramp), gpu.zeros(N)
    gpu.launch(kernel, *arrange(y, x, 2.0, N), grid=N // 128, **block)
    same(y, 2 * ramp)

    for in_loop in (False, True):
        b = dg.GraphBuilder(gpu)
        n, passes = b.param("n", N), 3 if in_loop else 1
        args = arrange(b.param("y", y), x, b.param("a", 1.0), n)

        def record(b, args=args, n=n):
            b.add_kernel(kernel, *args, grid=(n + 127) // 128, **block)

        if in_loop:
            b.add_while(gpu.asarray(np.int32([1])), record, max_iterations=passes)
        else:
            record(b)
        graph = b.build()
        for a, count in enumerate([N, 16, 1008, 0, 2048, N], 1):
            y = gpu.zeros(N)
            graph.replay(y=y, a=float(a), n=count)
            same(y, passes * a * ramp * (ramp < count))


def test_a_specialised_triton_kernel(gpu, load, jitted):
    axpy = load("axpy", jitted.Tensor(), jitted.Tensor(), None, 2.0, 1, N, BLOCK=128)
    check_axpy(gpu, axpy, lambda y, x, a, n: (y, x, None, a, 1, n))


def test_a_triton_kernel_that_triton_has_launched(gpu, jitted):
    torch = library("torch")
    y, x = torch.zeros(N, device="cuda"), torch.ones(N, device="cuda")
    compiled = jitted.axpy[(N // 128,)](y, x, None, 2.0, 1, N, BLOCK=128)
    assert y.sum().item() == 2 * N
    check_axpy(gpu, gpu.load(compiled)["axpy"], lambda y, x, a, n: (y, x, None, a, 1, n))
    jitted.axpy[(N // 128,)](y, x, None, 2.0, 1, N, BLOCK=128)
    assert y.sum().item() == 4 * N


def test_tritons_scalars(gpu, load, jitted):
    scalars = load("scalars", jitted.Tensor("float64"), True, 3, 1.0, 1.0, 2**40 + 1, 1.0)
    out = gpu.zeros(6, np.float64)
    for values in [(True, -3, 1.5, -2.5, -(2**50), 0.1), (False, 127, -0.25, 96.0, 7, -1e300)]:
        gpu.launch(scalars, out, *values, grid=1)
        same(out, np.float64(values))


def test_tritons_tuples(gpu, load, jitted):
    nested = load("nested", (jitted.Tensor(), jitted.Tensor()), (32, (1, 5)))
    y = gpu.zeros(1)
    gpu.launch(nested, (y, gpu.asarray(np.float32([100]))), (48, (1, 7)), grid=1)
    same(y, [155])


@pytest.mark.parametrize("option", ["launch_cooperative_grid", "launch_pdl"])
def test_tritons_launch_flags(gpu, load, jitted, option):
    count, y = load("count", jitted.Tensor(), 1, **{option: True}), gpu.zeros(2)
    gpu.launch(count, y[1:], 1, grid=1)
    b = dg.GraphBuilder(gpu)
    b.add_kernel(count, y[1:], b.param("n", 0), grid=1)
    b.build().replay(n=10)
    same(y, [0, 11])


@pytest.mark.parametrize("where", ["eager", "graph", "loop"])
@pytest.mark.parametrize("num_ctas", [1, 2])
def test_a_triton_matmul_with_much_shared_memory(gpu, jitted, num_ctas, where):
    if num_ctas > 1 and int(target_of(gpu)[3:]) < 90:
        pytest.skip("clusters need sm_90")
    m, n, k, halves = 384, 256, 512, jitted.Tensor("float16")
    args = jitted.Tensor(), halves, halves, n, k, 128, 64
    compiled = jitted.warm_up(target_of(gpu), jitted.matmul, *args, num_ctas=num_ctas, num_stages=4)
    assert compiled.metadata.shared > 48 * 1024
    matmul = gpu.load(compiled)["matmul"]
    random = np.random.default_rng(0)
    left, right = (random.integers(-3, 4, shape).astype(np.float16) for shape in [(m, k), (k, n)])
    product = left.astype(np.float32) @ right.astype(np.float32)
    rest, c = (gpu.asarray(left), gpu.asarray(right), n, k), gpu.zeros((m, n))
    if where == "eager":
        gpu.launch(matmul, c, *rest, grid=(3, 2))
        return same(c, product)
    b = dg.GraphBuilder(gpu)
    out, tiles, passes = b.param("c", c), b.param("tiles", 3), 2 if where == "loop" else 1

    def record(b):
        b.add_kernel(matmul, out, *rest, grid=(tiles, 2))

    if where == "loop":
        b.add_while(gpu.asarray(np.int32([1])), record, max_iterations=passes)
    else:
        record(b)
    graph = b.build()
    for count in (3, 1, 0, 2):
        c = gpu.zeros((m, n))
        graph.replay(c=c, tiles=count)
        same(c, passes * product * (np.arange(m)[:, None] < 128 * count))


def test_a_cupy_kernel_needs_no_signature(gpu, cupy):
    raw = cupy.RawKernel(SOURCE, "axpy")
    axpy = gpu.load(raw)["axpy"]
    assert [param.const for param in axpy.params] == [False, True, False, False]
    y = cupy.zeros(128, cupy.float32)
    raw((1,), (128,), (y, cupy.ones_like(y), cupy.float32(2), cupy.int32(128)))
    assert float(y.sum()) == 256
    raw.compile()
    del raw
    cupy.clear_memo()
    check_axpy(gpu, axpy, block=128)


def test_a_template_of_a_cupy_module(gpu, cupy):
    name = "generic<float>"
    raw = cupy.RawModule(code=SOURCE, name_expressions=[name]).get_function(name)
    with pytest.raises(dg.ArgumentError, match="signatures="):
        gpu.load(raw)
    with pytest.raises(dg.ArgumentError, match="parameter 2"):
        gpu.load(raw, signatures={name: AXPY.replace("float a", "double a")})
    check_axpy(gpu, gpu.load(raw, signatures={name: AXPY})[name], block=128)


def test_a_cupy_modules_variables_are_shared(gpu, cupy):
    module = cupy.RawModule(
        code="""__device__ float total;
        extern "C" __global__ void add(float a) { total += a; }
        extern "C" __global__ void get(float *y) { *y = total; }"""
    )
    cupy.ndarray((1,), cupy.float32, module.get_global("total")).fill(100)
    cupy.cuda.Device().synchronize()
    add, get = (gpu.load(module.get_function(name))[name] for name in ("add", "get"))
    b, y = dg.GraphBuilder(gpu), gpu.zeros(1)
    b.add_kernel(add, 5.0, grid=1, block=1)
    b.add_kernel(get, y, grid=1, block=1)
    b.build().replay()
    same(y, [105])


def test_cupys_compile_errors_are_ours(gpu, cupy):
    with pytest.raises(dg.CompileError, match="nonsense"):
        gpu.load(cupy.RawKernel('extern "C" __global__ void bad() { nonsense; }', "bad"))


def test_a_cuda_core_kernel(gpu, object_code):
    with pytest.raises(dg.ArgumentError, match="4 parameters"):
        gpu.load(object_code.get_kernel("axpy"), signatures={"axpy": "float *y"})
    axpy = gpu.load(object_code.get_kernel("axpy"), signatures={"axpy": AXPY})["axpy"]
    check_axpy(gpu, axpy, block=128)


def test_cuda_cores_object_code(gpu, object_code):
    program = gpu.load(object_code, signatures={"axpy": AXPY, "generic<float>": AXPY})
    for name in program:
        check_axpy(gpu, program[name], block=128)
