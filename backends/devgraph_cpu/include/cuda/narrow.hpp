// A float of 16 bits and its pair. This text comes once for each format that a program uses: for
// `__nv_bfloat16` if DG_BFLOAT16 is defined, and otherwise for `__half`.

#ifdef DG_BFLOAT16
#define DG_FORMAT dg::BFloat16
#define DG_TYPE(end) __nv_bfloat16##end
#define DG_NAME(start, end) start##bfloat16##end
#define DG_SPREAD __bfloat162bfloat162
typedef struct __nv_bfloat16 nv_bfloat16;
typedef struct __nv_bfloat162 nv_bfloat162;
#else
#define DG_FORMAT dg::Float16
#define DG_TYPE(end) __half##end
#define DG_NAME(start, end) start##half##end
#define DG_SPREAD __half2half2
typedef struct __half half, nv_half, __nv_half;
typedef struct __half2 half2, nv_half2, __nv_half2;
#endif
#define DG_ONE DG_TYPE()
#define DG_TWO DG_TYPE(2)

struct alignas(2) DG_TYPE(_raw) { unsigned short x; };
struct alignas(4) DG_TYPE(2_raw) { unsigned short x, y; };

// It converts as freely as CUDA's does, so `h * 2.0f` is ambiguous here too.
struct alignas(2) DG_ONE {
    unsigned short dg_bits;

    DG_ONE() = default;
    constexpr DG_ONE(DG_TYPE(_raw) raw) : dg_bits(raw.x) {}
    operator DG_TYPE(_raw)() const volatile { return {dg_bits}; }
    template <class T, dg::If<__is_same(T, DG_ONE)> = 0>
    DG_ONE(const volatile T &x) : dg_bits(x.dg_bits) {}
    template <class T, int = T::dg_format, dg::If<!__is_same(T, DG_ONE)> = 0>
    explicit DG_ONE(T other) : DG_ONE(float(other)) {}
    template <class = void> void operator=(DG_ONE x) volatile { dg_bits = x.dg_bits; }
    static constexpr int dg_format = 0;

#define DG_FROM(T) DG_ONE(T x) : dg_bits(dg::narrow<DG_FORMAT>(x)) {}
#define DG_TO(T) operator T() const { return dg::to_integer<T, dg::rz>(float(*this)); }
#define DG_FROM_AND_TO(T) DG_FROM(T) DG_TO(T) DG_FROM(unsigned T) DG_TO(unsigned T)
    DG_FROM(float) DG_FROM(double) DG_TO(char) DG_TO(signed char) DG_TO(unsigned char)
    DG_FROM_AND_TO(short) DG_FROM_AND_TO(int) DG_FROM_AND_TO(long) DG_FROM_AND_TO(long long)
    operator float() const { return DG_FORMAT::widen(dg_bits); }
    operator bool() const { return dg_bits & 0x7fff; }
};

struct alignas(4) DG_TWO {
    DG_ONE x, y;

    DG_TWO() = default;
    constexpr DG_TWO(DG_ONE x, DG_ONE y) : x(x), y(y) {}
    DG_TWO(DG_TYPE(2_raw) raw) : x(DG_TYPE(_raw){raw.x}), y(DG_TYPE(_raw){raw.y}) {}
    operator DG_TYPE(2_raw)() const { return {x.dg_bits, y.dg_bits}; }
};

// Bits and conversions.
#define DG_BITS(word, T)                                                                     \
    DG_BUILTIN T DG_NAME(__, _as_##word)(DG_ONE a) { return a.dg_bits; }                     \
    DG_BUILTIN DG_ONE DG_NAME(__##word##_as_, )(T bits) {                                    \
        return DG_TYPE(_raw){(unsigned short)bits};                                         \
    }
DG_BITS(short, short) DG_BITS(ushort, unsigned short)
#define DG_NARROW(word, T, how)                                                              \
    DG_BUILTIN DG_ONE DG_NAME(__##word##2, _##how)(T x) {                                    \
        return DG_TYPE(_raw){(unsigned short)dg::narrow<DG_FORMAT, dg::how>(x)};            \
    }
#define DG_WIDEN(word, T, how)                                                               \
    DG_BUILTIN T DG_NAME(__, 2##word##_##how)(DG_ONE a) {                                    \
        return dg::to_integer<T, dg::how>(float(a));                                         \
    }
#define DG_BOTH_WAYS(...) DG_ROUNDINGS(DG_NARROW, __VA_ARGS__) DG_ROUNDINGS(DG_WIDEN, __VA_ARGS__)
DG_ROUNDINGS(DG_NARROW, float, float)
DG_BOTH_WAYS(short, short) DG_BOTH_WAYS(ushort, unsigned short) DG_BOTH_WAYS(int, int)
DG_BOTH_WAYS(uint, unsigned) DG_BOTH_WAYS(ll, long long) DG_BOTH_WAYS(ull, unsigned long long)
DG_WIDEN(char, signed char, rz) DG_WIDEN(uchar, unsigned char, rz)
DG_BUILTIN DG_ONE DG_NAME(__float2, )(float x) { return x; }
DG_BUILTIN DG_ONE DG_NAME(__double2, )(double x) { return x; }
DG_BUILTIN float DG_NAME(__, 2float)(DG_ONE a) { return a; }
DG_BUILTIN DG_TWO DG_NAME(__float2, 2_rn)(float x) { return {x, x}; }
DG_BUILTIN DG_TWO DG_NAME(__floats2, 2_rn)(float x, float y) { return {x, y}; }
DG_BUILTIN DG_TWO DG_NAME(__float22, 2_rn)(float2 v) { return {v.x, v.y}; }
DG_BUILTIN float2 DG_NAME(__, 22float2)(DG_TWO a) { return {a.x, a.y}; }
DG_BUILTIN DG_TWO DG_SPREAD(DG_ONE a) { return {a, a}; }
DG_BUILTIN DG_TWO DG_NAME(make_, 2)(DG_ONE a, DG_ONE b) { return {a, b}; }
DG_BUILTIN DG_TWO DG_NAME(__halves2, 2)(DG_ONE a, DG_ONE b) { return {a, b}; }
DG_BUILTIN DG_TWO __lowhigh2highlow(DG_TWO a) { return {a.y, a.x}; }
#define DG_SIDE(side, x)                                                                     \
    DG_BUILTIN float __##side##2float(DG_TWO a) { return a.x; }                              \
    DG_BUILTIN DG_ONE DG_NAME(__##side##2, )(DG_TWO a) { return a.x; }                       \
    DG_BUILTIN DG_TWO DG_NAME(__##side##2, 2)(DG_TWO a) { return {a.x, a.x}; }               \
    DG_BUILTIN DG_TWO DG_NAME(__##side##s2, 2)(DG_TWO a, DG_TWO b) { return {a.x, b.x}; }
DG_SIDE(low, x) DG_SIDE(high, y)

// A float has over twice the digits, so rounding + - * / and sqrt a second time changes nothing.
#define DG_UNARY(one, two, result)                                                           \
    DG_BUILTIN DG_ONE one(DG_ONE a) { const float x = a; return result; }                    \
    DG_BUILTIN DG_TWO two(DG_TWO a) { return {one<void>(a.x), one<void>(a.y)}; }
#define DG_BINARY(one, two, result)                                                          \
    DG_BUILTIN DG_ONE one(DG_ONE a, DG_ONE b) { const float x = a, y = b; return result; }   \
    DG_BUILTIN DG_TWO two(DG_TWO a, DG_TWO b) { return {one<void>(a.x, b.x), one<void>(a.y, b.y)}; }
#define DG_FUSED(end, result)                                                                \
    DG_BUILTIN DG_ONE __hfma##end(DG_ONE a, DG_ONE b, DG_ONE c) {                            \
        const double x = dg::odd_sum(double(float(a)) * float(b), float(c));                 \
        return result;                                                                       \
    }                                                                                        \
    DG_BUILTIN DG_TWO __hfma2##end(DG_TWO a, DG_TWO b, DG_TWO c) {                           \
        return {__hfma##end<void>(a.x, b.x, c.x), __hfma##end<void>(a.y, b.y, c.y)};         \
    }
#define DG_SATURATED(x) ((x) > 1 ? 1 : (x) > 0 ? (x) : 0)
#define DG_ARITHMETIC(name, op)                                                              \
    DG_BINARY(name, name##2, x op y) DG_BINARY(name##_rn, name##2_rn, x op y)                \
    DG_BINARY(name##_sat, name##2_sat, DG_SATURATED(x op y))
DG_ARITHMETIC(__hadd, +) DG_ARITHMETIC(__hsub, -) DG_ARITHMETIC(__hmul, *)
DG_BINARY(__hdiv, __h2div, x / y)
DG_FUSED(, x) DG_FUSED(_sat, DG_SATURATED(x)) DG_FUSED(_relu, x < 0 ? 0 : x)
DG_UNARY(__hneg, __hneg2, -x) DG_UNARY(__habs, __habs2, __builtin_fabsf(x))
// +0 counts as greater than -0.
#define DG_EXTREME(name, op, both)                                                           \
    DG_BINARY(name, name##2,                                                                 \
              x == y ? dg::float_of(dg::bits_of(x) both dg::bits_of(y))                      \
                     : x op y || y != y ? x : y)                                             \
    DG_BINARY(name##_nan, name##2_nan, x != x || y != y ? x + y : float(name<void>(a, b)))
DG_EXTREME(__hmax, >, &) DG_EXTREME(__hmin, <, |)
#define DG_FUNCTION_OF(name, result) DG_UNARY(h##name, h2##name, result)
#define DG_AS_FLOAT(name) DG_FUNCTION_OF(name, __builtin_##name##f(x))
DG_AS_FLOAT(sqrt) DG_AS_FLOAT(ceil) DG_AS_FLOAT(floor) DG_AS_FLOAT(trunc) DG_AS_FLOAT(rint)
DG_AS_FLOAT(sin) DG_AS_FLOAT(cos) DG_AS_FLOAT(tanh) DG_AS_FLOAT(exp) DG_AS_FLOAT(exp2)
DG_AS_FLOAT(log) DG_AS_FLOAT(log2) DG_AS_FLOAT(log10)
DG_FUNCTION_OF(exp10, __builtin_powf(10, x)) DG_FUNCTION_OF(tanh_approx, __builtin_tanhf(x))
DG_FUNCTION_OF(rcp, 1 / x) DG_FUNCTION_OF(rsqrt, 1 / __builtin_sqrtf(x))

// Comparisons. Those that end in `u` are true for NaN.
#define DG_COMPARISON(name, holds)                                                           \
    DG_BUILTIN bool __h##name(DG_ONE a, DG_ONE b) { const float x = a, y = b; return holds; } \
    DG_BUILTIN unsigned __h##name##2_mask(DG_TWO a, DG_TWO b) {                              \
        return __h##name<void>(a.x, b.x) * 0xffffu | __h##name<void>(a.y, b.y) * 0xffff0000u; \
    }                                                                                        \
    DG_BUILTIN bool __hb##name##2(DG_TWO a, DG_TWO b) { return !~__h##name##2_mask<void>(a, b); } \
    DG_BUILTIN DG_TWO __h##name##2(DG_TWO a, DG_TWO b) {                                     \
        return {float(__h##name<void>(a.x, b.x)), float(__h##name<void>(a.y, b.y))};         \
    }
#define DG_RELATION(name, op, pair)                                                          \
    DG_COMPARISON(name, x == x && y == y && x op y)                                          \
    DG_COMPARISON(name##u, x != x || y != y || x op y)                                       \
    DG_BUILTIN bool operator op(const DG_ONE &a, const DG_ONE &b) { return float(a) op float(b); } \
    DG_BUILTIN bool operator op(const DG_TWO &a, const DG_TWO &b) { return pair<void>(a, b); }
DG_RELATION(eq, ==, __hbeq2) DG_RELATION(ne, !=, __hbneu2) DG_RELATION(lt, <, __hblt2)
DG_RELATION(le, <=, __hble2) DG_RELATION(gt, >, __hbgt2) DG_RELATION(ge, >=, __hbge2)
DG_BUILTIN bool __hisnan(DG_ONE a) { return float(a) != float(a); }
DG_BUILTIN DG_TWO __hisnan2(DG_TWO a) { return __hneu2<void>(a, a); }
DG_BUILTIN int __hisinf(DG_ONE a) { return !__builtin_isinf(float(a)) ? 0 : float(a) < 0 ? -1 : 1; }

#define DG_OPERATOR(T, op, function)                                                         \
    DG_BUILTIN T operator op(const T &a, const T &b) { return function<void>(a, b); }        \
    DG_BUILTIN T &operator op##=(T &a, const T &b) { return a = function<void>(a, b); }
#define DG_STEP(T, op, unit)                                                                 \
    DG_BUILTIN T &operator op##op(T &a) { return a op##= unit; }                             \
    DG_BUILTIN T operator op##op(T &a, int) { const T old = a; return a op##= unit, old; }
#define DG_OPERATORS(T, n, divide, unit)                                                     \
    DG_OPERATOR(T, +, __hadd##n) DG_OPERATOR(T, -, __hsub##n) DG_OPERATOR(T, *, __hmul##n)   \
    DG_OPERATOR(T, /, divide) DG_STEP(T, +, unit) DG_STEP(T, -, unit)                        \
    DG_BUILTIN T operator+(const T &a) { return a; }                                         \
    DG_BUILTIN T operator-(const T &a) { return __hneg##n<void>(a); }                        \
    template <> inline T atomicAdd<T>(T *at, T value) {                                      \
        return dg::update_atomically(at, [value](T old) { return __hadd##n<void>(old, value); }); \
    }
DG_OPERATORS(DG_ONE, , __hdiv, DG_ONE(1.0f)) DG_OPERATORS(DG_TWO, 2, __h2div, DG_TWO(1.0f, 1.0f))

#undef DG_BFLOAT16
#undef DG_FORMAT
#undef DG_TYPE
#undef DG_NAME
#undef DG_SPREAD
