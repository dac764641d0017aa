"""`cpu` warns of just the lines that the real NVRTC refuses."""

import re
import warnings
from itertools import product

import pytest

import devgraph as dg

pytestmark = pytest.mark.slow

INTEGERS = ["short", "unsigned short", "int", "unsigned", "long", "unsigned long", "long long"]
INTEGERS.append("unsigned long long")
NUMBERS = [*INTEGERS, "float", "double"]
FEW = ["int", "float", "double"]
OF_ONE = """sqrt cbrt fabs floor ceil trunc round rint nearbyint exp exp2 expm1 log log2 log10 log1p
sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma rsqrt isnan isinf
isfinite signbit"""
OF_TWO = "pow atan2 fmod remainder hypot fdim nextafter fmin fmax copysign"
CALLS = [
    *(f"atomic{f}(({T} *)p, 1)" for f, T in product(["Add", "Exch", "Min", "Max"], NUMBERS)),
    *(f"atomic{f}(({T} *)p, 1)" for f, T in product(["Inc", "Dec"], NUMBERS)),
    *(f"atomic{f}(({T} *)p, 1)" for f, T in product(["Sub", "And", "Or", "Xor"], INTEGERS)),
    *(f"atomicCAS(({T} *)p, 1, 2)" for T in INTEGERS),
    *(f"*p = min(({T})*p, ({U})*p)" for T, U in product(NUMBERS, NUMBERS)),
    *(f"*p = max(({T})*p, ({U})*p)" for T, U in product(FEW, FEW)),
    *(f"*p = abs(({T})*p)" for T in NUMBERS),
    *(f"*p = {f}(({T})*p)" for f, T in product(OF_ONE.split(), FEW)),
    *(f"*p = {f}(({T})*p, ({U})*p)" for f, T, U in product(OF_TWO.split(), FEW, FEW)),
]


def cpu_warnings(source):
    with warnings.catch_warnings(record=True, action="always") as caught:
        dg.device("cpu").compile(source, language="cuda")
    return [str(each.message) for each in caught if "NVRTC" in str(each.message)]


def refusal(cuda, source):
    try:
        cuda.compile(source, language="cuda")
    except dg.CompileError as error:
        return str(error)
    return ""


def test_calls_with_types_that_nvrtc_lacks(cuda):
    warned, refused = set(), set()
    # NVRTC stops after a hundred errors.
    for start in range(0, len(CALLS), 99):
        calls = CALLS[start : start + 99]
        source = "__global__ void k(int *p) {\n" + "".join(f"{call};\n" for call in calls) + "}"
        warned.update(calls[int(text.split(":")[1]) - 2] for text in cpu_warnings(source))
        lines = re.findall(r"<source>[(:](\d+)\)?: error", refusal(cuda, source))
        refused.update(calls[int(line) - 2] for line in lines)
    assert "atomicMax((float *)p, 1)" in refused
    assert warned == refused


@pytest.mark.parametrize(
    ("before", "body", "refused"),
    [
        ("", "*p = __builtin_popcount(*p);", True),
        ("", "__shared__ int n = 0; *p = n;", True),
        ("__constant__ int c;", "c = *p;", True),
        ("int count;", "*p = count++;", True),
        ("int twice(int x) { return 2 * x; }", "*p = twice(*p);", True),
        ("struct A { int get() { return 1; } };", "*p = A().get();", True),
        ("__constant__ int c;", "int c; c = 1; *p = c;", False),
        ("const int N = 2; constexpr int two() { return 2; }", "*p = N + two();", False),
        ("int f(double) { return 1; } __device__ int f(int) { return 2; }", "*p = f(1);", False),
        ("int count; int next() { return count++; }", "int count = 1; *p = count;", False),
        ("__device__ float atomicMax(float *, float) { return 1; }", "atomicMax((float *)p, 1.f);",
         False),
    ],
)  # fmt: skip
def test_other_mistakes_and_their_innocent_neighbours(cuda, before, body, refused):
    source = f"{before}\n__global__ void k(int *p) {{ {body} }}"
    assert (bool(cpu_warnings(source)), bool(refusal(cuda, source))) == (refused, refused)
