// Conversions of half, and those of its built-ins that float's would get wrong.

// == dg_half_hardware
// Where the compiler has a type whose conversions are instructions, and vectorises them. On x86,
// g++ vectorises only integer arithmetic, so there the instructions serve vector types alone.
#if defined(__AMDGCN__) && defined(__clang__)
#define dg_half_hardware _Float16
#elif defined(__aarch64__) || (defined(__F16C__) && defined(__clang__))
#define dg_half_hardware __fp16
#elif defined(__CUDA_ARCH__) && !defined(__GNUC__)
#define DG_HALF_PTX
#endif
#if !DG_GPU && defined(__F16C__)
#if __has_builtin(__builtin_ia32_vcvtph2ps) && __has_builtin(__builtin_ia32_vcvtps2ph)
#define DG_HALF_F16C
#endif
typedef short dg_f16c_halves __attribute__((vector_size(16)));
typedef long long dg_f16c_words __attribute__((vector_size(16)));
typedef float dg_f16c_floats4 __attribute__((vector_size(16)));
typedef float dg_f16c_floats8 __attribute__((vector_size(32)));
#endif
// == dg_from_half
DG_FN float dg_from_half(dg_half x) {
#if defined(dg_half_hardware)
    dg_half_hardware native;
    __builtin_memcpy(&native, &x, 2);
    return native;
#elif defined(DG_HALF_PTX)
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(dg_ushort(x)));
    return wide;
#else
    // With the top of the exponent set, infinity and NaN are right, and a product scales the rest.
    // Only a subnormal number is below 2^-14 then, and it has gained a leading one to take away.
    const dg_uint bits = dg_uint(int(short(x))) << 13;
    const float normal = dg_as<float>((bits | 0x70000000) & 0x7fffffff) * 0x1p-112f;
    const float subnormal = normal + normal - 0x1p-14f;
    const float size = subnormal < normal ? subnormal : normal;
    return dg_as<float>(dg_as<dg_uint>(size) | (bits & 0x80000000));
#endif
}
// == dg_nearest_half
DG_FN dg_half dg_nearest_half(float x) {
#if defined(dg_half_hardware)
    const dg_half_hardware native = x;
    dg_half narrow;
    __builtin_memcpy(&narrow, &native, 2);
    return narrow;
#elif defined(DG_HALF_PTX)
    dg_ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return dg_half(bits);
#else
    // Adding 2^13 times its power of two rounds a number to the precision of half, and leaves its
    // digits at the low end of the sum. All that overflows, and NaN, is taken for 2^16.
    const dg_uint bits = dg_as<dg_uint>(x);
    const int whole = bits & 0x7fffffff, size = dg_min(whole, 0x47800000);
    const int power = dg_max(size & 0x7f800000, 0x38800000);
    const float sum = dg_as<float>(size) + dg_as<float>(power + 0x06800000);
    const dg_uint digits = dg_as<dg_uint>(sum) + ((power - 0x38800000) >> 13);
    return dg_half(digits | (whole > 0x7f800000 ? 0x200 : 0) | (bits >> 16 & 0x8000));
#endif
}
// == dg_odd
// Makes the last bit odd if `near` is inexact, so that rounding it again is like rounding once.
DG_FN float dg_odd(float near, bool too_large, bool inexact) {
    return dg_as<float>((dg_as<dg_uint>(near) - too_large) | inexact);
}
// == dg_to_half
// An integer that does not fit a float is far too large for a half.
template <dg_rounding Mode, class T> DG_FN dg_half dg_to_half(T x) {
    float wide = float(x);
    if constexpr (sizeof(T) == 8 && dg_traits<T>::real)
        wide = dg_odd(wide, dg_fabs(T(wide)) > dg_fabs(x), T(wide) != x);
    const dg_half near = dg_nearest_half(wide);
    if constexpr (Mode == dg_rte) return near;
    const float size = dg_fabs(dg_from_half(near)), exact = dg_fabs(wide);
    const bool outward = Mode == (dg_signbit(wide) ? dg_rtn : dg_rtp);
    return dg_half(int(near) + (outward & (size < exact)) - (!outward & (size > exact)));
}
// == dg_from_halves
template <int N> DG_FN dg_vector<float, N> dg_from_halves(dg_vector<dg_half, N> x) {
    dg_vector<float, N> wide = {};
#ifdef DG_HALF_F16C
    if constexpr (N == 3 || N == 4) {
        const dg_f16c_words words = {dg_as<dg_long>(x), 0};
        return dg_as<dg_vector<float, N>>(__builtin_ia32_vcvtph2ps(dg_f16c_halves(words)));
    } else if constexpr (N >= 8) {
        for (int k = 0; k < N; k += 8)
            *(dg_f16c_floats8*)&wide.s[k] = __builtin_ia32_vcvtph2ps256(*(dg_f16c_halves*)&x.s[k]);
        return wide;
    }
#endif
    for (int k = 0; k < N; k++) wide.s[k] = dg_from_half(x.s[k]);
    return wide;
}
// == dg_to_halves
template <dg_rounding Mode, class T, int N>
DG_FN dg_vector<dg_half, N> dg_to_halves(dg_vector<T, N> x) {
    dg_vector<dg_half, N> narrow = {};
#ifdef DG_HALF_F16C
    if constexpr (N > 2 && sizeof(T) == 4 && dg_traits<T>::real) {
        constexpr int mode = Mode == dg_rte ? 0 : Mode == dg_rtn ? 1 : Mode == dg_rtp ? 2 : 3;
        if constexpr (N < 8) {
            const auto halves = __builtin_ia32_vcvtps2ph(dg_as<dg_f16c_floats4>(x), mode);
            return dg_as<dg_vector<dg_half, N>>(dg_f16c_words(halves)[0]);
        }
        for (int k = 0; k + 8 <= N; k += 8)
            *(dg_f16c_halves*)&narrow.s[k] =
                __builtin_ia32_vcvtps2ph256(*(dg_f16c_floats8*)&x.s[k], mode);
        return narrow;
    }
#endif
    for (int k = 0; k < N; k++) narrow.s[k] = dg_to_half<Mode>(x.s[k]);
    return narrow;
}
// == dg_half_fma
DG_FN dg_half dg_half_fma(dg_half a, dg_half b, dg_half c) {
    // The product is exact, and `lost` is exactly what the sum lacks.
    const float product = dg_from_half(a) * dg_from_half(b), addend = dg_from_half(c);
    const float sum = product + addend, added = sum - product;
    const float lost = (product - (sum - added)) + (addend - added);
    const bool inexact = dg_islessgreater(lost, 0.0f);
    return dg_nearest_half(dg_odd(sum, inexact & ((lost < 0) != (sum < 0)), inexact));
}
// == dg_half_nextafter
DG_FN dg_half dg_half_nextafter(dg_half from, dg_half to) {
    const float x = dg_from_half(from), y = dg_from_half(to);
    if (!dg_islessgreater(x, y)) return x != x ? from : to;
    if (x == 0) return dg_half((int(to) & 0x8000) | 1);
    return dg_half(int(from) + ((x < y) == (x > 0) ? 1 : -1));
}
// == dg_half_isnormal
DG_FN int dg_half_isnormal(dg_half x) { return (dg_uint(x) & 0x7fff) - 0x400 < 0x7800; }
// == dg_half_signbit
DG_FN int dg_half_signbit(dg_half x) { return int(x) >> 15; }
// == dg_half_fabs
DG_FN dg_half dg_half_fabs(dg_half x) { return dg_half(int(x) & 0x7fff); }
// == dg_half_copysign
DG_FN dg_half dg_half_copysign(dg_half x, dg_half y) {
    return dg_half((int(x) & 0x7fff) | (int(y) & 0x8000));
}
// == dg_half_bitselect
DG_FN dg_half dg_half_bitselect(dg_half no, dg_half yes, dg_half mask) {
    return dg_half(dg_bitselect(int(no), int(yes), int(mask)));
}
// == dg_half_fract
template <class P> DG_FN dg_half dg_half_fract(dg_half x, P whole) {
    float below;
    const float part = dg_fract(dg_from_half(x), &below);
    *whole = dg_nearest_half(below);
    return dg_nearest_half(dg_min(part, 0x1.ffcp-1f));
}
// == dg_half_modf
template <class P> DG_FN dg_half dg_half_modf(dg_half x, P whole) {
    float truncated;
    const float part = dg_modf(dg_from_half(x), &truncated);
    *whole = dg_nearest_half(truncated);
    return dg_nearest_half(part);
}
// == dg_half_sincos
template <class P> DG_FN dg_half dg_half_sincos(dg_half x, P cosine) {
    float wide;
    const float sine = dg_sincos(dg_from_half(x), &wide);
    *cosine = dg_nearest_half(wide);
    return dg_nearest_half(sine);
}
