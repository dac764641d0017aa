// Conversions to and from floats of 16 bits, in integer arithmetic: every compiler and processor
// gives the same bits, and loops vectorise.

namespace dg {

static inline unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
static inline float float_of(unsigned bits) { return __builtin_bit_cast(float, bits); }

// A format's `narrow` rounds to nearest, with ties to even. As on a GPU, every NaN becomes 0x7fff.
struct Float16 {
    static float widen(unsigned bits) {
        const unsigned size = bits & 0x7fff, sign = (bits & 0x8000) << 16;
        const unsigned normal = (size << 13) + (size < 0x7c00 ? 112 << 23 : 224 << 23);
        return float_of(sign | (size < 0x400 ? bits_of(float(int(size)) * 0x1p-24f) : normal));
    }
    static unsigned narrow(float x) {
        const unsigned size = bits_of(x) & 0x7fffffff, sign = bits_of(x) >> 16 & 0x8000;
        // Adding a half leaves the bits of a subnormal number at the end of the sum.
        const unsigned subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
        const unsigned normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
        const unsigned finite = size < 113 << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
        return size > 0x7f800000 ? 0x7fff : sign | finite;
    }
};

struct BFloat16 {
    static float widen(unsigned bits) { return float_of(bits << 16); }
    static unsigned narrow(float x) {
        return x != x ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16;
    }
};

// Rounding to odd: an inexact result gets a last bit of 1, so that rounding it again, to fewer
// bits, gives what rounding the exact value would.
static inline float to_odd(float x) { return x; }
static inline float to_odd(double x) {
    const float near = x;
    const unsigned inward = bits_of(near) - (__builtin_fabs(near) > __builtin_fabs(x));
    return float_of(inward | (near != x));
}
static inline double odd_sum(double a, double b) {
    const double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
    if (!(error < 0 || error > 0)) return sum;
    const auto bits = __builtin_bit_cast(unsigned long long, sum);
    return __builtin_bit_cast(double, (bits - ((error < 0) != (sum < 0))) | 1);
}
template <class Integer> static inline float to_odd(Integer x) {
    if constexpr (sizeof x < 8) return to_odd(double(x));
    else return to_odd(odd_sum(double(x >> 32) * 0x1p32, double(x & 0xffffffff)));
}

template <class Format, Rounding rounding = rn, class From>
static inline unsigned narrow(From given) {
    const float x = to_odd(given);
    const unsigned bits = Format::narrow(x);
    const float near = Format::widen(bits);
    const bool down = rounding == rd || (rounding == rz && x > 0);
    if (rounding == rn || !(down ? near > x : near < x)) return bits;
    return down == (x < 0) ? bits + 1 : bits - 1;
}

}  // namespace dg
