// Saturating and rounding conversions, and half as a storage format.

// == dg_rounding
enum dg_rounding { dg_rte, dg_rtz, dg_rtp, dg_rtn };
// == dg_saturate
template <class To, class From> DG_FN To dg_saturate(From x) {
    constexpr To min = dg_traits<To>::min, max = dg_traits<To>::max;
    if constexpr (dg_traits<From>::real) {
        return x != x ? To(0) : x <= From(min) ? min : x >= From(max) ? max : To(x);
    } else {
        if (x > 0) return dg_ulong(x) > dg_ulong(max) ? max : To(x);
        return dg_long(x) < dg_long(min) ? min : To(x);
    }
}
// == dg_round
// Rounds to nearest, and steps back if that went the wrong way.
template <class To, class From> DG_FN To dg_round(From x, dg_rounding mode) {
    To near = To(x);
    bool above, below;
    if constexpr (dg_traits<From>::real) {
        above = near > x;
        below = near < x;
    } else {
        bool outside = near >= To(dg_traits<From>::max / 2 + 1) * 2;
        above = outside || From(near) > x;
        below = !outside && From(near) < x;
    }
    bool down = mode == dg_rtn || (mode == dg_rtz && x > 0);
    if (down ? above : below) return DG_MATH(To, nextafter, near, To(down ? -DG_INF : DG_INF));
    return near;
}
// == dg_from_half
DG_FN float dg_from_half(dg_uint half) {
    dg_uint size = half & 0x7fff;
    dg_uint bits = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    if (size < 0x400) bits = dg_as<dg_uint>(float(size) * 0x1p-24f);
    return dg_as<float>(bits | (half & 0x8000) << 16);
}
// == dg_to_half
DG_FN dg_ushort dg_to_half(double x, dg_rounding mode) {
    dg_ulong bits = dg_as<dg_ulong>(x), fraction = bits & 0xfffffffffffffULL;
    int sign = int(bits >> 63) << 15, exponent = int(bits >> 52 & 0x7ff) - 1023;
    if (exponent == 1024) return sign | (fraction ? 0x7e00 : 0x7c00);
    if (x == 0) return sign;
    bool outward = mode == (sign ? dg_rtn : dg_rtp);
    if (exponent > 15) return sign | (outward || mode == dg_rte ? 0x7c00 : 0x7bff);
    fraction |= 1ULL << 52;
    int dropped = dg_min(42 + dg_max(-14 - exponent, 0), 63);
    dg_ulong rest = fraction & ((1ULL << dropped) - 1), tie = 1ULL << (dropped - 1);
    int half = int(fraction >> dropped) + (dg_max(exponent + 14, 0) << 10);
    bool up = mode == dg_rte ? rest > tie || (rest == tie && (half & 1)) : outward && rest;
    return sign | (half + up);
}
