import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import devgraph as dg
from devgraph.backend import Param
from devgraph.runtime.signatures import parse_signatures, read_signature


def read(declaration):
    (param,) = parse_signatures({"k": declaration})["k"]
    return param


@pytest.mark.parametrize(
    ("words", "dtype"),
    [
        ("signed", "int32"),
        ("signed int", "int32"),
        ("const unsigned", "uint32"),
        ("signed char", "int8"),
        ("unsigned char volatile", "uint8"),
        ("signed short int", "int16"),
        ("unsigned short", "uint16"),
        ("signed long", "int64"),
        ("long long int", "int64"),
        ("unsigned long long int", "uint64"),
    ],
)
def test_the_words_of_an_integer_type_go_in_any_order(words, dtype):
    for order in map(" ".join, itertools.permutations(words.split())):
        found = [read(order + rest) for rest in ("", " n", "*", " *n")]
        assert {param.dtype for param in found} == {dtype}
        assert [(param.kind, param.name) for param in found] == [
            *itertools.product(["value", "buffer"], [None, "n"])
        ]


@pytest.mark.parametrize(
    ("declaration", "const", "name"),
    [
        ("const float x[]", True, "x"),
        ("float const x [16]", True, "x"),
        ("float x[4][N + 1]", False, "x"),
        ("const float[]", True, None),
        ("float x[const restrict 4]", False, "x"),
        ("float *const x", False, "x"),
        ("float const*__restrict__ x", True, "x"),
        ("__global const volatile float *x", True, "x"),
        ("(float *x /* in, const */) // out", False, "x"),
    ],
)
def test_arrays_and_pointers_are_buffers(declaration, const, name):
    assert read(declaration) == Param("buffer", "float*", "float32", 4, 4, 1, const, name)


@pytest.mark.parametrize(
    ("spelling", "layout"),
    [
        ("__nv_bfloat16", ("uint16", 1, 2, 2)),
        ("__hip_bfloat16", ("uint16", 1, 2, 2)),
        ("__nv_bfloat162", ("uint16", 2, 4, 4)),
        ("__half2", ("float16", 2, 4, 4)),
        ("_Float16", ("float16", 1, 2, 2)),
        ("__nv_fp8_e4m3", ("uint8", 1, 1, 1)),
        ("float3", ("float32", 3, 12, 4)),
        ("uchar1", ("uint8", 1, 1, 1)),
        ("ulonglong2", ("uint64", 2, 16, 16)),
        ("double4", ("float64", 4, 32, 16)),
        ("std::size_t", ("uint64", 1, 8, 8)),
        ("::cuda::std::int16_t", ("int16", 1, 2, 2)),
        ("ptrdiff_t", ("int64", 1, 8, 8)),
        ("__grid_constant__ const bool", ("bool", 1, 1, 1)),
    ],
)
def test_named_types_have_cudas_layout(spelling, layout):
    for param in (read(f"{spelling} x"), read(f"{spelling} *x")):
        assert (param.dtype, param.lanes, param.size, param.align) == layout


def test_a_parameter_may_bear_the_name_of_a_type():
    param = read("int half")
    assert (param.dtype, param.name) == ("int32", "half")


@pytest.mark.parametrize(
    "declaration", ["struct a::B *p", "struct V<unsigned int>* p", "const union U p[]", "void *p"]
)
def test_a_pointer_to_a_struct_or_to_void_takes_any_dtype(declaration):
    param = read(declaration)
    assert (param.kind, param.dtype, param.name) == ("buffer", None, "p")


@pytest.mark.parametrize(
    "declaration",
    [
        "float &x",
        "float *x[]",
        "float x[",
        "float x[] y",
        "float x=1",
        "float 2x",
        "float *x y",
        "unsigned float",
        "signed unsigned n",
        "short long n",
        "long long long",
        "unsigned __int128",
        "unsigned size_t n",
        "float _Complex",
        "struct S s",
        "void x",
        "const",
        "const *p",
        "float5 x",
    ],
)
def test_what_is_not_understood_is_refused(declaration):
    with pytest.raises(dg.ArgumentError, match="cannot read"):
        read(declaration)


@pytest.mark.parametrize(
    "signatures",
    [
        {"k\ud800": ""},
        {"k\0": ""},
        {3: ""},
        {"k": [None]},
        {"k": [object]},
        {"k": [Param("pointer", "int", "int32", 4, 4)]},
        {"k": [Param("buffer", "int*", "integer32", 4, 4)]},
        {"k": [Param("buffer", "int*", np.int32, 4, 4)]},
        {"k": [Param("value", "int", "int64", 4, 4)]},
        {"k": [Param("value", "S", None, -4, 4)]},
        {"k": [Param("value", "S", None, 4, "4")]},
        {"k": [Param("value", b"S", None, 4, 4)]},
    ],
)
def test_bad_names_and_entries_are_refused(signatures):
    with pytest.raises(dg.ArgumentError):
        parse_signatures(signatures)


WORDS = "const unsigned long int float3 struct void x * [ ] ( ) , & :: std:: /* */ 3 é"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=6))
def test_any_text_is_read_or_refused(words):
    try:
        params = parse_signatures({"k": " ".join(words)})["k"]
    except dg.ArgumentError:
        return
    assert all(param.name is None or param.name.isidentifier() for param in params)


KERNEL = 'extern "C" __global__ void k(float *y, const half *__restrict__ x, int n /* size */) {}\n'


def test_a_plain_definition_gives_its_signature():
    source = "#define TILE 4\ntypedef int index;\n__global__ void k(float *, const half *, int);\n"
    expected = parse_signatures({"k": "float *y, const half *x, int n"})["k"]
    assert read_signature(source + KERNEL, "k", ["-DN=3"]) == expected
    assert read_signature("__global__ void __launch_bounds__(64) k(void) {}", "k", []) == ()
    assert read_signature("__global__ void k() {}", "k", []) == ()


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("", []),
        (KERNEL.replace("float", "real"), []),
        (KERNEL.replace("int n", "int &n"), []),
        (KERNEL.replace("int n", "\n#if A\nint n\n#endif\n"), []),
        (f"#if A\n{KERNEL}#else\n{KERNEL}#endif", []),
        (f"#define const\n{KERNEL}", []),
        (f"typedef float half;\n{KERNEL}", []),
        (f"typedef float other, half, third;\n{KERNEL}", []),
        (f"using half = float;\n{KERNEL}", []),
        (KERNEL, ["-Dfloat=double"]),
        (KERNEL, ["-D", "float=double"]),
        (KERNEL, ["--define-macro=k=other"]),
    ],
)
def test_a_signature_in_doubt_is_not_guessed(source, options):
    assert read_signature(source, "k", options) is None
