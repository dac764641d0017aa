// The built-in vector types, with the devices' sizes and alignments.
#pragma once

#define TWIN_VECTORS(name, T)                                                             \
    struct name##1 { T x; };                                                              \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                    \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : TWIN_WIDE(T)) name##4 { T x, y, z, w; }; \
    name##2 twin_vector(name##2);                                                         \
    name##3 twin_vector(name##3);                                                         \
    name##4 twin_vector(name##4);                                                         \
    inline name##1 make_##name##1(T x) { return {x}; }                                    \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                            \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                    \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define TWIN_ALL_VECTORS(name, T) \
    struct name##3 { T x, y, z; }; \
    TWIN_VECTORS(name, T)

#ifdef TWIN_HIP
#define TWIN_WIDE(T) 4 * sizeof(T)
#else
#define TWIN_WIDE(T) 16
#endif

TWIN_VECTORS(uint, unsigned)
TWIN_ALL_VECTORS(int, int)
TWIN_ALL_VECTORS(char, signed char)
TWIN_ALL_VECTORS(uchar, unsigned char)
TWIN_ALL_VECTORS(short, short)
TWIN_ALL_VECTORS(ushort, unsigned short)
TWIN_ALL_VECTORS(long, long)
TWIN_ALL_VECTORS(ulong, unsigned long)
TWIN_ALL_VECTORS(longlong, long long)
TWIN_ALL_VECTORS(ulonglong, unsigned long long)
TWIN_ALL_VECTORS(float, float)
TWIN_ALL_VECTORS(double, double)

#ifdef TWIN_HIP
// HIP's vectors have arithmetic, with each other and with scalars.
#define TWIN_OPERATOR(op)                                                            \
    template <class V, class = decltype(twin_vector(V()))>                           \
    V operator op(V a, V b) {                                                        \
        for (unsigned i = 0; i < sizeof a / sizeof a.x; i++) (&a.x)[i] op##= (&b.x)[i]; \
        return a;                                                                    \
    }                                                                                \
    template <class V, class = decltype(twin_vector(V()))>                           \
    V operator op(V a, decltype(V::x) b) { return a op twin_spread<V>(b); }          \
    template <class V, class = decltype(twin_vector(V()))>                           \
    V operator op(decltype(V::x) a, V b) { return twin_spread<V>(a) op b; }          \
    template <class V, class T, class = decltype(twin_vector(V()))>                  \
    V& operator op##=(V& a, T b) { return a = a op b; }

template <class V>
V twin_spread(decltype(V::x) value) {
    V vector;
    for (unsigned i = 0; i < sizeof vector / sizeof value; i++) (&vector.x)[i] = value;
    return vector;
}

TWIN_EACH(TWIN_OPERATOR, +, -, *, /)
#endif
