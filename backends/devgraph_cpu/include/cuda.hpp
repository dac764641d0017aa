// The keywords, types and built-ins of the CUDA C++ subset. docs/cuda-on-cpu.md lists them.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define DG_ALIGNAS(...) __attribute__((aligned(dg::alignment<__VA_ARGS__>())))

#define NULL nullptr
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define INT_MAX __INT_MAX__
#define INT_MIN (-__INT_MAX__ - 1)
#define UINT_MAX (~0u)

#define DG_FUNCTION static inline
#define DG_VECTOR_TYPES(name, T)                                                        \
    struct name##1 { T x; };                                                            \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
    struct name##3 { T x, y, z; };                                                      \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };       \
    DG_FUNCTION name##1 make_##name##1(T x) { return {x}; }                             \
    DG_FUNCTION name##2 make_##name##2(T x, T y) { return {x, y}; }                     \
    DG_FUNCTION name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }             \
    DG_FUNCTION name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
DG_VECTOR_TYPES(char, signed char) DG_VECTOR_TYPES(uchar, unsigned char)
DG_VECTOR_TYPES(short, short) DG_VECTOR_TYPES(ushort, unsigned short)
DG_VECTOR_TYPES(int, int) DG_VECTOR_TYPES(uint, unsigned)
DG_VECTOR_TYPES(long, long) DG_VECTOR_TYPES(ulong, unsigned long)
DG_VECTOR_TYPES(longlong, long long) DG_VECTOR_TYPES(ulonglong, unsigned long long)
DG_VECTOR_TYPES(float, float) DG_VECTOR_TYPES(double, double)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 axes) : x(axes.x), y(axes.y), z(axes.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

namespace dg {

// Scalars whose address is never taken, so that the compiler can keep them in registers.
#define DG_AXES(name)                                                                        \
    static thread_local int name##_x, name##_y, name##_z;                                    \
    static DG_FORCE void set_##name(const Axes &to) {                                        \
        name##_x = to.x, name##_y = to.y, name##_z = to.z;                                   \
    }                                                                                        \
    static DG_FORCE uint3 get_##name() { return {u32(name##_x), u32(name##_y), u32(name##_z)}; }
DG_AXES(local) DG_AXES(global) DG_AXES(group) DG_AXES(block) DG_AXES(grid)
static thread_local bool inside;  // The thread is known to pass its kernel's guard.
static thread_local Services *fiber_services;
alignas(128) static thread_local char dynamic_shared[DG_SHARED_BYTES];

static DG_FORCE void enter(const Item &item, bool passes) {
    set_local(item.local), set_global({item.global_id(0), item.global_id(1), item.global_id(2)});
    set_group(item.group), set_block(item.block), set_grid(item.grid);
    inside = passes;
}

static inline void *opaque(void *pointer) {
    __asm__ volatile("" : "+r"(pointer));
    return pointer;
}

// Braces evaluate from left to right.
template <class T> struct InOrder {
    template <class Make, class... Parts>
    DG_FORCE InOrder(Make make, Parts... parts) : value(make(parts...)) {}
    T value;
};
#define DG_MAKE(T, ...) \
    dg::InOrder<T>{[](auto... dg_parts) { return make_##T(dg_parts...); }, __VA_ARGS__}.value

template <class T> struct Same { using Type = T; };
template <class T, class... Others> constexpr bool is_one_of = (__is_same(T, Others) || ...);

template <class T> constexpr u64 alignment() { return alignof(T); }
template <u64 bytes> constexpr u64 alignment() { return bytes; }

template <bool> struct Only {};
template <> struct Only<true> { using Type = int; };
// As the type of a template's parameter, it removes the template unless the condition holds.
template <bool condition> using If = typename Only<condition>::Type;

template <class T, class Update> static inline T update_atomically(T *at, Update update) {
    T old, wanted;
    __atomic_load(at, &old, __ATOMIC_RELAXED);
    do wanted = update(old);
    while (!__atomic_compare_exchange(at, &old, &wanted, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return old;
}

}  // namespace dg

#define threadIdx (dg::get_local())
#define blockIdx (dg::get_group())
#define blockDim (dim3(dg::get_block()))
#define gridDim (dim3(dg::get_grid()))

static DG_FORCE unsigned dg_global_id(int axis) {
    return axis == 0 ? dg::global_x : axis == 1 ? dg::global_y : dg::global_z;
}

DG_FUNCTION void __syncthreads() {
    using namespace dg;
    const Axes local{local_x, local_y, local_z}, global{global_x, global_y, global_z};
    fiber_services->barrier(fiber_services);
    set_local(local), set_global(global);
}
DG_FUNCTION int __syncthreads_count(int predicate) {
    static thread_local int count;
    count = 0;
    __syncthreads();
    count += predicate != 0;
    __syncthreads();
    const int result = count;
    __syncthreads();
    return result;
}
DG_FUNCTION int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
DG_FUNCTION int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
DG_FUNCTION void __threadfence_block() {}
DG_FUNCTION void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
DG_FUNCTION void __threadfence_system() { __threadfence(); }

#define DG_ATOMIC(name, wanted)                                                 \
    template <class T> DG_FUNCTION T name(T *at, typename dg::Same<T>::Type value) { \
        return dg::update_atomically(at, [value](T old) -> T { return wanted; }); \
    }
#define DG_FETCH(name, operation)                                               \
    template <class T> DG_FUNCTION T name(T *at, typename dg::Same<T>::Type value) { \
        return __atomic_fetch_##operation(at, value, __ATOMIC_RELAXED);         \
    }
DG_FETCH(atomicSub, sub)
DG_FETCH(atomicAnd, and) DG_FETCH(atomicOr, or) DG_FETCH(atomicXor, xor)
DG_ATOMIC(atomicExch, value)
DG_ATOMIC(atomicMin, value < old ? value : old) DG_ATOMIC(atomicMax, value > old ? value : old)
DG_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
DG_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
// A template, so that a program's own `atomicAdd` for older GPUs wins.
template <class T> DG_FUNCTION T atomicAdd(T *at, typename dg::Same<T>::Type value) {
    if constexpr (T(0.5) == 0) return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
    else return dg::update_atomically(at, [value](T old) { return old + value; });
}
template <class T>
DG_FUNCTION T atomicCAS(T *at, typename dg::Same<T>::Type expected,
                        typename dg::Same<T>::Type value) {
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

// As in <cmath>, arguments that are all float give a float, and any others a double.
#define DG_MATH_1(name)                                                         \
    DG_FUNCTION float name##f(float x) { return __builtin_##name##f(x); }       \
    DG_FUNCTION float name(float x) { return name##f(x); }                      \
    template <class T> DG_FUNCTION auto name(T x) -> decltype(double(x)) {      \
        return __builtin_##name(double(x));                                     \
    }
#define DG_MATH_2(name, single, twice)                                          \
    DG_FUNCTION float name##f(float x, float y) { return single; }              \
    DG_FUNCTION float name(float x, float y) { return single; }                 \
    template <class T, class U>                                                 \
    DG_FUNCTION auto name(T a, U b) -> decltype(double(a) + double(b)) {        \
        const double x = a, y = b;                                              \
        return twice;                                                           \
    }
#define DG_BUILTIN_2(name) DG_MATH_2(name, __builtin_##name##f(x, y), __builtin_##name(x, y))
DG_MATH_1(sqrt) DG_MATH_1(cbrt) DG_MATH_1(fabs) DG_MATH_1(floor) DG_MATH_1(ceil) DG_MATH_1(trunc)
DG_MATH_1(round) DG_MATH_1(rint) DG_MATH_1(nearbyint)
DG_MATH_1(exp) DG_MATH_1(exp2) DG_MATH_1(expm1)
DG_MATH_1(log) DG_MATH_1(log2) DG_MATH_1(log10) DG_MATH_1(log1p) DG_MATH_1(sin) DG_MATH_1(cos)
DG_MATH_1(tan) DG_MATH_1(asin) DG_MATH_1(acos) DG_MATH_1(atan) DG_MATH_1(sinh) DG_MATH_1(cosh)
DG_MATH_1(tanh) DG_MATH_1(asinh) DG_MATH_1(acosh) DG_MATH_1(atanh) DG_MATH_1(erf) DG_MATH_1(erfc)
DG_MATH_1(tgamma) DG_MATH_1(lgamma)
DG_BUILTIN_2(pow) DG_BUILTIN_2(atan2) DG_BUILTIN_2(fmod) DG_BUILTIN_2(remainder)
DG_BUILTIN_2(hypot) DG_BUILTIN_2(copysign) DG_BUILTIN_2(fdim) DG_BUILTIN_2(nextafter)
DG_MATH_2(fmin, x < y || y != y ? x : y, x < y || y != y ? x : y)
DG_MATH_2(fmax, x > y || y != y ? x : y, x > y || y != y ? x : y)

DG_FUNCTION float pow(float x, int power) { return powf(x, power); }
DG_FUNCTION float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
DG_FUNCTION float fma(float x, float y, float z) { return fmaf(x, y, z); }
DG_FUNCTION double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
DG_FUNCTION float ldexpf(float x, int power) { return __builtin_ldexpf(x, power); }
DG_FUNCTION double ldexp(double x, int power) { return __builtin_ldexp(x, power); }
DG_FUNCTION float rsqrtf(float x) { return 1 / sqrtf(x); }
template <class T> DG_FUNCTION auto rsqrt(T x) { return 1 / sqrt(x); }
DG_FUNCTION void sincosf(float x, float *sine, float *cosine) {
    *sine = sinf(x), *cosine = cosf(x);
}
template <class T> DG_FUNCTION void sincos(T x, T *sine, T *cosine) {
    *sine = sin(x), *cosine = cos(x);
}
template <class T> DG_FUNCTION bool isnan(T x) { return x != x; }
template <class T> DG_FUNCTION bool isinf(T x) { return __builtin_isinf(x * 1.0f); }
template <class T> DG_FUNCTION bool isfinite(T x) { return __builtin_isfinite(x * 1.0f); }
template <class T> DG_FUNCTION bool signbit(T x) { return __builtin_signbit(x * 1.0f); }

// Programs often define `min`, `max` and `abs` for themselves. With the trailing pack, theirs win.
template <class T, class U, class... None>
DG_FUNCTION auto min(T a, U b, None...) -> decltype(a < b, a + b) {
    const decltype(a + b) x = a, y = b;
    return x < y || y != y ? x : y;
}
template <class T, class U, class... None>
DG_FUNCTION auto max(T a, U b, None...) -> decltype(a < b, a + b) {
    const decltype(a + b) x = a, y = b;
    return x > y || y != y ? x : y;
}
template <class T, class... None>
DG_FUNCTION auto abs(T x, None...) -> decltype(x <= 0 ? 0 - x : x + 0) {
    return x <= 0 ? 0 - x : x + 0;
}

DG_FUNCTION float __expf(float x) { return expf(x); }
DG_FUNCTION float __logf(float x) { return logf(x); }
DG_FUNCTION float __sinf(float x) { return sinf(x); }
DG_FUNCTION float __cosf(float x) { return cosf(x); }
DG_FUNCTION float __powf(float x, float y) { return powf(x, y); }
DG_FUNCTION float __fdividef(float x, float y) { return x / y; }
DG_FUNCTION float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
DG_FUNCTION int __popc(unsigned x) { return __builtin_popcount(x); }
DG_FUNCTION int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
DG_FUNCTION int __clz(int x) { return x ? __builtin_clz(x) : 32; }
DG_FUNCTION int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
DG_FUNCTION int __ffs(int x) { return __builtin_ffs(x); }
DG_FUNCTION int __ffsll(long long x) { return __builtin_ffsll(x); }
DG_FUNCTION unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
DG_FUNCTION int __mul24(unsigned x, unsigned y) {
    return unsigned(int(x << 8) >> 8) * unsigned(int(y << 8) >> 8);
}
DG_FUNCTION unsigned __umulhi(unsigned x, unsigned y) { return dg::u64(x) * y >> 32; }
DG_FUNCTION int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
DG_FUNCTION unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
DG_FUNCTION float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
DG_FUNCTION float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
DG_FUNCTION long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
DG_FUNCTION double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
template <class T> DG_FUNCTION T __ldg(const T *at) { return *at; }

extern "C" int fflush(void *);
template <class... Values> DG_FUNCTION int printf(const char *format, Values... values) {
    const int written = __builtin_printf(format, values...);
    fflush(nullptr);
    return written;
}
