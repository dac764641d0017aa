"""The real compilers, for each supported target, and the readers of their output. No device."""

import ctypes
from functools import cache
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devgraph as dg
from devgraph.backend import Source
from devgraph_cuda import images as cuda_images
from devgraph_cuda import nodes as cuda_nodes
from devgraph_gpu.building import compile_program, probe
from devgraph_gpu.declarations import CudaDeclarations
from devgraph_gpu.images import Contents, source_name
from devgraph_gpu.programs import GpuProgram
from devgraph_hip import images as hip_images
from devgraph_hip import nodes as hip_nodes
from tests.drivers import control
from tests.gpu.compilers import make_compiler

TARGETS = ["sm_80", "sm_90", "gfx942", "gfx1100"]
# A run on a stand-in is about that vendor's compiler.
if driver := control.active():
    TARGETS = TARGETS[:2] if driver.vendor == "cuda" else TARGETS[2:]
PORTABLE = """
__kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void norms(__global float *out, __global const float4 *in, __local float *tile, long n) {
    tile[get_local_id(0)] = get_global_id(0) < n ? length(in[get_global_id(0)]) : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_group_id(0)] = exp(tile[63 - get_local_id(0)]);
}"""

AWKWARD = """
struct Opaque;
struct Row { T items[P]; };
enum Mode : unsigned char { FAST };
__device__ int total;
__constant__ const int folded[2] = {1, 2};
#define DECLARE(what) __device__ what
DECLARE(int by_macro);
DECLARE(const int table_by_macro[2]) = {3, 4};
constexpr int TILE = 16;
template <int N> struct Twice { static constexpr int value = 2 * N; };
namespace outer {
__constant__ float weights[2];
namespace inner { extern "C" __global__ void plain(unsigned long long, const void *) {} }
}
static __global__ void hidden(T *__restrict__ out, Row row) {
    static const int steps[3] = {4, 9, 6};
    *out = folded[total] + steps[total] + table_by_macro[by_macro] + Twice<TILE>::value;
}
namespace { __global__ void __launch_bounds__(64) unnamed(Opaque *p, Mode mode) {} }
"""


def inspect(target, image):
    if target.startswith("sm_"):
        return cuda_images.inspect(image)[1]
    return hip_images.inspect(image, target)[1]


def build(target, source):
    return compile_program(make_compiler(target), source, lambda image: inspect(target, image))


@cache
def awkward(target):
    return build(target, Source(AWKWARD, "cuda", defines={"T": "short"}, options=("-DP=3",)))


@pytest.mark.parametrize("target", TARGETS)
def test_cuda_cxx_has_the_same_signatures_and_variables_everywhere(target):
    program, signatures = awkward(target)
    found = {
        name: [(p.name, p.type, p.dtype, p.size, p.const) for p in params]
        for name, params in signatures.items()
    }
    assert found == {
        "plain": [(None, "ulong", "uint64", 8, False), (None, "void*", None, 0, True)],
        "hidden": [("out", "T*", "int16", 2, False), ("row", "Row", None, 6, False)],
        "unnamed": [("p", "Opaque*", None, 0, False), ("mode", "Mode", "uint8", 1, False)],
    }
    constant = {name: const for name, (_, const) in program.variables.items()}
    assert constant == {"outer::weights": True, "total": False, "by_macro": False}
    assert not program.stateful


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_fill_kernels_compile(target):
    image = make_compiler(target).compile((files("devgraph_gpu") / "fill.cu").read_text()).image
    assert set(inspect(target, image).kernels) == {"fill_long", "fill_short"}


@pytest.mark.parametrize("target", TARGETS)
def test_opencl_c_compiles(target):
    source = Source(PORTABLE, options=("-cl-std=CL1.2", "-D", "UNUSED"))
    program, signatures = build(target, source)
    assert list(inspect(target, program.binary).kernels) == [program.symbols["norms"]]
    assert [p.kind for p in signatures["norms"]] == ["buffer", "buffer", "local", "value"]
    assert program.required_blocks == {"norms": (64, 1, 1)}


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    image = make_compiler("sm_990").compile('extern "C" __global__ void k(float *p) {}').image
    assert b".entry k(" in image
    assert [slot.size for slot in inspect("sm_990", image).kernels["k"]] == [8]


def test_a_gpu_older_than_nvrtc_is_told_the_cure():
    with pytest.raises(dg.CompileError, match=r"sm_35.*nvidia-cuda-nvrtc-cu12"):
        make_compiler("sm_35").compile("")


HALVES = """
#ifdef __CUDACC_RTC__
#include <cuda_fp16.h>
#endif
typedef __half h;
using alias = const h;
#define MACRO __half
#define size 3
struct Short { short bits; };
__global__ void k(__half *a, half b, h *c, h d, alias *e, MACRO *f, Short *g) {}
template <class T> __global__ void generic(T *a) {}
"""


@pytest.mark.parametrize("target", TARGETS[::2])
def test_half_is_float16_under_any_name(target):
    program, signatures = build(target, Source(HALVES, "cuda"))
    assert [param.dtype for param in signatures["k"]] == ["float16"] * 6 + [None]
    found = probe(make_compiler(target), program, CudaDeclarations(HALVES), ["generic<h>"])
    (param,) = found["generic<h>"]
    assert (param.type, param.dtype) == ("half*", "float16")


def test_a_program_may_have_a_half_of_its_own():
    text = "typedef float __half; struct half { short x; }; __global__ void k(__half *, half *p) {}"
    _, signatures = build("sm_80", Source(text, "cuda"))
    assert [param.dtype for param in signatures["k"]] == ["float32", "float16"]


@pytest.mark.parametrize(
    ("header", "package"),
    [("crt/absent.h", "nvidia-cuda-(crt|nvcc-cu12)"), ("cuda/std/absent", "nvidia-cuda-cccl")],
)
def test_a_missing_header_of_nvidias_names_its_package(header, package):
    with pytest.raises(dg.CompileError, match=f"(?s){header}.*pip install '?{package}"):
        make_compiler("sm_80").compile(f'#include "{header}"\n')


def test_a_missing_header_of_the_users_names_no_package():
    with pytest.raises(dg.CompileError, match=r"mine\.h") as caught:
        make_compiler("sm_80").compile('#include "mine.h"\n')
    assert "pip install" not in str(caught.value)


@pytest.mark.parametrize(
    ("directives", "block"),
    [
        (".reqntid 128", (128, 1, 1)),
        (".maxnreg 32 .reqntid 0x10,\n2", (16, 2, 1)),
        (".reqntid 010, 4U, 0b10 .minnctapersm 2", (8, 4, 2)),
        (".maxntid 64, 1, 1", None),
    ],
)
def test_ptx_shows_the_block_that_a_kernel_requires(directives, block):
    ptx = f".version 8.0 .entry a() {{}} .entry k(.param .u32 n) {directives} {{}} .entry z {{}}"
    assert inspect("sm_80", ptx.encode()).required_blocks == ({"k": block} if block else {})


@pytest.mark.slow
def test_cooperative_groups_are_found_and_bring_no_variables():
    finder = pytest.importorskip("cuda.pathfinder")
    if not finder.find_nvidia_header_directory("cccl"):
        pytest.skip("nvidia-cuda-cccl is not installed")
    text = "__global__ void k() { cooperative_groups::this_cluster().sync(); }"
    image = make_compiler("sm_90").compile(f"#include <cooperative_groups.h>\n{text}").image
    assert inspect("sm_90", image) == Contents({"_Z1kv": None}, {}, [])


@pytest.mark.parametrize("target", [name for name in TARGETS if name in ("sm_90", "gfx942")])
def test_a_damaged_image_is_read_or_refused(target):
    image = awkward(target)[0].binary
    headers = st.integers(0, 63) | st.integers(64, 3000) | st.integers(-1500, -1)

    @settings(max_examples=150)
    @given(st.dictionaries(headers, st.sampled_from([0, 1, 0x7F, 0xDD, 0xFF]), min_size=1))
    def check(damage):
        data = bytearray(image)
        for at, byte in damage.items():
            data[at] = byte
        try:
            contents = inspect(target, bytes(data))
        except dg.CompileError:
            return
        assert all(isinstance(name, str) for name in contents.kernels)

    check()


def test_a_stored_image_names_its_version():
    program = GpuProgram(b"\x7fELF\n\0", "sm_90", {"k": "_Z1kv"}, options=[])
    assert GpuProgram.unpack(program.pack()) == program
    with pytest.raises(dg.CompileError, match="another version"):
        GpuProgram.unpack(program.pack().replace(b" 1\n", b" 2\n", 1))


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_Z5scalePf", "scale"),
        ("_ZL6hiddenPf", "hidden"),
        ("_ZN1a2bc1kEPi", "a::bc::k"),
        ("_ZN12_GLOBAL__N_11kEv", "k"),
        ("_Z1k4Pair", "k"),
        ("_Z1sIiEvPT_", None),
        ("_ZN1a1sIiEEvPT_", None),
        ("_ZZ6helperiE1z", None),
        ("$str", None),
        ("__hip_cuid_7dac", None),
    ],
)
def test_symbols_give_their_source_names(symbol, name):
    assert source_name(symbol) == name


def test_cuda_structs_match_the_bindings():
    cu = pytest.importorskip("cuda.bindings.driver")

    def read(kind, ours, names):
        theirs = kind(_ptr=ctypes.addressof(ours))
        return [int(getattr(theirs, name)) for name in names.split()]

    kernel = cuda_nodes.CudaKernelParams(1, (2, 3, 4), (5, 6, 7), 8, 9, 10, 11, 12)
    names = "func gridDimX gridDimZ blockDimX blockDimZ sharedMemBytes kernelParams extra kern ctx"
    assert read(cu.CUDA_KERNEL_NODE_PARAMS, kernel, names) == [1, 2, 4, 5, 7, 8, 9, 10, 11, 12]
    memset = cuda_nodes.CudaMemsetParams(dest=1, value=2, element_size=3, width=4, height=5)
    names = "dst value elementSize width height"
    assert read(cu.CUDA_MEMSET_NODE_PARAMS, memset, names) == [1, 2, 3, 4, 5]
    copy = cuda_nodes.CudaCopyParams(
        src_type=1, dest_type=2, src=3, dest=4, nbytes=5, height=6, depth=7
    )
    names = "srcMemoryType dstMemoryType srcDevice dstDevice WidthInBytes Height Depth"
    assert read(cu.CUDA_MEMCPY3D, copy, names) == [1, 2, 3, 4, 5, 6, 7]


def test_hip_structs_match_the_bindings():
    hip = pytest.importorskip("rocm.bindings.hip")
    ours = hip_nodes.HipKernelParams(function=1, grid=(2, 3, 4), block=(5, 6, 7), shared_bytes=8)
    ours.pointers = 9
    kernel = hip.hipKernelNodeParams.fromObj(ctypes.addressof(ours))
    assert kernel.c_sizeof() == ctypes.sizeof(ours)
    assert (int(kernel.func), kernel.gridDim.z, kernel.blockDim.x) == (1, 4, 5)
    assert (kernel.sharedMemBytes, int(kernel.kernelParams)) == (8, 9)
    ours = hip_nodes.HipMemsetParams(dest=1, value=2, element_size=3, width=4, height=5)
    memset = hip.hipMemsetParams.fromObj(ctypes.addressof(ours))
    found = int(memset.dst), memset.value, memset.elementSize, memset.width, memset.height
    assert found == (1, 2, 3, 4, 5)
