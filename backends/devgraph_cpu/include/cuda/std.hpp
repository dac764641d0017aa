// The little of the C++ library that kernels use. What a program puts in `std` itself comes first.

namespace dg::standard {

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;
#define DG_SIZED(bits, BITS) \
    using int##bits##_t = __INT##BITS##_TYPE__; using uint##bits##_t = __UINT##BITS##_TYPE__;
DG_SIZED(8, 8) DG_SIZED(16, 16) DG_SIZED(32, 32) DG_SIZED(64, 64) DG_SIZED(ptr, PTR)

using ::abs, ::fabs, ::sqrt, ::cbrt, ::floor, ::ceil, ::trunc, ::round, ::rint, ::nearbyint, ::exp,
    ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::sin, ::cos, ::tan, ::asin, ::acos, ::atan,
    ::sinh, ::cosh, ::tanh, ::asinh, ::acosh, ::atanh, ::erf, ::erfc, ::tgamma, ::lgamma, ::pow,
    ::atan2, ::fmod, ::remainder, ::hypot, ::copysign, ::fdim, ::nextafter, ::fmin, ::fmax, ::fma,
    ::ldexp, ::isnan, ::isinf, ::isfinite, ::signbit, ::printf;

template <class T, T v> struct integral_constant {
    static constexpr T value = v;
    constexpr operator T() const { return v; }
    constexpr T operator()() const { return v; }
};
template <bool v> using bool_constant = integral_constant<bool, v>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

#define DG_TRAIT(name, ...)                                     \
    template <class T> constexpr bool name##_v = __VA_ARGS__;   \
    template <class T> struct name : bool_constant<name##_v<T>> {};
DG_TRAIT(is_floating_point, is_one_of<const T, const float, const double, const long double>)
DG_TRAIT(is_integral, is_one_of<const T, const bool, const char, const signed char,
                                const unsigned char, const short, const unsigned short, const int,
                                const unsigned, const long, const unsigned long, const long long,
                                const unsigned long long>)
template <class T, class U> constexpr bool is_same_v = __is_same(T, U);
template <class T, class U> struct is_same : bool_constant<is_same_v<T, U>> {};
template <bool, class = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool holds, class T = void> using enable_if_t = typename enable_if<holds, T>::type;
template <bool, class T, class> struct conditional { using type = T; };
template <class T, class U> struct conditional<false, T, U> { using type = U; };
template <bool first, class T, class U>
using conditional_t = typename conditional<first, T, U>::type;
template <class T> struct remove_reference { using type = T; };
template <class T> struct remove_reference<T &> { using type = T; };
template <class T> struct remove_reference<T &&> { using type = T; };
template <class T> using remove_reference_t = typename remove_reference<T>::type;

template <class T>
constexpr remove_reference_t<T> &&move(T &&x) { return (remove_reference_t<T> &&)x; }
template <class T> constexpr T &&forward(remove_reference_t<T> &x) { return (T &&)x; }
template <class T> constexpr void swap(T &a, T &b) {
    T old = (T &&)a;
    a = (T &&)b, b = (T &&)old;
}
template <class T> constexpr const T &min(const T &a, const T &b) { return b < a ? b : a; }
template <class T> constexpr const T &max(const T &a, const T &b) { return a < b ? b : a; }
template <class T> constexpr const T &clamp(const T &x, const T &low, const T &high) {
    return x < low ? low : high < x ? high : x;
}

template <class T> struct numeric_limits {
    static_assert(is_integral_v<T>, "cpu has std::numeric_limits for integers, float and double");
    static constexpr bool is_signed = T(-1) < 0;
    static constexpr T max() { return T(~0ull >> (64 - 8 * sizeof(T) + is_signed)); }
    static constexpr T min() { return is_signed ? -max() - 1 : 0; }
    static constexpr T lowest() { return min(); }
};
#define DG_LIMITS(T, KIND)                                              \
    template <> struct numeric_limits<T> {                              \
        static constexpr bool is_signed = true;                         \
        static constexpr T max() { return KIND##_MAX; }                 \
        static constexpr T min() { return KIND##_MIN; }                 \
        static constexpr T lowest() { return -max(); }                  \
        static constexpr T epsilon() { return KIND##_EPSILON; }         \
        static constexpr T infinity() { return INFINITY; }              \
        static constexpr T quiet_NaN() { return NAN; }                  \
    };
DG_LIMITS(float, FLT) DG_LIMITS(double, DBL)

}  // namespace dg::standard

namespace std { using namespace dg::standard; }
