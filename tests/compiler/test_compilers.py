"""Every compiler and target takes what the translation writes."""

import re
from pathlib import Path

import pytest

from devgraph.backend import Param, Source
from devgraph.compiler.params import PARAM_TRAIT, decode_param
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.cxx.target import Target
from devgraph.compiler.write.cxx.writer import CxxWriter, entry_symbol
from tests.compiler import families, test_half, test_printf, traps
from tests.compiler.toolchains import CONTEXT, gpu_compiler, host_compile, translate

slow = pytest.mark.slow
SOURCES = {
    "programs": Path(__file__).with_name("programs.cl").read_text(),
    "traps": traps.source(),
    **{name: families.source(cases) for name, cases in families.QUICK.items()},
    "half": test_half.ARITHMETIC + test_half.CONVERSIONS,
    "printf": test_printf.PRINTS.replace("HALVES", test_printf.HALVES),
    "double math": families.source(families.THOROUGH["double math"]),
}
NAMES = [
    pytest.param(name, marks=[] if name in ("programs", "traps") else slow) for name in SOURCES
]
GPUS = ["sm_90", "gfx942", pytest.param("sm_80", marks=slow), pytest.param("gfx1100", marks=slow)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("target", GPUS)
def test_gpu_compilers_build_each_kernel(target, name):
    unit = read_unit(Source(SOURCES[name]))
    image = gpu_compiler(target).compile(CxxWriter(unit, Target.GPU).program()).image
    assert image.startswith(b"\x7fELF")
    assert all(entry_symbol(kernel).encode() + b"\0" in image for kernel in unit.kernels)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu"])
def test_clang_builds_for_each_cpu_with_no_header(target, name):
    text = CONTEXT + translate(Source(SOURCES[name]), Target.CPU)
    done = host_compile(f"clang++ --target={target}", text, "-nostdinc", "-S", "-o-")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("compiler", "report"), [("g++", "-fopt-info-vec"), ("clang++", "-Rpass=loop-vectorize")]
)
def test_scalar_code_vectorises(compiler, report):
    source = """kernel void step(global float *y, global const float *x, global const int *k) {
        int i = get_global_id(0);
        float v = clamp(mad(x[i], 2.0f, 1.0f), 0.0f, 9.0f) + fmax(fabs(x[i]), sqrt(y[i]));
        y[i] = select(v, as_float(min(k[i] << 3, 7) / 4), isnan(v)) + convert_float(abs(k[i]) >> 9);
    }"""
    loop = """void all(float* y, float* x, int* k, int n) {
        for (int i = 0; i < n; i++) step_(Item{i}, y, x, k);
    }"""
    text = CONTEXT + translate(Source(source), Target.CPU) + loop
    done = host_compile(compiler, text, "-O3", report, "-S", "-o-")
    assert re.search("loop vectorized|vectorized loop", done.stderr)


def test_a_program_gets_only_the_built_ins_that_it_uses():
    source = "kernel void k(global float *y) { y[get_global_id(0)] = fmin(*y, 1.0f); }"
    text = translate(Source(source), Target.CPU)
    assert set(re.findall(r"DG_FN \w+ (dg_\w+)", text)) == {"dg_fmin"}


TYPES = {
    "bool": Param("value", "bool", "bool", 1, 1),
    "unsigned short": Param("value", "ushort", "uint16", 2, 2),
    "long long": Param("value", "long", "int64", 8, 8),
    "Mode": Param("value", "char", "int8", 1, 1),
    "Pair": Param("value", "struct", None, 16, 8),
    "const double* __restrict__": Param("buffer", "double*", "float64", 8, 8, const=True),
    "volatile int*": Param("buffer", "int*", "int32", 4, 4),
    "const void*": Param("buffer", "void*", None, 0, 1, const=True),
    "Opaque*": Param("buffer", "void*", None, 0, 1),
    "float4*": Param("buffer", "float4*", "float32", 16, 16, lanes=4),
}
DECLARED = "enum Mode : signed char { on }; struct Pair { char a; double b; }; struct Opaque;\n"


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_gpu_compilers_describe_parameters(target):
    text = PARAM_TRAIT + DECLARED + "template <unsigned long long...> __global__ void ask() {}"
    name = f"ask<{', '.join(f'dg_param<{of}>::code' for of in TYPES)}>"
    (symbol,) = gpu_compiler(target).compile(text, names=[name]).symbols
    assert [decode_param(int(code)) for code in re.findall(r"Ly(\d+)E", symbol)] == [
        *TYPES.values()
    ]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_host_compilers_describe_parameters(compiler):
    vector = "struct alignas(16) float4 { float x, y, z, w; }; DG_VECTOR(float4, 4)\n"
    codes = ", ".join(f"dg_param<{of}>::code" for of in TYPES)
    ask = f"template <unsigned long long...> void ask() {{}} template void ask<{codes}>();"
    done = host_compile(compiler, PARAM_TRAIT + DECLARED + vector + ask, "-S", "-o-")
    found = re.findall(r"Ly(\d+)E", re.search(r"_Z3ask\w+", done.stdout).group())
    assert [decode_param(int(code)) for code in found] == [*TYPES.values()]
