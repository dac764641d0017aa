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
        «__device__ B operator+(B a, B b) { return a; } bool operator<(A a, A b) { return true; }»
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
        «struct Options { cublasHandle_t handle; }; struct Clock { timespec now; };»
        template <class T> __global__ void k() {}
        template __global__ void k<real>(); template void k<Add>();
        «void pick() { use<named>(); }»""",
    "an assertion goes with its subject": """
        struct A { int x; }; static_assert(sizeof(A) == 4, "");
        «struct B { std::string s; }; static_assert(sizeof(B) > 4, "");»
        «static_assert(sizeof(off_t) == 8, "");»
        __global__ void k(A a) {}""",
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


def test_the_users_own_header_hides_a_librarys_but_a_toolkits_folder_does_not(tmp_path):
    (tmp_path / "cuda_fp16.h").write_text("__device__ int mine;")
    text, folders = "#include <cuda_fp16.h>", (str(tmp_path),)
    assert "mine" in texts(kept(text, include_dirs=folders))
    (tmp_path / "cuda_runtime_api.h").touch()
    assert kept(text, include_dirs=folders) == []


@pytest.mark.parametrize(
    "text", ['\n#include "config.h"', "\n#include <config.h>\n#ifdef USE_DOUBLE\n#endif"]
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
