// Math, common and relational built-ins that C lacks or that would not vectorise, for one lane.

// == dg_pi
constexpr double dg_pi = 3.14159265358979323846;
// == dg_fabs
template <class T> DG_FN T dg_fabs(T x) { return DG_MATH(T, fabs, x); }
// == dg_copysign
template <class T> DG_FN T dg_copysign(T x, T y) { return DG_MATH(T, copysign, x, y); }
// == dg_fmin
template <class T> DG_FN T dg_fmin(T x, T y) {
    if (DG_DEVICE) return DG_MATH(T, fmin, x, y);
    return (y < x) | (x != x) ? y : x;
}
// == dg_fmax
template <class T> DG_FN T dg_fmax(T x, T y) {
    if (DG_DEVICE) return DG_MATH(T, fmax, x, y);
    return (x < y) | (x != x) ? y : x;
}
// == dg_min
template <class T> DG_FN T dg_min(T x, T y) { return y < x ? y : x; }
// == dg_max
template <class T> DG_FN T dg_max(T x, T y) { return x < y ? y : x; }
// == dg_clamp
template <class T> DG_FN T dg_clamp(T x, T low, T high) {
    if constexpr (dg_traits<T>::real) return dg_fmin(dg_fmax(x, low), high);
    else return dg_min(dg_max(x, low), high);
}
// == dg_maxmag
template <class T> DG_FN T dg_maxmag(T x, T y) {
    return dg_fabs(x) > dg_fabs(y) ? x : dg_fabs(y) > dg_fabs(x) ? y : dg_fmax(x, y);
}
// == dg_minmag
template <class T> DG_FN T dg_minmag(T x, T y) {
    return dg_fabs(x) < dg_fabs(y) ? x : dg_fabs(y) < dg_fabs(x) ? y : dg_fmin(x, y);
}
// == dg_isnan
template <class T> DG_FN int dg_isnan(T x) { return x != x; }
// == dg_isinf
template <class T> DG_FN int dg_isinf(T x) { return dg_fabs(x) == T(DG_INF); }
// == dg_isfinite
template <class T> DG_FN int dg_isfinite(T x) { return dg_fabs(x) < T(DG_INF); }
// == dg_isnormal
template <class T> DG_FN int dg_isnormal(T x) {
    return dg_isfinite(x) & (dg_fabs(x) >= T(sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022));
}
// == dg_signbit
template <class T> DG_FN int dg_signbit(T x) {
    return dg_as<typename dg_traits<T>::word>(x) >> (dg_traits<T>::bits - 1);
}
// == dg_islessgreater
template <class T> DG_FN int dg_islessgreater(T x, T y) { return (x < y) | (x > y); }
// == dg_isordered
template <class T> DG_FN int dg_isordered(T x, T y) { return (x == x) & (y == y); }
// == dg_isunordered
template <class T> DG_FN int dg_isunordered(T x, T y) { return (x != x) | (y != y); }
// == dg_mad
template <class T> DG_FN T dg_mad(T a, T b, T c) { return a * b + c; }
// == dg_mix
template <class T> DG_FN T dg_mix(T x, T y, T a) { return x + (y - x) * a; }
// == dg_step
template <class T> DG_FN T dg_step(T edge, T x) { return x < edge ? T(0) : T(1); }
// == dg_smoothstep
template <class T> DG_FN T dg_smoothstep(T from, T to, T x) {
    T t = dg_clamp((x - from) / (to - from), T(0), T(1));
    return t * t * (3 - 2 * t);
}
// == dg_sign
template <class T> DG_FN T dg_sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x == x ? x : T(0); }
// == dg_degrees
template <class T> DG_FN T dg_degrees(T x) { return x * T(180 / dg_pi); }
// == dg_radians
template <class T> DG_FN T dg_radians(T x) { return x * T(dg_pi / 180); }
// == dg_rsqrt
template <class T> DG_FN T dg_rsqrt(T x) { return 1 / DG_MATH(T, sqrt, x); }
// == dg_exp10
template <class T> DG_FN T dg_exp10(T x) { return DG_MATH(T, pow, T(10), x); }
// == dg_acospi
template <class T> DG_FN T dg_acospi(T x) { return DG_MATH(T, acos, x) / T(dg_pi); }
// == dg_asinpi
template <class T> DG_FN T dg_asinpi(T x) { return DG_MATH(T, asin, x) / T(dg_pi); }
// == dg_atanpi
template <class T> DG_FN T dg_atanpi(T x) { return DG_MATH(T, atan, x) / T(dg_pi); }
// == dg_atan2pi
template <class T> DG_FN T dg_atan2pi(T y, T x) { return DG_MATH(T, atan2, y, x) / T(dg_pi); }
// == dg_sinpi
template <class T> DG_FN T dg_sinpi(T x) {
    T r = x - 2 * DG_MATH(T, rint, x / 2), a = dg_fabs(r);
    T size = DG_MATH(T, sin, T(dg_pi) * (a > T(0.5) ? 1 - a : a));
    return dg_copysign(size, size == 0 ? x : r);
}
// == dg_cospi
template <class T> DG_FN T dg_cospi(T x) {
    T a = dg_fabs(x - 2 * DG_MATH(T, rint, x / 2));
    return DG_MATH(T, sin, T(dg_pi) * (T(0.5) - a));
}
// == dg_tanpi
template <class T> DG_FN T dg_tanpi(T x) { return dg_sinpi(x) / dg_cospi(x); }
// == dg_sincos
template <class T, class P> DG_FN T dg_sincos(T x, P cosine) {
    *cosine = DG_MATH(T, cos, x);
    return DG_MATH(T, sin, x);
}
// == dg_pown
template <class T> DG_FN T dg_pown(T x, int n) { return T(DG_LIBM(pow)(double(x), double(n))); }
// == dg_powr
template <class T> DG_FN T dg_powr(T x, T y) {
    bool open = (y == 0 && (x == 0 || dg_isinf(x))) || (x == 1 && dg_isinf(y));
    return x < 0 || open || dg_isunordered(x, y) ? T(DG_NAN) : DG_MATH(T, pow, dg_fabs(x), y);
}
// == dg_rootn
template <class T> DG_FN T dg_rootn(T x, int n) {
    if (n == 0 || (x < 0 && n % 2 == 0)) return T(DG_NAN);
    double size = dg_fabs(x), root = DG_LIBM(pow)(size, 1.0 / n);
    if (sizeof(T) == 8 && dg_isnormal(size) && dg_isnormal(root)) {
        // The rounding of 1 / n costs hundreds of units in the last place.
        double lost = DG_LIBM(fma)(-1.0 / n, double(n), 1.0) / n;
        root += root * (lost * DG_LIBM(log)(size));
    }
    return n % 2 ? dg_copysign(T(root), x) : T(root);
}
// == dg_ilogb
template <class T> DG_FN int dg_ilogb(T x) {
    return x == 0 ? -2147483647 - 1 : dg_isfinite(x) ? int(DG_MATH(T, logb, x)) : 2147483647;
}
// == dg_fract
template <class T, class P> DG_FN T dg_fract(T x, P whole) {
    T below = DG_MATH(T, floor, x), limit = T(sizeof(T) == 4 ? 0x1.fffffep-1 : 0x1.fffffffffffffp-1);
    *whole = below;
    return x == 0 || x != x ? x : dg_isinf(x) ? dg_copysign(T(0), x) : dg_min(x - below, limit);
}
// == dg_modf
template <class T, class P> DG_FN T dg_modf(T x, P whole) {
    T part = DG_MATH(T, trunc, x);
    *whole = part;
    return dg_copysign(dg_isinf(x) ? T(0) : x - part, x);
}
// == dg_frexp
template <class T, class P> DG_FN T dg_frexp(T x, P exponent) {
    int found = 0;
    T fraction = DG_MATH(T, frexp, x, &found);
    *exponent = dg_isfinite(x) ? found : 0;
    return fraction;
}
// == dg_lgamma_r
template <class T, class P> DG_FN T dg_lgamma_r(T x, P sign) {
    T sine = dg_sinpi(x);
    *sign = x > 0 ? 1 : sine < 0 ? -1 : sine > 0;
    return DG_MATH(T, lgamma, x);
}
// == dg_remquo
template <class T, class P> DG_FN T dg_remquo(T x, T y, P quotient) {
    // OpenCL wants seven bits of the quotient, and C gives three.
    T size = dg_fabs(y), rest = DG_MATH(T, fmod, dg_fabs(x), 128 * size);
    T steps = DG_MATH(T, rint, rest / size - DG_MATH(T, remainder, rest, size) / size);
    int bits = dg_isfinite(steps) ? int(steps) & 127 : 0;
    *quotient = (x < 0) != (y < 0) ? -bits : bits;
    return DG_MATH(T, remainder, x, y);
}
