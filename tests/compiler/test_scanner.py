import random
import subprocess
import sys
from contextlib import suppress

import pytest

from devgraph.backend import ArgumentError, CompileError, Param, Source
from devgraph.compiler.read.scanner.declarations import outermost_declarations
from devgraph.compiler.read.scanner.declarators import declarator, declarators, parameters
from devgraph.compiler.read.scanner.dialects import CUDA_CXX, OPENCL_C
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import tokenize, tokenize_unexpanded
from devgraph.runtime.signatures import parse_signatures
from devgraph_cpu.compile.cuda import generate
from devgraph_gpu.declarations import CudaDeclarations

PROGRAM = """
namespace a::b { extern "C" {
__constant__ float table[] = {1 < 2, (3)}, other(4);
__global__ void __launch_bounds__(64) first(const float *__restrict__ x, int = 1 > 0) { }
} }
struct Pair : Base<int> { int get() const { return 1; } } pair;
__device__ Pair::Pair(int n) : Base<int>{n}, left(n), right{n} { }
__device__ int (*pointer)(int) = nullptr;
template <class T, int N = (2 > 1)> __global__ void second(Map<T, Map<T, T>> *map, T n) { }
template <> __global__ void second<int>(Map<int, Map<int, int>> *, int) { }
__device__ bool operator<(Pair left, Pair right) { return false; }
__device__ auto third(void) -> decltype(f(1));
__global__ void last(int *out) { extern __shared__ int part[]; static const int one = 1; }
"""


def test_a_program_is_cut_into_functions_and_variables():
    scanner = Scanner(tokenize(PROGRAM), CUDA_CXX)
    functions, variables = [], []
    for each in outermost_declarations(scanner):
        if each.name is not None:
            name = scanner.scope(each.name) + scanner.texts[each.name]
            functions.append((name, len(parameters(scanner, each)), each.body is not None))
        elif scanner.texts[each.head.stop] == ";":
            variables += [scanner.texts[one.name] for one in declarators(scanner, each)]
    assert variables == ["table", "other", "pair", "pointer"]
    assert functions == [
        ("a::b::first", 2, True), ("Pair", 1, True), ("second", 2, True), ("second", 2, True),
        ("operator", 2, True), ("third", 0, False), ("last", 1, True),
    ]  # fmt: skip


def test_a_keyword_of_cxx_is_a_plain_name_in_opencl_c():
    scanner = Scanner(tokenize("kernel void throw(int namespace) { }"), OPENCL_C)
    assert [scanner.texts[each.name] for each in outermost_declarations(scanner)] == ["throw"]


@pytest.mark.parametrize(
    ("text", "type", "name", "pointers", "is_const"),
    [
        ("unsigned long", "unsigned long", None, 0, False),
        ("const Pair", "Pair", None, 0, True),
        ("struct Pair", "struct Pair", None, 0, False),
        ("long const unsigned n = 2 * m", "long unsigned", "n", 0, True),
        ("const a::B<int, 2> *p", "a::B<int, 2>", "p", 1, False),
        ("float **const __restrict__ p", "float", "p", 2, True),
        ("Pair (*rows)[4]", "Pair", "rows", 1, False),
        ("struct { int a; } __align__(8) s", "struct {}", "s", 0, False),
    ],
)
def test_a_name_is_told_from_its_type(text, type, name, pointers, is_const):
    scanner = Scanner(tokenize(text), CUDA_CXX)
    found = declarator(scanner, range(len(scanner.tokens)))
    assert (" ".join(found.type), found.pointers) == (type, pointers)
    assert (found.name and scanner.texts[found.name]) == name
    assert ("const" in (scanner.texts[at] for at in found.own_qualifiers)) == is_const


def test_an_unexpanded_directive_is_one_token():
    directive = '#define A "/*" /* two\nlines */ { // no /* comment'
    tokens = tokenize_unexpanded(f'a // b\n {directive}\n#if \\\n1\n"#" \n')
    assert [token.text for token in tokens] == ["a", directive, "#if 1", '"#"']


def test_names_and_qualifiers_are_found_although_branches_leave_braces_open():
    found = CudaDeclarations("#if A\nvoid f() {\n#else\nvoid f(int) {\n#endif\n}" + PROGRAM)
    params = (Param("value", "int", "int32", 4, 4),) * 2
    assert found.scoped("first") == "a::b::first"
    assert [param.name for param in found.named("second<float>", params)] == ["map", "n"]
    assert found.qualifiers("a::b::other") == {"__constant__"}
    assert found.qualifiers("one") == {"static", "const"}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("__global__ void k(int a\n#if N > 1\n, int b\n#endif\n) {}", ["a", "b"]),
        ("__global__ void k(\n#if A\nlong a,\n#endif\nint b) {}", ["a", "b"]),
        ("__global__ void k(int a,\n#if A\nlong b\n#else\nint b\n#endif\n) {}", ["a", "b"]),
        ("__global__ void k(int a,\n#if A\nlong\n#else\nint\n#endif\nb) {}", ["a", "b"]),
        ("__global__ void k(int a,\n#if A\nlong b\n# else\nint c\n#endif\n) {}", ["a", None]),
        ("__global__ void k(\n#if A\nint a,\n#else\nint b,\n#endif\nint c) {}", [None, None]),
        ("#define K(x) __global__ void k(int a, \\\n int b) { f(#x); } // K\nK(1)", ["a", "b"]),
        ("#define KERNEL __global__\nvoid k(int a, int b) {}", [None, None]),
    ],
)
def test_parameters_are_named_among_directives_where_the_name_is_sure(text, names):
    params = CudaDeclarations(text).named("k", (Param("value", "int", "int32", 4, 4),) * 2)
    assert [(param.name, param.type) for param in params] == [(name, "int") for name in names]


def test_damaged_source_is_scanned_whole_or_refused_with_our_own_errors():
    pick, whole = random.Random(0), [token.text for token in tokenize(PROGRAM)]
    params = (Param("value", "int", "int32", 4, 4),) * 2
    for _ in range(300):
        words = whole[pick.choice([0, pick.randrange(99)]) : pick.randrange(100, 2 * len(whole))]
        for _ in range(pick.randrange(8)):
            at = pick.randrange(len(words) + 1)
            words[at : at + pick.randrange(3)] = pick.sample(whole, pick.randint(1, 2))
        text = " ".join(words)
        scanner = Scanner(tokenize(text), CUDA_CXX)
        places = [at for each in outermost_declarations(scanner) for at in each.span]
        assert places == list(range(len(words)))
        found = CudaDeclarations(text)
        found.qualifiers("one"), found.scoped("first"), found.named("first", params)
        with suppress(CompileError):
            generate(Source(text, "cuda"))
        with suppress(ArgumentError):
            parse_signatures({"k": " ".join(words[-pick.randint(1, 8) :])})


def test_importing_devgraph_does_not_load_the_compiler():
    code = "import sys, devgraph; devgraph.Device; assert 'devgraph.compiler' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
