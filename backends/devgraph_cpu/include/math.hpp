// Math functions with no branch, table or call, so that loops which use them vectorise.
//
// The C library's vector functions would round differently from its scalar ones, and a result would
// depend on where a thread's share of a loop happens to end. These give the same bits either way.

namespace dg::math {

template <class To, class From> static DG_FORCE To bits(From value) {
    return __builtin_bit_cast(To, value);
}

#if defined(__FMA__) || defined(__aarch64__)
static DG_FORCE float mad(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static DG_FORCE double mad(double a, double b, double c) { return __builtin_fma(a, b, c); }
#else
template <class T> static DG_FORCE T mad(T a, T b, T c) { return a * b + c; }
#endif

// The coefficients start with the constant term.
template <class T> static DG_FORCE T polynomial(T, T last) { return last; }
template <class T, class... Rest>
static DG_FORCE T polynomial(T x, T first, T second, Rest... rest) {
    return mad(polynomial(x, second, rest...), x, first);
}

// Adding one of these rounds to a whole number, which is left in the low bits of the sum.
constexpr float ROUND_FLOAT = 0x1.8p23f;
constexpr double ROUND_DOUBLE = 0x1.8p52;

// Returns e^r * 2^n, for |r| <= ln(2) / 2 and `rounded` = n + ROUND_FLOAT.
static DG_FORCE float scaled_exp(float r, float rounded) {
    const float tail = polynomial(r, 0.5f, 1.6666665459e-1f, 4.1665795894e-2f, 8.3334519073e-3f,
                                  1.3981999507e-3f, 1.9875691500e-4f);
    // Two factors reach both the subnormal numbers and infinity.
    const int n = bits<u32>(rounded) - bits<u32>(ROUND_FLOAT), half = n >> 1;
    return (mad(tail, r * r, r) + 1) * bits<float>(u32(half + 127) << 23) *
           bits<float>(u32(n - half + 127) << 23);
}

// Results that are zero are chosen, not computed, since underflow is very slow on some processors.
static DG_FORCE float exp(float x) {
    const float safe = x < -104 ? 0 : x > 89 ? 89 : x;
    const float rounded = mad(safe, 1.44269504089f, ROUND_FLOAT), n = rounded - ROUND_FLOAT;
    const float result = scaled_exp(mad(n, 2.12194440e-4f, mad(n, -0.693359375f, safe)), rounded);
    return x < -104 ? 0 : result;
}

static DG_FORCE float exp2(float x) {
    const float safe = x < -150 ? 0 : x > 128 ? 128 : x, rounded = safe + ROUND_FLOAT;
    const float result = scaled_exp((safe - (rounded - ROUND_FLOAT)) * 0.69314718056f, rounded);
    return x < -150 ? 0 : result;
}

static DG_FORCE double exp(double x) {
    const double safe = x < -746 ? 0 : x > 710 ? 710 : x;
    const double rounded = mad(safe, 1.4426950408889634, ROUND_DOUBLE), n = rounded - ROUND_DOUBLE;
    const double r = mad(n, -1.90821492927058770002e-10, mad(n, -6.93147180369123816490e-01, safe));
    const double tail =
        polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                   1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
    const u64 exponents = bits<u64>(rounded) - bits<u64>(ROUND_DOUBLE) + 2 * 1023,
              half = exponents >> 1;
    const double result = (mad(tail, r * r, r) + 1) * bits<double>(half << 52) *
                          bits<double>((exponents - half) << 52);
    return x < -746 ? 0 : result;
}

static DG_FORCE float log(float x) {
    // x = 2^k * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    constexpr u32 ROOT_OF_HALF = 0x3f3504f3;
    const bool subnormal = x < 0x1p-126f;
    const u32 word = bits<u32>(x * (subnormal ? 0x1p25f : 1)) - ROOT_OF_HALF;
    const float k = float(int(word) >> 23) - (subnormal ? 25.f : 0.f);
    const float f = bits<float>((word & 0x7fffff) + ROOT_OF_HALF) - 1;
    const float s = f / (2 + f), z = s * s, half_square = 0.5f * f * f;
    const float tail =
        z * polynomial(z, 0.66666662693f, 0.40000972152f, 0.28498786688f, 0.24279078841f);
    const float result = mad(k, 6.9313812256e-1f,
                             mad(s, half_square + tail, k * 9.0580006145e-6f) - half_square + f);
    const float special = x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
    return (x > 0) & (x < __builtin_inff()) ? result : special;
}

static DG_FORCE float tanh(float x) {
    const float size = __builtin_fabsf(x), z = x * x;
    const float tail = polynomial(z, -3.33332819422e-1f, 1.33314422036e-1f, -5.37397155531e-2f,
                                  2.06390887954e-2f, -5.70498872745e-3f);
    const float small = mad(tail * z, size, size), large = 1 - 2 / (exp(2 * size) + 1);
    return __builtin_copysignf(size < 0.625f ? small : large, x);
}

static DG_FORCE double fraction(double x) { return x - __builtin_rint(x); }

// Returns x / 2pi less the nearest whole number. Each piece of 1 / 2pi has 28 bits, so its product
// with a float is exact, and seven pieces are enough for the largest float.
static DG_FORCE double turns(double x) {
    double sum = fraction(fraction(x * 0x1.45f306cp-3) + fraction(x * 0x1.c9c882ap-31));
    sum = fraction(sum + fraction(x * 0x1.4fe13a8p-61) + fraction(x * 0x1.f47d4dp-88));
    sum = fraction(sum + fraction(x * 0x1.bb81b6cp-115));
    return fraction(sum + x * 0x1.4acc9ep-145 + x * 0x1.0e4107cp-172);
}

// Returns sin(2pi * t) for |t| <= 1/4.
static DG_FORCE float sine_of_turns(double t) {
    return float(t * polynomial(t * t, 6.283185291881955, -41.341682310918365, 81.60253153529676,
                                -76.58162608999328, 39.758967285163635));
}

static DG_FORCE float sin(float x) {
    const double t = turns(x), size = __builtin_fabs(t), rest = 0.5 - size;
    const float result = sine_of_turns(__builtin_copysign(size < rest ? size : rest, t));
    return x == 0 ? x : result;
}

static DG_FORCE float cos(float x) { return sine_of_turns(0.25 - __builtin_fabs(turns(x))); }

}  // namespace dg::math

#define __builtin_expf(x) dg::math::exp(float(x))
#define __builtin_exp2f(x) dg::math::exp2(float(x))
#define __builtin_exp(x) dg::math::exp(double(x))
#define __builtin_logf(x) dg::math::log(float(x))
#define __builtin_tanhf(x) dg::math::tanh(float(x))
#define __builtin_sinf(x) dg::math::sin(float(x))
#define __builtin_cosf(x) dg::math::cos(float(x))
