"""CUDA C++ that is read into the IR does what a C++ compiler makes of the same text."""

from random import Random

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Source
from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import parameters
from devgraph.compiler.read.cuda import read_kernel, read_kernels
from devgraph.compiler.read.device_code import device_tokens
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.opencl import write_opencl
from tests.compiler import cuda_cases, cuda_random
from tests.compiler.cuda_cases import DECLINED, READ, READ_FOR_THE_HOST, READ_WITH_EXTENSIONS

pytestmark = pytest.mark.filterwarnings("ignore:.*but cuda would not")


def tokens_of(text):
    return device_tokens(Source(text + "\n", "cuda"), {})


def units_of(cases, portable=True, **how):
    tokens = tokens_of(cuda_cases.source(cases, **how))
    return list(read_kernels(tokens, [f"{name}::k" for name in cases], portable).values())


@pytest.fixture(scope="module")
def cpu():
    try:
        return dg.device("cpu")
    except dg.UnavailableError as error:
        pytest.skip(str(error))


def run(device, kernel, *more, **options):
    given = np.random.default_rng(0).integers(-9, 10, cuda_cases.THREADS, np.int32)
    out = device.zeros((cuda_cases.THREADS, cuda_cases.SLOTS), np.float64)
    grid, block = cuda_cases.GRID, cuda_cases.BLOCK
    device.launch(kernel, out, device.asarray(given), *more, grid=grid, block=block, **options)
    return out.numpy()


def results(device, cases, options=(), **how):
    program = device.compile(cuda_cases.source(cases, **how), language="cuda", options=options)
    shared = cuda_cases.SHARED_BYTES
    return {name: run(device, program[f"{name}::k"], shared_bytes=shared) for name in cases}


def compare_with_the_compiler(cpu, cases, options=()):
    assert None not in units_of(cases, portable=False)
    assert not any(units_of(cases, portable=False, off_the_ir=True))
    expected = results(cpu, cases, ["-O0"], off_the_ir=True)
    for name, got in results(cpu, cases, options).items():
        assert expected[name].any()
        np.testing.assert_array_equal(got.view("u8"), expected[name].view("u8"), name)
    return expected


def compare_as_opencl(device, cases, expected):
    for name, unit in zip(cases, units_of(cases), strict=True):
        (kernel,) = unit.kernels
        local = [dg.Local(cuda_cases.SHARED_BYTES)] * kernel.takes_shared
        got = run(device, device.compile(write_opencl(unit), options=["-w"])[kernel.name], *local)
        np.testing.assert_allclose(got, expected[name], 1e-5, 1e-6, err_msg=name)


def test_what_is_read_runs_on_cpu_as_its_text_does(cpu):
    cases = {name: READ[name] for name in ("ids", "references", "shared")}
    compare_with_the_compiler(cpu, {**cases, **READ_FOR_THE_HOST}, ["-O0"])


@pytest.mark.slow
def test_a_shift_by_the_width_or_more_shifts_all_bits_out(cpu):
    case = """const int n = 29 + t; unsigned u = 5; u <<= n; PUT(u); PUT(0xffffffffu >> n);
        PUT(-0x7fffffff >> n); PUT(1ull << 2 * n); PUT(1u << 32); PUT(8u >> (t - 8));"""
    rows = [
        [(5 << n) % 2**32, 0xFFFFFFFF >> n, -0x7FFFFFFF >> n, (1 << 2 * n) % 2**64, 0, 0]
        for n in range(29, 37)
    ]
    got = results(cpu, {"shifts": case})
    assert got["shifts"][:8, :6].tolist() == rows
    compare_as_opencl(cpu, {"shifts": case}, got)


def test_what_is_read_is_valid_opencl():
    for unit in units_of(READ):
        assert len(read_unit(Source(write_opencl(unit))).kernels) == 1


@pytest.mark.slow
def test_all_that_is_read_runs_on_cpu_and_as_opencl(cpu, pocl):
    expected = compare_with_the_compiler(cpu, {**READ, **READ_FOR_THE_HOST, **READ_WITH_EXTENSIONS})
    compare_as_opencl(pocl, READ, expected)
    compare_as_opencl(cpu, READ_WITH_EXTENSIONS, expected)


def compare_warps(device):
    text = cuda_cases.START + cuda_cases.WARPS
    unit = read_kernel(tokens_of(text), "k")
    given = device.asarray(np.random.default_rng(0).integers(-9, 10, 32, np.int32))
    outs = device.zeros((64, 16), np.float64), device.zeros((64, 16), np.float64)
    own = device.compile(text, language="cuda")["k"]
    written = device.compile(write_opencl(unit))[unit.kernels[0].name]
    for kernel, out in zip((own, written), outs, strict=True):
        device.launch(kernel, out, given, grid=1, block=(16, 4))
    assert outs[0].numpy().any(axis=0).sum() == 11
    np.testing.assert_allclose(outs[1].numpy(), outs[0].numpy(), 1e-6, 1e-6)


@pytest.mark.slow
def test_whole_warps_are_sub_groups(cpu):
    compare_warps(cpu)


@pytest.mark.slow
def test_random_kernels(cpu, pocl):
    cases = {f"seed{seed}": cuda_random.case(Random(seed)) for seed in range(10)}
    compare_as_opencl(pocl, cases, compare_with_the_compiler(cpu, cases, ["-O1"]))


@pytest.mark.parametrize("name", DECLINED)
def test_what_the_ir_does_not_hold_exactly_is_declined(name):
    assert units_of({"n": DECLINED[name]}) == [None]


def built_ins(body):
    unit = read_kernel(tokens_of(f"__global__ void k(int *p, int n) {{ {body} }}"), "k")
    return CallGraph(unit).builtins[unit.kernels[0].name]


@pytest.mark.parametrize(
    "body",
    [
        "p[blockIdx.x * blockDim.x + threadIdx.x] = 1;",
        "p[threadIdx.y + (blockDim.y * blockIdx.y)] = 1;",
        "p[(size_t)blockIdx.z * blockDim.z + threadIdx.z] = 1;",
        "p[int(blockIdx.x) * static_cast<int>(blockDim.x) + (int)threadIdx.x] = 1;",
        "p[n + blockIdx.x * blockDim.x + 1 + threadIdx.x] = 1;",
        "int b = blockIdx.x, t = threadIdx.x, start = b * blockDim.x; p[start + t] = 1;",
    ],
)
def test_a_global_id_is_recognised(body):
    assert built_ins(body) == {"get_global_id"}


@pytest.mark.parametrize(
    "body",
    [
        "p[blockIdx.x * blockDim.x + threadIdx.y] = 1;",
        "p[blockIdx.x * blockDim.x - threadIdx.x] = 1;",
        "p[(short)blockIdx.x * blockDim.x + threadIdx.x] = 1;",
        "int t = threadIdx.x; t *= n; p[blockIdx.x * blockDim.x + t] = 1;",
    ],
)
def test_what_only_looks_like_a_global_id_is_not(body):
    assert "get_global_id" not in built_ins(body)


@pytest.mark.parametrize(("innermost", "is_read"), [("int", True), ("Unknown", False)])
def test_nested_templates_take_no_exponential_time(innermost, is_read):
    body = f"*p = sizeof({'Box<' * 40}{innermost}{'>' * 40});"
    text = f"template <class T> struct Box {{ T v; }}; __global__ void k(int *p) {{ {body} }}"
    assert bool(read_kernel(tokens_of(text), "k")) == is_read


def test_a_guard_is_a_plain_comparison():
    text = "__global__ void k(int *p, int n) { if (n > 0 && n < 9) *p = 1; }"
    (guard,) = read_kernel(tokens_of(text), "k").kernels[0].body.body
    assert [type(node) for node in ir.children(guard.test)] == [ir.Binary, ir.Binary]


PARAMETERS = """
struct Mixed { char c; double d; }; enum Mode { ON = 1 };
template <class T, int N> __global__ void kernel(
    T *global, bool flag, float3 v, Mixed mixed, char3, Mode local, const double4 *__restrict__) {
    extern __shared__ T room[];
    *room = N * v.z;
    *global = flag + *room + mixed.c + mixed.d + local;
}"""


def test_a_kernel_takes_the_same_bytes(cpu):
    (kernel,) = read_kernel(tokens_of(PARAMETERS), "kernel<float, 4>").kernels
    function = cpu.compile(PARAMETERS, language="cuda")["kernel<float, 4>"]
    *given, shared = parameters(kernel)
    assert (shared.kind, kernel.takes_shared) == ("local", True)
    layouts = [
        [(p.kind, p.size, p.align, p.const) for p in each] for each in (given, function.params)
    ]
    assert layouts[0] == layouts[1]
    out, mixed = cpu.zeros(1, np.float32), np.array((10, 0.5), np.dtype("i1,f8", align=True))[()]
    args = True, np.float32([0, 0, 100]), mixed, np.int8([0, 0, 0]), 1, None
    cpu.launch(function, out, *args, grid=1, block=1, shared_bytes=4)
    assert out.numpy()[0] == 412.5


@pytest.mark.parametrize("param", ["int **p", "Holder h", "Flag f"])
def test_arguments_that_opencl_forbids_are_only_for_the_host(param):
    text = (
        f"struct Holder {{ int *p; }}; struct Flag {{ bool b; }}; __global__ void k({param}) {{}}"
    )
    assert read_kernel(tokens_of(text), "k") is None
    assert read_kernels(tokens_of(text), ["k"], portable=False)["k"]


@pytest.mark.parametrize("name", ["", "k", "kernel", "kernel<", "kernel<int>", "Mixed", "/*", "1"])
def test_a_name_that_is_no_kernel_is_declined(name):
    assert read_kernel(tokens_of(PARAMETERS), name) is None


def damaged(random, tokens):
    tokens = list(tokens)
    for _ in range(random.randint(1, 3)):
        at, other = random.randrange(len(tokens)), random.choice(tokens)
        tokens[at : at + random.choice((0, 1, 1, 2, 9))] = [other] * random.randrange(2)
    return tokens[: random.choice((None,) * 9 + (at,))]


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_damaged_source_is_declined_or_gives_valid_trees(count):
    random, outcomes = Random(count), set()
    for name, case in READ.items():
        tokens = tokens_of(cuda_cases.source({name: case}))
        for _ in range(count):
            unit = read_kernel(damaged(random, tokens), f"{name}::k")
            outcomes.add(unit and bool(write_opencl(unit)))
    assert outcomes == {None, True}
