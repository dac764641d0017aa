// Integer built-ins, for one lane.

// == dg_divide
// OpenCL gives some value where a CPU would trap.
template <class T> DG_FN T dg_divide(T a, T b) {
    if (DG_DEVICE) return a / b;
    // The divisor is that of dg_modulo, so that one instruction can give both results.
    const bool negates = dg_traits<T>::sign && b == T(-1);
    const T quotient = a / (b == 0 || negates ? T(1) : b);
    return negates ? T(0 - dg_ulong(quotient)) : quotient;
}
// == dg_modulo
template <class T> DG_FN T dg_modulo(T a, T b) {
    if (DG_DEVICE) return a % b;
    return a % (b == 0 || (dg_traits<T>::sign && b == T(-1)) ? T(1) : b);
}
// == dg_abs
template <class T> DG_FN typename dg_traits<T>::word dg_abs(T a) {
    typename dg_traits<T>::word word = a;
    return a > 0 ? word : 0 - word;
}
// == dg_abs_diff
template <class T> DG_FN typename dg_traits<T>::word dg_abs_diff(T a, T b) {
    typename dg_traits<T>::word x = a, y = b;
    return a > b ? x - y : y - x;
}
// == dg_add_sat
template <class T> DG_FN T dg_add_sat(T a, T b) {
    constexpr T min = dg_traits<T>::min, max = dg_traits<T>::max;
    return b > 0 ? (a > max - b ? max : T(a + b)) : (a < min - b ? min : T(a + b));
}
// == dg_sub_sat
template <class T> DG_FN T dg_sub_sat(T a, T b) {
    constexpr T min = dg_traits<T>::min, max = dg_traits<T>::max;
    return b > 0 ? (a < min + b ? min : T(a - b)) : (a > max + b ? max : T(a - b));
}
// == dg_hadd
template <class T> DG_FN T dg_hadd(T a, T b) { return (a >> 1) + (b >> 1) + (a & b & 1); }
// == dg_rhadd
template <class T> DG_FN T dg_rhadd(T a, T b) { return (a >> 1) + (b >> 1) + ((a | b) & 1); }
// == dg_clz
template <class T> DG_FN T dg_clz(T a) {
    dg_ulong word = typename dg_traits<T>::word(a);
#ifdef __CUDA_ARCH__
    return __clzll(word) - (64 - dg_traits<T>::bits);
#else
    return (word ? __builtin_clzll(word) : 64) - (64 - dg_traits<T>::bits);
#endif
}
// == dg_popcount
template <class T> DG_FN T dg_popcount(T a) {
    dg_ulong word = typename dg_traits<T>::word(a);
#ifdef __CUDA_ARCH__
    return __popcll(word);
#else
    return __builtin_popcountll(word);
#endif
}
// == dg_mul_hi
template <class T> DG_FN T dg_mul_hi(T a, T b) {
    if constexpr (sizeof(T) < 8) {
        return T(dg_ulong(a) * dg_ulong(b) >> dg_traits<T>::bits);
    } else {
#ifdef __CUDA_ARCH__
        return dg_traits<T>::sign ? T(__mul64hi(a, b)) : T(__umul64hi(a, b));
#else
        return T((unsigned __int128)a * (unsigned __int128)b >> 64);
#endif
    }
}
// == dg_mad_hi
template <class T> DG_FN T dg_mad_hi(T a, T b, T c) { return T(dg_ulong(dg_mul_hi(a, b)) + c); }
// == dg_mad_sat
template <class T> DG_FN T dg_mad_sat(T a, T b, T c) {
    typedef typename dg_traits<T>::word U;
    constexpr T min = dg_traits<T>::min, max = dg_traits<T>::max;
    constexpr bool sign = dg_traits<T>::sign;
    // The exact sum in two words. It fits if the high one only extends the sign of the low one.
    U low = U(dg_ulong(a) * dg_ulong(b) + dg_ulong(c));
    T high = T(dg_ulong(dg_mul_hi(a, b)) + (low < U(c)) - (sign && c < 0));
    T extension = sign && U(low >> (dg_traits<T>::bits - 1)) ? T(-1) : T(0);
    return high == extension ? T(low) : sign && high < 0 ? min : max;
}
// == dg_mul24
template <class T> DG_FN T dg_mul24(T a, T b) { return T(dg_uint(a) * dg_uint(b)); }
// == dg_mad24
template <class T> DG_FN T dg_mad24(T a, T b, T c) { return T(dg_uint(a) * dg_uint(b) + c); }
// == dg_rotate
template <class T> DG_FN T dg_rotate(T a, T by) {
    typename dg_traits<T>::word word = a, count = by;
    constexpr int mask = dg_traits<T>::bits - 1;
    return T(word << (count & mask) | word >> ((0 - count) & mask));
}
// == dg_upsample
template <class T, class U> DG_FN dg_ulong dg_upsample(T high, U low) {
    return dg_ulong(high) << 8 * sizeof(T) | low;
}
