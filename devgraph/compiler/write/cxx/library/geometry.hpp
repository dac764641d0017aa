// Geometric built-ins. A scalar comes as a vector of one.

// == dg_dot
template <class T, int N> DG_FN T dg_dot(dg_vector<T, N> a, dg_vector<T, N> b) {
    T sum = a.s[0] * b.s[0];
    for (int k = 1; k < N; k++) sum += a.s[k] * b.s[k];
    return sum;
}
// == dg_cross
template <class T, int N> DG_FN dg_vector<T, N> dg_cross(dg_vector<T, N> a, dg_vector<T, N> b) {
    return {{a.s[1] * b.s[2] - a.s[2] * b.s[1], a.s[2] * b.s[0] - a.s[0] * b.s[2],
             a.s[0] * b.s[1] - a.s[1] * b.s[0], 0}};
}
// == dg_rescale
// Scales a vector whose squares would overflow or vanish, and returns the factor that undoes it.
template <class T, int N> DG_FN T dg_rescale(dg_vector<T, N>& a) {
    constexpr T big = T(sizeof(T) == 4 ? 0x1p100 : 0x1p600), small = 1 / big;
    T square = dg_dot(a, a), factor = square > big ? small : square < small ? big : T(1);
    for (int k = 0; k < N; k++) a.s[k] *= factor;
    return square > big ? big : square < small ? small : T(1);
}
// == dg_length
template <class T, int N> DG_FN T dg_length(dg_vector<T, N> a) {
    T factor = dg_rescale(a), square = dg_dot(a, a);
    return factor * DG_MATH(T, sqrt, square);
}
// == dg_distance
template <class T, int N> DG_FN T dg_distance(dg_vector<T, N> a, dg_vector<T, N> b) {
    for (int k = 0; k < N; k++) a.s[k] -= b.s[k];
    return dg_length(a);
}
// == dg_normalize
template <class T, int N> DG_FN dg_vector<T, N> dg_normalize(dg_vector<T, N> a) {
    dg_rescale(a);
    if (dg_isinf(dg_dot(a, a)))
        for (int k = 0; k < N; k++) a.s[k] = dg_copysign(T(dg_isinf(a.s[k])), a.s[k]);
    T square = dg_dot(a, a), length = square == 0 ? T(1) : DG_MATH(T, sqrt, square);
    for (int k = 0; k < N; k++) a.s[k] /= length;
    return a;
}
