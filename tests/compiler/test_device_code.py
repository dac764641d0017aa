"""What is kept of a file, and what is passed over. Nothing here is compiled."""

import pytest

from devgraph.backend import ArgumentError, CompileError, Source
from devgraph.compiler.read.device_code import device_tokens, reached_tokens
from devgraph.compiler.read.preprocessor import preprocess
from devgraph.compiler.read.tokens import tokenize, untokenize

MAIN = "int main() { k<<<1, 1>>>(); }\n"


def kept(text, **fields):
    return device_tokens(Source(text + "\n", "cuda", **fields), {})


def texts(tokens):
    return [token.text for token in tokens]


def without_host(marked):
    """Returns a text in which « » mark what must go, whole and then without those parts."""
    parts = marked.replace("»", "«").split("«")
    return "".join(parts), texts(tokenize("".join(parts[::2])))


WHOLE = {
    "host functions and globals": """
        «static int size = 4; std::vector<float> all(size); void check(FILE *f, int line = 3);»
        «template <class T> std::map<int, std::vector<T>> load(T x) { return {}; }»
        «template std::map<int, std::vector<int>> load<int>(int);»
        «const char *text = R"x(a "quote", a } and
        a second line)x";»
        __global__ void k(int size) { int all = size, text; }""",
    "a host function with a built-in's name": """
        «inline float fminf(float a, float b) { return a < b ? a : b; }»
        __global__ void k(float *x) { *x = fminf(*x, 1); }""",
    "constants and types, through each other": """
        const int A = 2; «const int B = 3;» constexpr int twice(int x) { return x * A; }
        enum class Side : char { LEFT, RIGHT }; enum { ONE = 1, TWO = ONE << 1 }; «enum { NO };»
        typedef struct { int a[twice(TWO)]; } Row, *RowPointer; using Pick = Side (*)(RowPointer);
        «struct Timer { timeval start; }; int count(); const int n = count(); const int m = n;»
        __global__ void k(Pick pick, int n, int m) {}""",
    "the host's methods": """
        struct Vec {
            «Vec(const std::string &name) : x{1}, y(2) {} ~Vec() { free(p); }»
            Vec() = default;
        public:
            float x, y; void (*call)(int); int bits : 3;
            «void print() const; static std::string name;»
            __host__ __device__ float sum() const;
            __device__ Vec operator-() const { return *this; }
            «__device__ float unused() { asm("trap;"); }»
            «friend std::ostream &operator<<(std::ostream &out, const Vec &v) { return out; }»
            struct Inner { int i; «Inner(FILE *) {}» } inner;
        };
        «void Vec::print() const { std::cout << x; }»
        float Vec::sum() const { return x + y; }
        __global__ void k(Vec v) { v.sum(); }""",
    "operators go with their types": """
        struct A { int x; }; «struct B { int x; };»
        __device__ A operator+(A a, A b) { return a; }
        «__device__ B operator+(B a, B b) { asm("trap;"); } bool operator<(A a, A b) { return 1; }»
        typedef float2 Complex; __device__ Complex operator*(Complex a, float b) { return a; }
        __global__ void k(A a) {}""",
    "namespaces and linkage": """
        «using namespace std; using namespace std::chrono; using std::vector;»
        «namespace fs = std::filesystem;»
        namespace mine { __device__ int f() { return 1; } «int g() { return 2; }» }
        using namespace mine;
        extern "C" { «void launch();» __global__ void k() { int vector = f(); } }
        «extern "C" void launch() {}»""",
    "device variables, used or not": """
        __constant__ float weights[4]; __device__ int calls = 0; «__managed__ int shared;»
        «extern __device__ int elsewhere; texture<float, 2> picture;»
        __global__ void k() {}""",
    "what a template may be given": """
        typedef float real; struct Add { __device__ int operator()(int a) { return __clz(a); } };
        struct Sizes { static const int TILE = INT_MAX; «static std::string name;» };
        __device__ int named(int a) { return a; } «__device__ int other(int a) { return a; }»
        namespace std { «template <> struct hash<Add> {};» }
        «struct Options { cublasHandle_t handle; }; struct Clock { timespec now; };»
        template <class T> __global__ void k() {}
        template __global__ void k<real>(); template void k<Add>();
        «void pick() { use<named>(); }»""",
    "an assertion goes with its subject": """
        struct A { int x; }; static_assert(sizeof(A) == 4, "");
        «struct B { std::string s; }; static_assert(sizeof(B) > 4, "");»
        «static_assert(sizeof(off_t) == 8, "");»
        __global__ void k(A a) {}""",
    "an assertion about a constant that is kept": """
        const int N = 3; const int M = 4; static_assert(N <= M, "");
        «int count(); const int n = count(); static_assert(sizeof(n) > N, "");»
        __global__ void k() { N; }""",
    "what the language uses without naming it": """
        struct Wide { __device__ Wide(float2) {} }; __device__ int operator*(Wide, Wide) {}
        struct Row { int a[2]; }; __device__ int *begin(Row &); __device__ int *end(Row &);
        template <class T> struct Box { __device__ Box(T) {} }; Box(int) -> Box<double>;
        enum Side { LEFT }; namespace n { __device__ int operator+(Side, Side); }
        namespace n { __device__ int f(int) {} __device__ int g() {} }
        using n::operator+; using n::f, n::g;
        __global__ void k(float2 v, Row r) { for (int x : r) Box box(v * v + f(LEFT + LEFT)); }""",
    "a parameter with the name of a type": """
        struct lhs {}; __device__ int operator+(float2 lhs, float2) { asm("trap;"); }
        __global__ void k() {}""",
    "data that looks like a function": """
        struct B { «int f();» }; typedef int T; const int N = 2; static const unsigned int M(N);
        struct A { int (x); T (y); int (B::*method)(); int f(), z[M]; friend B; };
        __global__ void k(A a) {}""",
    "a nested class's method": """
        struct O { struct I { __device__ int f(); }; }; __device__ int O::I::f() { return 7; }
        __global__ void k(O::I i) { i.f(); }""",
    "members and locals with the names of host code": """
        «int size(); int n; int max(int, int);»
        struct P { int size, thrust; constexpr int f(int cout) const { return thrust * cout; } };
        template <int n> struct L { static constexpr int max() { return n; } };
        constexpr P p{1, 2}; constexpr int a = p.size, b = p.thrust, c = L<1>::max();
        __global__ void k() { p.f(a + b + c); }""",
    "a constant that only a pragma names": """
        const int STEPS = 4;
        __global__ void k() { _Pragma("unroll STEPS") for (;;) {} }""",
}


@pytest.mark.parametrize("marked", WHOLE.values(), ids=WHOLE)
def test_host_code_is_passed_over(marked):
    text, expected = without_host(marked)
    tokens = kept(text + MAIN)
    assert texts(tokens) == texts(preprocess(Source(" ".join(expected))))
    # A stored program holds these tokens, and reads them again for a template's instance.
    assert kept(untokenize(tokens)) == tokens


def test_a_class_keeps_its_layout_when_its_virtual_functions_are_the_hosts():
    text = "struct A { virtual void show(FILE *) {} int x; }; __global__ void k(A a) {}"
    words = texts(kept(text + MAIN))
    assert "virtual" in words and "FILE" not in words


@pytest.mark.parametrize(
    ("member", "is_deleted"),
    [("A() { x = 7; }", True), ("A() : x(7) {}", True), ("A &operator=(const A &a);", True),
     ("A() {}", False), ("A(int) { x = 7; }", False), ("~A() { x = 7; }", False)],
)  # fmt: skip
def test_the_compiler_may_not_stand_in_for_the_hosts_constructor_or_assignment(member, is_deleted):
    words = texts(kept(f"struct A {{ int x; {member} }}; __global__ void k(A a) {{}}" + MAIN))
    assert ("delete" in words, "7" in words) == (is_deleted, False)


def test_a_file_of_device_code_keeps_its_helpers_unless_a_backend_may_lack_what_they_use():
    text, expected = without_host("""
        __device__ int mistaken() { return undeclared; }
        «__device__ int lane() { int x; asm("mov.u32 %0, %laneid;" : "=r"(x)); return x; }»
        «__device__ int next() { return lane() + 1; }»
        float unmarked(float x) { return x; } int counter;
        «void report(float x) { std::cout << x; }»
        __global__ void k(float *x) { float report = unmarked(*x) + counter; }""")
    assert texts(kept(text)) == expected


def test_a_kernel_after_a_mistake_does_not_vanish():
    assert "k" in texts(kept("int n = 3\n__global__ void k() {}\n" + MAIN))


def test_only_the_wanted_kernels_are_kept():
    text, expected = without_host("""
        __constant__ int offset; «__device__ int helper() { return 1; }» struct Tag {};
        namespace a { __global__ void k(); __global__ void k() { int sum = 0; sum += 1; } }
        namespace b { «__global__ void k() { helper(); }» }
        «__global__ void sum() {}»
        template <class T> __global__ void scale() {}""")
    assert texts(kept(text, kernels=("a::k", "scale<Tag>"))) == expected


@pytest.mark.parametrize("name", ["k", "a::k<int>", "helper", "b::k", "<"])
def test_an_unknown_kernel_is_an_error_that_lists_the_others(name):
    text = "namespace a { __global__ void k() {} } __device__ void helper() {}"
    with pytest.raises(ArgumentError, match=f"no kernel '{name}'; its kernels: a::k, t$"):
        kept(text + "template <int> __global__ void t() {}", kernels=(name,))


def test_a_kernel_with_c_linkage_may_be_named_as_a_gpu_names_it():
    assert "k" in texts(kept('namespace a { extern "C" __global__ void k() {} }', kernels=("k",)))


def test_a_variable_is_kept_although_one_block_hides_it():
    text = "constant int n = 7; kernel void k(global int *x) { { int n = 1; } *x = n; }"
    assert reached_tokens(Source(text, kernels=("k",)), tokenize(text)) == tokenize(text)


def test_opencl_c_keeps_what_the_wanted_kernels_reach():
    text, expected = without_host("""
        struct outer { enum { SIDE = 4 } e; struct inner { int x; } i; };
        constant int table[SIDE] = {1}; «constant sampler_t nearest = 0;»
        «float peek(read_only image2d_t p) { return read_imagef(p, nearest, 0).x; }»
        kernel void called(global int *x) { struct inner class = {table[0]}; }
        «kernel void other(global int *x) { broken( ); }»
        kernel void k(global int *x) { int other = 1; called(x + other); }""")
    tokens = tokenize(text)
    assert texts(reached_tokens(Source(text, kernels=("k",)), tokens)) == expected
    everything = texts(reached_tokens(Source(text), tokens))
    assert "broken" in everything and "peek" not in everything


def test_the_headers_of_the_language_and_of_libraries_are_passed_over():
    names = "stdio.h vector sys/time.h omp.h cublas_v2.h GL/glut.h thrust/sort.h unheard_of.h"
    text = "".join(f"#include <{name}>\n" for name in names.split()) + '#include "cuda.h"\n'
    tokens = kept(text + "#if __has_include(<mpi.h>) && INT_MAX > 40000\n__device__ int x;\n#endif")
    assert kept("#include <vector>\n#ifndef __linux__\n#error Unsupported system\n#endif") == []
    assert [(token.text, token.line) for token in tokens[2:]] == [("x", 11), (";", 11)]


@pytest.mark.parametrize(
    ("header", "condition", "holds"),
    [
        ("cmath", "defined(M_PI)", True),
        ("cmath", "defined(FLT_MAX)", False),
        ("float.h", "defined FLT_MAX && FLT_MANT_DIG == 24 && DBL_MIN_EXP == -1021", True),
        ("cstdint", "defined UINT64_MAX && INT64_MIN < -INT64_MAX && UINT64_C(1) << 40", True),
        ("climits", "INT_MIN == -2147483647 - 1 && UINT_MAX == 4294967295 && CHAR_BIT == 8", True),
        ("stdlib.h", "RAND_MAX > 32767", True),
        ("endian.h", "__BYTE_ORDER == __BIG_ENDIAN", False),
    ],
)
def test_conditions_see_the_macros_of_the_c_headers(header, condition, holds):
    assert bool(kept(f"#include <{header}>\n#if {condition}\n__device__ int x;\n#endif")) == holds


def test_a_macro_that_a_condition_found_defined_has_its_value():
    text = "#include <math.h>\n#ifndef M_PI\n#define M_PI 3.14f\n#endif\n__device__ auto x = M_PI;"
    assert texts(kept(text))[-2] == "3.141592653589793"


def test_the_users_own_header_hides_a_librarys_but_a_toolkits_folder_does_not(tmp_path):
    (tmp_path / "cuda_fp16.h").write_text("__device__ int mine;")
    text, folders = "#include <cuda_fp16.h>", (str(tmp_path),)
    assert "mine" in texts(kept(text, include_dirs=folders))
    (tmp_path / "cuda_runtime_api.h").touch()
    assert kept(text, include_dirs=folders) == []


@pytest.mark.parametrize(
    "text",
    [
        '\n#include "config.h"',
        "\n#include <config.h>\n#ifdef USE_DOUBLE\n#endif",
        "\n#include <config.h>\n#ifdef HAVE_MATH_H\n#endif",
    ],
)
def test_a_missing_header_that_may_matter_is_an_error(text):
    with pytest.raises(CompileError, match=r"<source>:2: .*cannot find the header 'config\.h'"):
        kept(text)


@pytest.mark.parametrize(
    ("text", "fields"),
    [("#define NDEBUG\n#include <cassert>\n", {}), ("", {"defines": {"NDEBUG": "1"}})],
)
def test_ndebug_turns_assert_off(text, fields):
    kernel = "__global__ void k() { assert(false); }"
    assert "assert" in texts(kept(kernel)) and "assert" not in texts(kept(text + kernel, **fields))
