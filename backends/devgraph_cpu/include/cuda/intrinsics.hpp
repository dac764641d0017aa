// The less common functions and intrinsics.

#define DG_LOAD(name) \
    template <class T, class... None> static inline T name(const T *at, None...) { return *at; }
#define DG_STORE(name)                                                                    \
    template <class T, class... None>                                                     \
    static inline void name(T *at, typename dg::Same<T>::Type value, None...) { *at = value; }
DG_LOAD(__ldca) DG_LOAD(__ldcg) DG_LOAD(__ldcs) DG_LOAD(__ldlu)
DG_STORE(__stwb) DG_STORE(__stcg) DG_STORE(__stcs) DG_STORE(__stwt)
template <class T, class... None> static inline T __ldcv(const T *at, None...) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return *at;
}

#define DG_SCOPE(name, scope) \
    template <class T, class... Values> static inline T name##scope(T *at, Values... values) { \
        return name<T>(at, values...);                                                    \
    }
#define DG_SCOPES(name) DG_SCOPE(name, _block) DG_SCOPE(name, _system)
DG_SCOPES(atomicAdd) DG_SCOPES(atomicSub) DG_SCOPES(atomicExch) DG_SCOPES(atomicMin)
DG_SCOPES(atomicMax) DG_SCOPES(atomicInc) DG_SCOPES(atomicDec) DG_SCOPES(atomicCAS)
DG_SCOPES(atomicAnd) DG_SCOPES(atomicOr) DG_SCOPES(atomicXor)

namespace dg {

extern "C" int dg_set_rounding(int) __asm__("fesetround");

// Computes with the processor's rounding changed. What is volatile stays between the two changes.
template <Rounding rounding, class Compute, class... Args>
static inline auto rounded(Compute compute, Args... args) {
    if constexpr (rounding == rn) return compute(args...);
    else {
#ifdef __x86_64__
        dg_set_rounding(rounding == rd ? 0x400 : rounding == ru ? 0x800 : 0xc00);
#else
        dg_set_rounding(rounding == ru ? 0x400000 : rounding == rd ? 0x800000 : 0xc00000);
#endif
        const auto hidden = [](auto x) { volatile auto copy = x; return copy; };
        const volatile auto result = compute(hidden(args)...);
        dg_set_rounding(0);
        return result;
    }
}

}  // namespace dg

#define DG_X(T) (T x)
#define DG_XY(T) (T x, T y)
#define DG_XYZ(T) (T x, T y, T z)
#define DG_BARE(...) __VA_ARGS__
#define DG_APPLY(macro, ...) macro __VA_ARGS__
#define DG_ROUNDED(name, Result, params, T, value, how)                                   \
    DG_BUILTIN Result name##_##how params(T) {                                            \
        return dg::rounded<dg::how>([] params(T) -> Result { return value; },             \
                                    DG_APPLY(DG_BARE, params()));                         \
    }
#define DG_ARITHMETIC(start, fused, T, how)                                               \
    DG_ROUNDED(start##add, T, DG_XY, T, x + y, how)                                       \
    DG_ROUNDED(start##sub, T, DG_XY, T, x - y, how)                                       \
    DG_ROUNDED(start##mul, T, DG_XY, T, x * y, how)                                       \
    DG_ROUNDED(start##div, T, DG_XY, T, x / y, how)                                       \
    DG_ROUNDED(start##rcp, T, DG_X, T, 1 / x, how)                                        \
    DG_ROUNDED(start##sqrt, T, DG_X, T, sqrt(x), how)                                     \
    DG_ROUNDED(fused, T, DG_XYZ, T, fma(x, y, z), how)
DG_ROUNDINGS(DG_ARITHMETIC, __f, __fmaf, float) DG_ROUNDINGS(DG_ARITHMETIC, __d, __fma, double)
DG_BUILTIN float __frsqrt_rn(float x) { return 1 / sqrt(double(x)); }

#define DG_CONVERSIONS(word, T, how)                                                      \
    DG_BUILTIN T __float2##word##_##how(float x) { return dg::to_integer<T, dg::how>(x); } \
    DG_BUILTIN T __double2##word##_##how(double x) { return dg::to_integer<T, dg::how>(x); } \
    DG_ROUNDED(__##word##2float, float, DG_X, T, x, how)                        \
    DG_ROUNDED(__##word##2double, double, DG_X, T, x, how)
DG_ROUNDINGS(DG_CONVERSIONS, int, int) DG_ROUNDINGS(DG_CONVERSIONS, uint, unsigned)
DG_ROUNDINGS(DG_CONVERSIONS, ll, long long) DG_ROUNDINGS(DG_CONVERSIONS, ull, unsigned long long)
DG_ROUNDINGS(DG_ROUNDED, __double2float, float, DG_X, double, x)
DG_BUILTIN int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
DG_BUILTIN int __double2loint(double x) { return __double_as_longlong(x); }
DG_BUILTIN double __hiloint2double(int high, int low) {
    return __longlong_as_double(dg::u64(high) << 32 | unsigned(low));
}

DG_BUILTIN unsigned long long __brevll(unsigned long long x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}
DG_BUILTIN unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
DG_BUILTIN unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
    unsigned result = 0;
    for (int at = 0; at < 4; at++)
        result |= ((dg::u64(high) << 32 | low) >> 8 * (choice >> 4 * at & 7) & 255) << 8 * at;
    return result;
}
DG_BUILTIN unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
    return (dg::u64(high) << 32 | low) << by % 32 >> 32;
}
DG_BUILTIN unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return (dg::u64(high) << 32 | low) >> by % 32;
}
DG_BUILTIN int __mulhi(int x, int y) { return (long long)x * y >> 32; }
DG_BUILTIN long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
DG_BUILTIN dg::u64 __umul64hi(dg::u64 x, dg::u64 y) { return (unsigned __int128)x * y >> 64; }
DG_BUILTIN unsigned __usad(unsigned x, unsigned y, unsigned z) { return z + max(x, y) - min(x, y); }
DG_BUILTIN unsigned __sad(int x, int y, unsigned z) { return z + max(x, y) - min(x, y); }
#define DG_EXTREMES(start, T)                                                             \
    DG_BUILTIN T start##min(T x, T y) { return x < y ? x : y; }                           \
    DG_BUILTIN T start##max(T x, T y) { return x > y ? x : y; }
DG_EXTREMES(u, unsigned) DG_EXTREMES(ll, long long) DG_EXTREMES(ull, unsigned long long)
DG_BUILTIN long labs(long x) { return abs(x); }
DG_BUILTIN long long llabs(long long x) { return abs(x); }

namespace dg {

// sin(pi * x), exact at the multiples of one half.
static inline double sine_of_half_turns(double x) {
    double rest = __builtin_remainder(x, 2);
    if (__builtin_fabs(rest) > 0.5) rest = __builtin_copysign(1, rest) - rest;
    return rest == 0 ? __builtin_copysign(0, x) : __builtin_sin(rest * 3.14159265358979323846);
}

}  // namespace dg

// Defines `name` for float and double and `namef` for float. `T` is the type in `params`.
#define DG_MATH_OF(Type, name, Result, params, ...) \
    template <class = void, class T = Type> static inline Result name params { return __VA_ARGS__; }
#define DG_MATH(name, Result, params, ...)                                                \
    DG_MATH_OF(float, name##f, Result, params(float), __VA_ARGS__)                        \
    DG_MATH_OF(float, name, Result, params(float), __VA_ARGS__)                           \
    DG_MATH_OF(double, name, Result, params(double), __VA_ARGS__)
#define DG_X_POWER(T) (T x, int power)
#define DG_X_INT_OUT(T) (T x, int *out)
#define DG_X_OUT(T) (T x, T *out)
#define DG_X_SINE_COSINE(T) (T x, T *sine, T *cosine)
DG_MATH(exp10, T, DG_X, pow(10.0, x))
DG_MATH(rcbrt, T, DG_X, 1 / cbrt(double(x)))
DG_MATH(sinpi, T, DG_X, dg::sine_of_half_turns(x))
DG_MATH(cospi, T, DG_X, dg::sine_of_half_turns(0.5 - fabs(remainder(x, 2.0))))
DG_MATH(sincospi, void, DG_X_SINE_COSINE, void((*sine = sinpi(x), *cosine = cospi(x))))
DG_MATH(normcdf, T, DG_X, erfc(x * -0.70710678118654752440) / 2)
DG_MATH(rhypot, T, DG_XY, 1 / hypot(double(x), y))
DG_MATH(norm3d, T, DG_XYZ, hypot(hypot(double(x), y), z))
DG_MATH(rnorm3d, T, DG_XYZ, 1 / norm3d(double(x), double(y), double(z)))
DG_MATH(logb, T, DG_X, __builtin_logb(x))
DG_MATH(ilogb, int, DG_X, x == 0 || x != x ? ~__INT_MAX__ : __builtin_ilogb(x))
DG_MATH(scalbn, T, DG_X_POWER, __builtin_scalbn(x, power))
DG_MATH(frexp, T, DG_X_INT_OUT, __builtin_frexp(x, out))
DG_MATH(modf, T, DG_X_OUT, *out = trunc(x), copysign(isinf(x) ? T(0) : x - *out, x))
DG_MATH(lrint, long, DG_X, dg::to_integer<long, dg::rn>(x))
DG_MATH(llrint, long long, DG_X, dg::to_integer<long long, dg::rn>(x))
DG_MATH(lround, long, DG_X, dg::to_integer<long, dg::rz>(round(x)))
DG_MATH(llround, long long, DG_X, dg::to_integer<long long, dg::rz>(round(x)))
DG_BUILTIN double nan(const char *) { return __builtin_nanf(""); }
DG_BUILTIN float nanf(const char *) { return __builtin_nanf(""); }
DG_BUILTIN float fdividef(float x, float y) { return x / y; }
DG_BUILTIN float __exp10f(float x) { return exp10f(x); }
DG_BUILTIN float __log2f(float x) { return log2f(x); }
DG_BUILTIN float __log10f(float x) { return log10f(x); }
DG_BUILTIN float __tanf(float x) { return tanf(x); }
DG_BUILTIN float __tanhf(float x) { return tanhf(x); }
DG_BUILTIN void __sincosf(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }

DG_BUILTIN void *memcpy(void *to, const void *from, __SIZE_TYPE__ bytes) {
    return __builtin_memcpy(to, from, bytes);
}
DG_BUILTIN void *memset(void *to, int byte, __SIZE_TYPE__ bytes) {
    return __builtin_memset(to, byte, bytes);
}
DG_BUILTIN void *malloc(__SIZE_TYPE__ bytes) { return __builtin_malloc(bytes); }
DG_BUILTIN void free(void *memory) { __builtin_free(memory); }

// The processor's counter of time. As on a GPU, its rate depends on the machine.
DG_BUILTIN long long clock64() {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    long long ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}
DG_BUILTIN long clock() { return clock64(); }
DG_BUILTIN void __nanosleep(unsigned) { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
#define __builtin_assume(fact) void()
