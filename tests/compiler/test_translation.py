"""What a translation reports, and what it refuses."""

from pathlib import Path

import pytest

from devgraph.backend import CompileError, Param, Source
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import local_bytes, parameters
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.read.parser import expand, read_unit, self_contained
from devgraph.compiler.write.cxx.target import Target
from tests.compiler.toolchains import translate

PROGRAMS = Source(Path(__file__).with_name("programs.cl").read_text(), name="programs.cl")


def test_parameters_are_described():
    source = """typedef float real; typedef global const real *Row;
    typedef struct { char c; double d; } Pair;
    kernel void k(Row row, constant int3 *table, local Pair *pairs, global void *any, real x,
                  Pair pair, global half halves[], unsigned n) {}"""
    assert parameters(read_unit(Source(source)).kernels[0]) == (
        Param("buffer", "Row", "float32", 4, 4, const=True, name="row"),
        Param("buffer", "int3*", "int32", 16, 16, lanes=3, const=True, name="table"),
        Param("local", "Pair*", None, 16, 8, name="pairs"),
        Param("buffer", "void*", None, 0, 1, name="any"),
        Param("value", "real", "float32", 4, 4, name="x"),
        Param("value", "Pair", None, 16, 8, name="pair"),
        Param("buffer", "half*", "float16", 2, 2, name="halves"),
        Param("value", "uint", "uint32", 4, 4, name="n"),
    )


def test_kernels_tell_their_block_barriers_and_local_memory():
    unit = read_unit(PROGRAMS)
    waiting = CallGraph(unit).waiting
    facts = [(k.name, k.required_block, k.name in waiting, local_bytes(k)) for k in unit.kernels]
    assert facts[:4] == [
        ("matmul", (8, 8, 1), True, 512),
        ("scan", None, True, 0),
        ("histogram", None, True, 1024),
        ("stencil", None, False, 0),
    ]


def test_a_call_is_known_to_wait_even_before_the_definition():
    unit = read_unit(PROGRAMS)
    waits = map(CallGraph(unit).waits, unit.functions["scan"].body.body)
    assert list(waits) == [False, False, False, True, False]


def test_variables_tell_how_they_are_used():
    source = "void f() { int fixed = 1, moved = 2, shown; int2 v; moved++; v.x = *&shown; }"
    usage = Usage(read_unit(Source(source)).functions["f"])
    uses = [(usage.writes[variable], variable in usage.addressed) for variable in usage.variables]
    assert uses == [(0, False), (1, False), (0, True), (1, False)]


def test_the_expanded_source_translates_to_the_same_program():
    source = Source("#undef M_PI\nconstant int M_PI = N;\n" + PROGRAMS.text, defines={"N": "3"})
    again = Source(self_contained(expand(source)))
    assert translate(again, Target.CPU) == translate(source, Target.CPU)


def test_options_and_pragmas_that_change_results_are_followed():
    source = "constant int size[sizeof(1.0)] = {0};\n"
    single = Source(source, options=("-w -cl-single-precision-constant",))
    assert "int, 4>" in translate(single, Target.CPU)
    assert read_unit(Source(source)).contract
    assert not read_unit(Source("#pragma OPENCL FP_CONTRACT OFF\n" + source)).contract


IN_A_KERNEL = {
    "read_imagef(0, 0, 0);": "no images",
    "sampler_t s;": "samplers",
    'printf(i ? "a" : "b");': "must be a string literal",
    'printf("%d %d", i);': "no argument for '%d'",
    'printf("%f", i);': "'%f' cannot print 'int'",
    'printf("%v2hlf", v);': "cannot print 'float4'",
    'printf("%v4lf", v);': "'%v4lf' cannot print",
    'printf("%s", p);': "cannot print '__global int*'",
    'printf("%n", p);': "no conversion '%n'",
    'printf("%*d", i, i);': "no conversion '%*d'",
    'printf("100%");': "no conversion '%'",
    "sub_group_ballot(i);": "no such sub-group function",
    "sub_group_reduce_add(v);": "no overload of 'sub_group_reduce_add'",
    "sub_group_barrier(0, 2);": "must be memory_scope_work_group or",
    "atomic_fetch_add(p, 1);": "C11 atomics",
    "i = 1.0h % 2;": "invalid operands to '%'",
    "half4 h = v;": "use convert_half4",
    "atomic_add((global half *)p, 1);": "no overload of 'atomic_add' for (__global half*",
    "i = 1.0l;": "long double",
    "long long long x;": "'long long long' is not supported",
    "assert(v);": "must be a scalar",
    "atomic_and((global float *)p, 1);": "no overload of 'atomic_and'",
    "i = ({ 1; });": "statement expressions",
    "int a[i];": "integer constant",
    "void (*f)(int);": "function pointers",
    "struct { int a : 3; } s;": "bit-fields",
    "int x __attribute__((vector_size(16)));": "'vector_size' is not supported",
    "typedef int T __attribute__((aligned(16)));": "aligned typedef",
    "static int x;": "cannot be static",
    "local int x = 1;": "no initialiser",
    "i = i ?: 1;": "no middle operand",
    "switch (i) { case 1 ... 2:; }": "case ranges",
    "enum { A = -1, B = 1u << 31 };": "does not fit in 32 bits",
    "typedef struct { int a; } T __attribute__((aligned(16)));": "aligned typedef",
    "k(p, i, v);": "recursion",
    "missing = 1;": "undeclared identifier 'missing'",
    "missing(1);": "undeclared function 'missing'",
    "flaot x;": "unknown type name 'flaot'",
    "goto nowhere;": "undeclared label 'nowhere'",
    "i = 1": "expected ';'",
    "i = 09;": "invalid number",
    "i = 'ab';": "not one byte",
    "i = 99999999999999999999;": "64 bits",
    "int i2, i2;": "redefinition of 'i2'",
    "const int c = 1; c++;": "read-only",
    "v = (float4)(1, 2, 3);": "needs 4 components, not 3",
    "v.xx = 1;": "twice",
    "v.s4 = 1;": "no component 's4'",
    "int4 w = (int4)v;": "use convert_int4",
    "int4 w = 1; w *= 0.5f;": "invalid operands to '*'",
    "if (v) return;": "must be a scalar",
    "v = (long4)1 ? v : v;": "invalid operands to '?:'",
    "i = as_int(v);": "4 bytes",
    "i = min(i, get_global_id(0));": "ambiguous call of 'min' for (int, ulong)",
    "i = clamp(i, 1);": "takes 3 arguments",
    "atomic_inc(&i);": "no overload of 'atomic_inc'",
    "local int *q = p;": "changes the address space",
    "p = i;": "cannot convert",
    "int a[2] = {1, 2, 3};": "too many initialisers",
    "int a[] = {[99999999] = 1};": "skip too many",
    "char a[1L << 40];": "too large",
    "switch (i) { case 1: case 2 - 1:; }": "duplicate case",
    "continue;": "outside a loop",
    "i = " + "(" * 5000 + "1;": "nests too deeply",
    "{" * 5000: "nest more than",
}
AT_FILE_SCOPE = {
    "kernel void k(read_only image2d_t picture) {}": "no images",
    "kernel void k(image2d_t picture) {}": "no images",
    "kernel void k(int *p) {}": "must point to __global",
    "kernel int k() { return 1; }": "must return void",
    "int counter = 0;": "must be __constant",
    "constant float root = sqrt(2.0f);": "not a constant",
    "void f(int x) {} void f(float x) {}": "overloading",
    "void f(); kernel void k() { f(); }": "never defined",
    "void f() { local int x; }": "must be in a kernel",
    "void f(int x, ...);": "variadic",
    "__attribute__((intel_reqd_sub_group_size(64))) kernel void k() {}": "32 work-items, not 64",
    "kernel void f() {} __attribute__((intel_reqd_sub_group_size(8))) kernel void k() { f(); }": (
        "one sub-group size"
    ),
    "int i = N;\n#ifdef cl_khr_fp16\n#endif": "pass defines={'cl_khr_fp16': 1}",
    "#pragma pack(1)": "#pragma pack",
}
REFUSED = {
    **{
        f"kernel void k(global int *p, int i, float4 v) {{\n\n{code}\n}}\n": cause
        for code, cause in IN_A_KERNEL.items()
    },
    **{f"/*\n*/\n{code}\n": cause for code, cause in AT_FILE_SCOPE.items()},
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.items(), ids=REFUSED.values())
def test_a_refusal_names_the_line_and_the_construct(text, cause):
    with pytest.raises(CompileError, match=r"^mine\.cl:3: error: ") as caught:
        translate(Source(text, name="mine.cl"), Target.CPU)
    assert cause in str(caught.value)
