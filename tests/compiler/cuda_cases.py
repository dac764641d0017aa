"""CUDA C++ that the reader must hold, and that it must decline.

A case is some declarations, a line with `---`, and the body of a kernel. In that body `i` is a
small int that differs between threads, `f` is a float, and `PUT` records numbers.
"""

START = """
#define PUT(...) (*out++ = (__VA_ARGS__))
#define BOTH(...) (PUT(__VA_ARGS__), PUT(sizeof(__VA_ARGS__)))
"""
HEADERS = {"block": "cooperative_groups.h", "halves": "cuda_fp16.h", "intrinsics": "cmath"}
SLOTS = 48
GRID, BLOCK = (2, 1, 2), (4, 2, 1)
THREADS = 32
SHARED_BYTES = 256


def source(cases, off_the_ir=False):
    """Returns a program with the kernel `NAME::k` for each case. The reader declines a lambda."""
    parts = [START, *(f"#include <{HEADERS[name]}>" for name in cases if name in HEADERS)]
    for name, case in cases.items():
        declarations, _, body = case.rpartition("---")
        parts.append(f"""namespace {name} {{ {declarations}
            __global__ void k(double *out, const int *in) {{
                {"[] {}();" * off_the_ir}
                const int t = threadIdx.y * 4 + threadIdx.x;
                const int me = (blockIdx.z * 2 + blockIdx.x) * 8 + t;
                int i = in[me]; float f = i * 0.37f; out += me * {SLOTS};
                {{ {body} }} }} }}""")
    return "\n".join(parts)


READ = {
    "ids": """
        PUT(threadIdx.x - 1); BOTH(blockIdx.x * blockDim.x + threadIdx.x - 5); PUT(gridDim.z);
        int b = blockIdx.y, l = threadIdx.y; PUT(l + blockDim.y * b); PUT(-blockDim.x);
        PUT(i + (size_t)blockIdx.x * blockDim.x + threadIdx.x); PUT(blockIdx.x * blockDim.y + l);
        int moved = threadIdx.x; moved += i; PUT(blockIdx.x * blockDim.x + moved);
        PUT((char)(blockIdx.x * 100) * blockDim.x + threadIdx.x);""",
    "truths": """
        BOTH(i < 2); BOTH(!i); BOTH(i && f); BOTH(i ? true : false); BOTH('a'); BOTH(1 < 2);
        auto less = i < 0; less += 2; PUT(less); bool b = f; PUT(b + b); PUT(~b); PUT(-(i > 1));
        char c = 200; PUT(c); BOTH(i ? c : c); PUT(i ? 1 : i = 7); PUT(i); PUT(1'000LL << 33);""",
    "casts": """
        PUT(static_cast<short>(i * 9000)); PUT(float(i) / 2); PUT((unsigned(i) >> 1)); PUT(int());
        PUT(*reinterpret_cast<const unsigned char *>(in + 1)); PUT((float(f)) + int{3});
        *const_cast<int *>((const int *)&i) = 4; PUT(i); PUT(in != nullptr); PUT(in == NULL);""",
    "order": """
        __device__ int next(int &n) { return ++n; } ---
        int a[4] = {}, n = 0; a[n++] = n; PUT(a[0]); a[next(n)] += 7; PUT(a[2]);
        float2 v = make_float2(next(n), next(n)); PUT(v.x); PUT(next(n) << next(n));
        n <<= next(n); PUT(n);""",
    "references": """
        template <class T> __device__ void swap(T &a, T &b) { T c = a; a = b; b = c; }
        __device__ const int &larger(const int &a, const int &b) { return a > b ? a : b; }
        __device__ int &at(int *p, int k) { return p[k]; }
        __device__ int aliased(const int &a, int &b) { b = 9; return a; }
        __device__ void advance(const int *&p) { p++; } ---
        int a[2] = {i, 3}; swap(a[0], a[1]); PUT(a[0]); at(a, 1) += 5; PUT(a[1]);
        PUT(larger(i, 2)); PUT(aliased(i, i)); auto &r = a[0]; r *= 2; PUT(a[0]);
        const double &wide = f; f = 0; PUT(wide); advance(in); PUT(*in);""",
    "overloads": """
        __device__ int which(int) { return 1; } __device__ int which(double) { return 2; }
        __device__ int which(bool) { return 3; } __device__ int which(const int *) { return 4; }
        __device__ int which(int *) { return 5; } __device__ int which(int, float = 2);
        template <class T> __device__ int kind(T) { return sizeof(T); }
        __device__ int kind(const float &) { return -1; }
        template <> __device__ int kind(short) { return -2; }
        template <> __device__ int kind<unsigned>(unsigned) { return -3; }
        __device__ int side(int &) { return 1; } __device__ int side(const int &) { return 2; }
        __device__ int sum(int a, int b = 10, int c = -1);
        __device__ int sum(int a, int b, int c) { return a + b + c; } ---
        PUT(which(f)); PUT(which(i < 1)); PUT(which(in)); PUT(which(&i)); PUT(side(i));
        PUT(side(t)); PUT(side(i + 1)); PUT(kind(1.0)); PUT(kind(f)); PUT(kind<float>(1));
        PUT(kind(short(1))); PUT(kind(1u)); PUT(kind(i > 0)); PUT(sum(i)); PUT(sum(i, 1));""",
    "templates": """
        template <class T, int N = 2> struct Box { T v[N]; static constexpr int size = N;
            __device__ Box<T, N> twice() const { return {{v[0] * 2, v[1] * 2}}; } };
        template <class T> struct Wide { typedef T type; };
        template <> struct Wide<float> { using type = double; };
        template <class T> using Pair = Box<T>;
        template <class T> constexpr T third = T(1) / 3;
        template <class T, int N> __device__ T first(const Box<T, N> &box) { return box.v[0]; }
        template <int N> __device__ auto power(float x) {
            if constexpr (N == 0) return 1; else return x * power<N - 1>(x); }
        template <class T> __device__ typename Wide<T>::type at(const T *p) { return *p; } ---
        Pair<float> p = {{f, 1}}; PUT(first(p.twice())); PUT(Box<Box<char, 3>>::size);
        PUT(sizeof(Box<Box<char, 3>>)); BOTH(power<0>(f)); BOTH(power<3>(f)); BOTH(at(&f));
        BOTH(at(in)); PUT(third<float>);""",
    "namespaces": """
        namespace closed { __device__ float fabsf(float) { return 0; } }
        namespace opened { constexpr int K = 7; } using namespace opened;
        constexpr int N = 1; __device__ int get() { return N; }
        namespace a { constexpr int N = 2; __device__ int get() { return N; }
            namespace b { __device__ int inner() { return get() * 10 + ::namespaces::get(); } } }
        namespace { typedef unsigned uint; typedef unsigned int uint; } namespace c = a; ---
        PUT(get()); PUT(a::get()); PUT(a::b::inner()); PUT(c::N); PUT(uint(-N));
        PUT(K); PUT(::fabsf(f));""",
    "structs": """
        enum Colour { RED, GREEN = 5, BLUE }; enum class Small : unsigned char { A = 200 };
        struct __align__(16) Point { float x; char tag; union { int bits; float real; };
            __device__ void move(float by) { x += by; this->tag++; }
            __device__ float &operator[](int) { return x; }
            static __device__ int seven() { return 7; } };
        struct Empty {}; struct Node { Node *next; int value; };
        __device__ const Point table[] = {{1, 2}, {3, 4}};
        __device__ float3 operator+(float3 a, const float3 &b) { return {a.x + b.x, a.y, b.z}; }
        __device__ float3 &operator*=(float3 &a, float k) { a.x *= k; return a; }
        __device__ float3 operator-(float3 a) { return make_float3(-a.x, 0, 0); } ---
        Point p{f, 1}; p.move(2); p[0] *= 2; p.real = 1; PUT(p.x + p.tag); PUT(p.bits);
        PUT(Point::seven() + BLUE); BOTH((int)Small::A); PUT(sizeof(Small) + sizeof(Empty));
        PUT(table[i & 1].x); Node n = {nullptr, 2}; PUT(n.value + !n.next); PUT(sizeof p);
        float3 v = make_float3(f, 1, 2); v = -(v + v); (v *= 3) *= 2; PUT(v.x); PUT(float2().y);
        switch (i) { case RED: PUT(1); break; case GREEN: PUT(2); default: PUT(3); }""",
    "hiding": """
        enum { ONE = 1u, NOT_NEGATIVE = ~ONE > 0, NEXT }; const char x = 1;
        struct S { double x; int N; char pad[sizeof(x) * 2];
            template <int N> __device__ int get() { return N; }
            static __device__ int bytes() { return sizeof x; } }; ---
        S s = {1, i}; PUT(NEXT); PUT(sizeof s); PUT(s.get<4>()); PUT(S::bytes());""",
    "layouts": """
        #define LAYOUT(T) PUT(sizeof(T) * 100 + alignof(T))
        ---
        LAYOUT(float3); LAYOUT(char3); LAYOUT(uchar4); LAYOUT(double4); LAYOUT(short2);
        LAYOUT(ulonglong2); LAYOUT(int1); LAYOUT(double3); LAYOUT(ushort4); LAYOUT(long4);
        PUT(((const int3 *)in)[t].y); PUT(make_char2(-3, 1).x); PUT(make_uchar2(i, 1).x);""",
    "exact_math": """
        BOTH(abs(i) - 9); BOTH(abs(-f)); BOTH(abs(short(i))); BOTH(min(i, 3u));
        BOTH(max(f, 0.5)); BOTH(min((char)i, (char)2)); BOTH(floor(f));
        PUT(fminf(NAN, f)); BOTH(isnan(f)); BOTH(signbit(f)); PUT(fmaf(f, f, 1)); PUT(rintf(f));
        PUT(__mul24(i, 0x1800002)); PUT(__umul24(i, 3)); PUT(__popc(i)); PUT(__popcll(i));
        PUT(__clz(i)); PUT(__clzll(i)); PUT(__ffs(i)); PUT(__ffsll(i)); PUT(__umulhi(i, i));
        PUT(__float_as_uint(f)); PUT(__saturatef(f)); PUT(__ldg(in + 2)); PUT(ldexpf(f, i));
        PUT(FLT_MAX); PUT(FLT_MIN * FLT_EPSILON); PUT(INT_MIN); PUT(DBL_MIN * DBL_MAX * M_PI);""",
    "rounded_math": """
        BOTH(exp(f)); PUT(pow(f, 2)); BOTH(logf(20 + i));
        PUT(__expf(f)); PUT(tanhf(f)); PUT(rsqrtf(20 + f)); PUT(atan2(f, 2.0f)); PUT(erf(f));
        float s, c; sincosf(f, &s, &c); PUT(s); PUT(c); PUT(__fdividef(f, 3));""",
    "not_for_nvrtc": """
        BOTH(max(f, 1)); BOTH(sqrt(i * i)); BOTH(exp(i)); BOTH(pow(fabsf(f), 1.5));""",
    "intrinsics": """
        BOTH(umin(i, 3)); BOTH(llmax(i, 2)); BOTH(llabs(i)); PUT(__mulhi(i, 1 << 30));
        PUT(__umul64hi(i, 5)); PUT(__brev(i)); PUT(__float2int_rn(i * 0.5f)); PUT(exp10f(f));
        PUT(__float2int_rd(f * 1e9f)); PUT(__float2uint_ru(f)); PUT(__float2int_rz(NAN * f));
        PUT(__uint2float_rn(i)); PUT(__log2f(f + 9)); PUT(__ldcs(in + t)); BOTH(std::sqrt(f * f));
        __stcs(out++, i); atomicAdd_block(out++, 2); PUT(sizeof(std::size_t));""",
    "block": """
        namespace cg = cooperative_groups;
        __device__ int last(const cg::thread_block &block, int *s) {
            cg::sync(block); return s[block.size() - 1]; } ---
        __shared__ int s[8]; auto block = cg::this_thread_block(); s[block.thread_rank()] = i;
        int found = last(block, s); PUT(found); block.sync(); s[t] = t;
        cg::this_thread_block().sync(); PUT(s[t ^ 3]);""",
    "shared": """
        __shared__ int outer[8]; extern __shared__ float anywhere[];
        template <class T> struct Memory {
            __device__ operator T *() { extern __shared__ int raw[]; return (T *)raw; }
            __device__ operator const T *() const { return nullptr; } };
        __device__ int total(int mine, int t) { __shared__ int parts[2][4];
            parts[t / 4][t % 4] = mine; __syncthreads();
            int sum = 0; for (int k = 0; k < 8; k++) sum += parts[k / 4][k % 4];
            __syncthreads(); return sum; }
        __device__ int *next(int *p) { return p + 1; } ---
        int sum = total(i, t); PUT(sum); sum = total(t, t); PUT(sum);
        float *room = Memory<float>(); room[t] = f; outer[t] = i; __syncthreads();
        PUT(anywhere[7 - t]); int own[2] = {5, 6}, *p, *none = 0; p = next(outer);
        PUT(p[t / 2] + *next(own) + *next((int *)in)); none = t ? p : nullptr; PUT(!none);
        int votes = __syncthreads_count(i > 0); PUT(votes); PUT(__syncthreads_and(i < 8));""",
    "atomics": """
        __shared__ int ints[4]; __shared__ unsigned ring[2]; __shared__ float real;
        if (t < 4) ints[t] = ring[t / 2] = real = 0;
        __syncthreads();
        atomicAdd(ints, i); atomicMin(&ints[1], i); atomicOr(ints + 2, i); atomicSub(ints + 3, 2);
        atomicInc(ring, 4); atomicDec(ring + 1, 2); atomicAdd(&real, i * 0.5f); __threadfence();
        __syncthreads();
        for (int k = 0; k < 4; k++) PUT(ints[k] + 100.0 * ring[k / 2]);
        PUT(real); atomicAdd(out++, f); PUT(atomicCAS((unsigned long long *)out + 1, 0, 1));""",
    "opencl_words": """
        struct half { int local, kernel; }; __device__ int dot(int global) { return global + 1; }
        __device__ int barrier(int constant, int uint4_) { return constant * uint4_; } ---
        half restrict = {i, 2}; int *global = &restrict.local, get_global_id = dot(*global);
        float M_E = 2, select = barrier(get_global_id, restrict.kernel); PUT(select * M_E);""",
    "unreached": """
        struct Odd { __device__ Odd(); __device__ virtual void f() {} int bits : 3; };
        template <class... T> __device__ void any(T...);
        struct Plain { int x; template <class... T> __device__ void unused(T &&...) {} };
        __device__ int counter; __device__ auto lambda() { return [] { return 1; }(); } ---
        Plain p = {i}; static_assert(sizeof(Odd) > 1, ""); PUT(p.x);""",
}

# PoCL has neither half nor sub-groups.
READ_WITH_EXTENSIONS = {
    "halves": """
        struct Pair { __half low; half high; }; ---
        half a = f, b = __float2half(1.1f * i + 0.01f); Pair p = {a, b}; PUT(sizeof p);
        PUT(__half2float(a * b)); PUT(float(__hadd(p.low, p.high))); PUT(__hgt(a, b)); PUT(a < b);
        a += __float2half(0.1f); PUT((float)a); PUT(float(-b / b)); PUT(sqrtf(a * a));
        PUT(float(__half(i * 1001))); PUT(float(((const __half *)in)[t * 2 + 1] == a));""",
}
WARPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void k(double *out, const int *in) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const unsigned all = 0xffffffff, me = cg::this_thread_block().thread_rank();
    const int i = in[me % 32] + me / 32; out += me * 16;
    PUT(__shfl_sync(all, i, 35)); PUT(__shfl_up_sync(all, i * 0.5f, 3, 32));
    PUT(__shfl_down_sync(~0u, i * 1e10, 5)); PUT(__shfl_xor_sync(-1, (char)i, warpSize / 2));
    __syncwarp(); PUT(__any_sync(all, i > 9)); PUT(__all_sync(all, i + 9));
    PUT(cg::reduce(warp, i * 0.1f, cg::plus<float>())); PUT(cg::reduce(warp, i, cg::less<int>{}));
    PUT(warp.meta_group_rank() * 100 + warp.thread_rank()); PUT(warp.shfl_down(i, 1));
    warp.sync(); PUT(warp.meta_group_size() + warp.size());
}"""

# The C++ writer can express these, and OpenCL C cannot.
READ_FOR_THE_HOST = {
    "constants": """
        BOTH(M_SQRT2); BOTH(CUDART_PI_F); BOTH(-CUDART_INF_F); BOTH(INT64_MIN); BOTH(UCHAR_MAX);""",
    "voters_that_left": """
        if (t == 0) return;
        for (int k = 0; k < 2; k++) { int votes = __syncthreads_count(i > 0); PUT(votes); }""",
    "variables": """
        __constant__ float weights[2][2] = {{1, 2}, {3, 4}}, bias = 5; __device__ int own[32];
        __device__ float weigh(int i) { return weights[i & 1][1] + bias; } ---
        own[me] = i; __syncthreads(); PUT(weigh(own[me ^ 1])); PUT(sizeof weights);""",
}

DECLINED = {
    "lambda": "PUT([&] { return i; }());",
    "constructor": "struct S { int x; __device__ S() : x(3) {} }; --- S s; PUT(s.x);",
    "member_initialiser": "struct S { int x = 3; }; --- S s; PUT(s.x);",
    "destructor": "struct S { int *p; __device__ ~S() { ++*p; } }; --- S s = {&i};",
    "assignment": "struct S { int x; __device__ void operator=(S) {} }; --- S a{}, b{}; a = b;",
    "base": "struct A { int x; }; struct B : A { int y; }; --- PUT(sizeof(B));",
    "bit_field": "struct S { int x : 3; }; --- S s = {i}; PUT(s.x);",
    "packed": "\n#pragma pack(1)\nstruct S { char c; int x; }; --- PUT(sizeof(S));",
    "recursion": "__device__ int down(int n) { return n ? down(n - 1) : 0; } --- PUT(down(i));",
    "long_double": "long double x = f; PUT(x);",
    "static": "static int calls; PUT(calls++);",
    "variable": "__constant__ float bias = 1; --- PUT(bias);",
    "in_step": "__shared__ int s[8]; volatile int *v = s; v[t] = i; PUT(v[t ^ 1]);",
    "either_space": "__shared__ int s[8]; const int *p = i ? s : in; PUT(*p);",
    "two_spaces": "__shared__ int s[8]; const int *p = in; if (i) p = s; PUT(*p);",
    "stored_pointer": "struct S { int *p; }; --- S s = {&i}; PUT(*s.p);",
    "from_integer": "PUT(*(int *)((size_t)in & ~3ul));",
    "private_atomic": "atomicAdd(&i, 1);",
    "float_maximum": "atomicMax((float *)out, f);",
    "long_or_long_long": """__device__ int g(long) { return 1; }
        template <class T> __device__ int g(T) { return 2; } --- PUT(g(1LL));""",
    "which_char": """__device__ int g(signed char) { return 1; }
        __device__ int g(int) { return 2; } --- PUT(g('a'));""",
    "enum_overload": """enum E { A }; __device__ int g(int) { return 1; }
        template <class T> __device__ int g(T) { return 2; } --- PUT(g(A));""",
    "enum_operator": "enum E { A }; __device__ int operator+(E, E) { return 5; } --- PUT(A + A);",
    "partial": """template <class T> struct S { static const int n = 1; };
        template <class T> struct S<T *> { static const int n = 2; }; --- PUT(S<int *>::n);""",
    "later_overload": """__device__ int g(double) { return 1; } __device__ int h() { return g(1); }
        __device__ int g(int) { return 2; } --- PUT(h());""",
    "found_by_argument": """namespace n { struct S {}; __device__ int g(S, int) { return 1; } }
        __device__ int g(n::S, double) { return 2; } --- PUT(g(n::S{}, 1));""",
    "moved": """__device__ int g(const int &) { return 1; } __device__ int g(int &&) { return 2; }
        --- PUT(g(1));""",
    "own_template": "template <class T> __device__ T min(T, T) { return 0; } --- PUT(min(i, 1));",
    "assigned_object": "__device__ void g(int &x) { x++; } --- g(i = 2); PUT(i);",
    "enum_parameter": """enum E { A }; __device__ int g(E, float) { return 1; }
        __device__ int g(int, double) { return 2; } --- PUT(g(f, f));""",
    "enum_or_built_in": "enum E { A }; __device__ int min(E, E) { return 9; } --- PUT(min(i, 1));",
    "long_reference": """__device__ int g(long &) { return 1; }
        __device__ int g(double) { return 2; } --- long long x = i; PUT(g(x));""",
    "half_to_integer": "PUT(int(__float2half(f * 1e9f)));",
    "warp_size_alone": "PUT(warpSize);",
    "not_inlined": "__device__ __attribute__((noinline)) int g() { return 1; } --- PUT(g());",
    "own_or_unheld": "__device__ int ilogb(int) { return 0; } --- PUT(ilogb(f));",
    "some_lanes": "PUT(__shfl_xor_sync(3, i, 1));",
    "opened_elsewhere": """namespace fast { __device__ float exp(float x) { return 1 + x; } }
        __device__ void g() { using namespace fast; } --- PUT(exp(f));""",
    "unnamed_namespace": """__device__ int g(double) { return 1; } namespace {
        __device__ int g(int) { return 2; } __device__ int h() { return g(1.0); } }
        --- PUT(h());""",
    "alias_of_hidden": """namespace a { const int N = 1; } namespace c = a; namespace y {
        namespace a { const int N = 2; } const int M = c::N; } --- PUT(y::M);""",
    "specialised_outside": """namespace q { template <class T> struct S { enum { n = 1 }; }; }
        template <> struct q::S<int> { enum { n = 2 }; }; --- PUT(q::S<int>::n);""",
    "const_value": """struct S { __device__ int g() { return 1; }
        __device__ int g() const { return 2; } }; __device__ const S make() { return {}; }
        --- PUT(make().g());""",
    "chosen_copy": """struct S { int x; __device__ void g() { x++; } };
        --- S a{}, b{}; (i ? S(a) : S(b)).g(); PUT(a.x);""",
    "chosen_array": "int a[4], b[4]; PUT(sizeof(i ? a : b));",
    "shifted_with_effects": "int a[2] = {1, 2}, n = 0; a[n++] <<= t; PUT(a[0]);",
    "assembly": 'asm("");',
}
