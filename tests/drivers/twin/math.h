// Device math, on the host's libm. Fast and rounded intrinsics give the ordinary result.
#pragma once

#define TWIN_UNARY(name)                                   \
    extern "C" double name(double) noexcept;               \
    extern "C" float name##f(float) noexcept;              \
    inline float name(float x) { return name##f(x); }      \
    template <class T, class = decltype(T() % 1)>          \
    double name(T x) { return name(double(x)); }
#define TWIN_BINARY(name)                                                    \
    extern "C" double name(double, double) noexcept;                         \
    extern "C" float name##f(float, float) noexcept;                         \
    inline float name(float x, float y) { return name##f(x, y); }            \
    template <class T, class U, class = decltype(T() < 1.0 && U() < 1.0)>    \
    double name(T x, U y) { return name(double(x), double(y)); }
#define TWIN_FORMULA(name, formula)                        \
    inline double name(double x) { return formula; }       \
    inline float name##f(float x) { return name(double(x)); } \
    inline float name(float x) { return name##f(x); }
#define TWIN_EACH(macro, a, b, c, d) macro(a) macro(b) macro(c) macro(d)

TWIN_EACH(TWIN_UNARY, sin, cos, tan, sqrt)
TWIN_EACH(TWIN_UNARY, asin, acos, atan, cbrt)
TWIN_EACH(TWIN_UNARY, sinh, cosh, tanh, fabs)
TWIN_EACH(TWIN_UNARY, asinh, acosh, atanh, logb)
TWIN_EACH(TWIN_UNARY, exp, exp2, exp10, expm1)
TWIN_EACH(TWIN_UNARY, log, log2, log10, log1p)
TWIN_EACH(TWIN_UNARY, floor, ceil, trunc, round)
TWIN_EACH(TWIN_UNARY, erf, erfc, tgamma, lgamma)
TWIN_UNARY(rint) TWIN_UNARY(nearbyint)
TWIN_EACH(TWIN_BINARY, pow, atan2, hypot, copysign)
TWIN_EACH(TWIN_BINARY, fmin, fmax, fmod, fdim)
TWIN_BINARY(remainder) TWIN_BINARY(nextafter)

extern "C" {
double fma(double, double, double) noexcept, ldexp(double, int) noexcept;
float fmaf(float, float, float) noexcept, ldexpf(float, int) noexcept;
double frexp(double, int*) noexcept, modf(double, double*) noexcept, scalbn(double, int) noexcept;
float frexpf(float, int*) noexcept, modff(float, float*) noexcept, scalbnf(float, int) noexcept;
double remquo(double, double, int*) noexcept, nan(const char*) noexcept;
float remquof(float, float, int*) noexcept, nanf(const char*) noexcept;
void sincos(double, double*, double*) noexcept, sincosf(float, float*, float*) noexcept;
int ilogb(double) noexcept, ilogbf(float) noexcept, abs(int) noexcept;
long lround(double) noexcept, lroundf(float) noexcept, lrint(double) noexcept, lrintf(float) noexcept;
long long llround(double) noexcept, llroundf(float) noexcept, llabs(long long) noexcept;
long long llrint(double) noexcept, llrintf(float) noexcept;
long labs(long) noexcept;
}

inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float ldexp(float x, int n) { return ldexpf(x, n); }
inline float scalbn(float x, int n) { return scalbnf(x, n); }
inline float frexp(float x, int* n) { return frexpf(x, n); }
inline float modf(float x, float* whole) { return modff(x, whole); }
inline float remquo(float x, float y, int* n) { return remquof(x, y, n); }
inline void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }
inline long abs(long x) { return labs(x); }
inline long long abs(long long x) { return llabs(x); }

namespace standin {

inline double inverse_erf(double y) {
    if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * __builtin_inf() : nan("");
    double low = 0, high = 6;
    for (int step = 0; step < 100 && y != 0; step++) {
        double middle = (low + high) / 2;
        (erf(middle) < fabs(y) ? low : high) = middle;
    }
    return copysign(low, y);
}

}  // namespace standin

TWIN_FORMULA(rsqrt, 1 / sqrt(x))
TWIN_FORMULA(erfinv, standin::inverse_erf(x))

#define TWIN_TEST(name)                                         \
    inline bool name(float x) { return __builtin_##name(x); }   \
    inline bool name(double x) { return __builtin_##name(x); }
TWIN_EACH(TWIN_TEST, isnan, isinf, isfinite, signbit)

#define TWIN_EXTREME(name, order, floating)                               \
    template <class T, class U, class R = decltype(T() % U())>            \
    R name(T x, U y) { return R(x) order R(y) ? x : y; }                  \
    inline float name(float x, float y) { return floating(x, y); }        \
    inline double name(double x, double y) { return floating(x, y); }     \
    inline double name(float x, double y) { return floating(x, y); }      \
    inline double name(double x, float y) { return floating(x, y); }
TWIN_EXTREME(min, <, fmin)
TWIN_EXTREME(max, >, fmax)

// The intrinsics are templates, so that a program pays only for those that it uses.
#define TWIN_INTRINSIC(Result, name, params, formula) \
    template <int = 0>                                \
    Result name params { return formula; }
#define TWIN_FAST(name) TWIN_INTRINSIC(float, __##name##f, (float x), name##f(x))
TWIN_EACH(TWIN_FAST, sin, cos, exp, log)
TWIN_INTRINSIC(float, __powf, (float x, float y), powf(x, y))
TWIN_INTRINSIC(float, __fdividef, (float x, float y), x / y)
TWIN_INTRINSIC(float, __saturatef, (float x), fminf(fmaxf(x, 0), 1))
TWIN_INTRINSIC(int, __float_as_int, (float x), __builtin_bit_cast(int, x))
TWIN_INTRINSIC(unsigned, __float_as_uint, (float x), __builtin_bit_cast(unsigned, x))
TWIN_INTRINSIC(float, __int_as_float, (int x), __builtin_bit_cast(float, x))
TWIN_INTRINSIC(float, __uint_as_float, (unsigned x), __builtin_bit_cast(float, x))
TWIN_INTRINSIC(long long, __double_as_longlong, (double x), __builtin_bit_cast(long long, x))
TWIN_INTRINSIC(double, __longlong_as_double, (long long x), __builtin_bit_cast(double, x))
TWIN_INTRINSIC(int, __popc, (unsigned x), __builtin_popcount(x))
TWIN_INTRINSIC(int, __popcll, (unsigned long long x), __builtin_popcountll(x))
TWIN_INTRINSIC(int, __clz, (int x), x ? __builtin_clz(x) : 32)
TWIN_INTRINSIC(int, __clzll, (long long x), x ? __builtin_clzll(x) : 64)
TWIN_INTRINSIC(int, __ffs, (int x), __builtin_ffs(x))
TWIN_INTRINSIC(int, __ffsll, (long long x), __builtin_ffsll(x))
TWIN_INTRINSIC(int, __mul24, (int x, int y), (x << 8 >> 8) * (y << 8 >> 8))
TWIN_INTRINSIC(unsigned, __umul24, (unsigned x, unsigned y), (x & 0xffffff) * (y & 0xffffff))
TWIN_INTRINSIC(unsigned, __umulhi, (unsigned x, unsigned y), (unsigned long long)x * y >> 32)
