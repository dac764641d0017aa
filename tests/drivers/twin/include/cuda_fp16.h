// Half precision for twins, in place of the vendor's header.
#ifndef TWIN_FP16_H
#define TWIN_FP16_H

#ifdef __aarch64__
typedef __fp16 TwinHalf;
#else
typedef _Float16 TwinHalf;
#endif

struct __half {
    TwinHalf value;
    __half() = default;
    __half(double x) : value(x) {}
    operator float() const { return value; }
    __half& operator+=(__half x) { return *this = *this + x; }
    __half& operator-=(__half x) { return *this = *this - x; }
    __half& operator*=(__half x) { return *this = *this * x; }
    __half& operator/=(__half x) { return *this = *this / x; }
};
typedef __half half;

inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline __half __double2half(double x) { return x; }
inline float __half2float(__half x) { return x; }
inline __half __hadd(__half x, __half y) { return x + y; }
inline __half __hsub(__half x, __half y) { return x - y; }
inline __half __hmul(__half x, __half y) { return x * y; }
inline __half __hfma(__half x, __half y, __half z) { return double(x) * y + z; }
inline __half __ushort_as_half(unsigned short x) { return __builtin_bit_cast(__half, x); }
inline unsigned short __half_as_ushort(__half x) { return __builtin_bit_cast(unsigned short, x); }

struct alignas(4) __half2 {
    __half x, y;
};
typedef __half2 half2;

inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
inline __half2 __float2half2_rn(float x) { return {x, x}; }
inline __half2 __halves2half2(__half x, __half y) { return {x, y}; }
inline float2 __half22float2(__half2 v) { return {v.x, v.y}; }
inline float __low2float(__half2 v) { return v.x; }
inline float __high2float(__half2 v) { return v.y; }
inline __half2 __hadd2(__half2 a, __half2 b) { return {a.x + b.x, a.y + b.y}; }
inline __half2 __hmul2(__half2 a, __half2 b) { return {a.x * b.x, a.y * b.y}; }

#endif
