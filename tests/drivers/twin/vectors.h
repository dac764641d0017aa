// The built-in vector types, with the devices' sizes and alignments.
#pragma once

#define TWIN_VECTORS(name, T)                                                             \
    struct name##1 { T x; };                                                              \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                    \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : TWIN_WIDE(T)) name##4 { T x, y, z, w; }; \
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
