// Saturating and rounding conversions.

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
