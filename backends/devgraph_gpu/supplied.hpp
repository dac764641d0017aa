// What nvcc's headers give device code and a run-time compiler lacks. supplies.py takes each part
// only for a program that uses one of the names in its first line and does not define it.
// That line starts with the part's family. "std" and "traits" go into `std`. The others are for HIP:
// "additions" extend its own names, and "hip" and "warps" take their place.

//: std: min max clamp swap
template <class T> __device__ constexpr const T &min(const T &a, const T &b) { return b < a ? b : a; }
template <class T> __device__ constexpr const T &max(const T &a, const T &b) { return a < b ? b : a; }
template <class T> __device__ constexpr const T &clamp(const T &x, const T &low, const T &high) {
    return x < low ? low : high < x ? high : x;
}
template <class T> __device__ void swap(T &a, T &b) { T was = a; a = b; b = was; }

//: std: numeric_limits
template <class T> struct numeric_limits {
    static_assert(T(1) / 2 == 0, "numeric_limits is supplied for integers, float and double");
    static constexpr bool is_integer = true, is_signed = T(-1) < T(0), has_infinity = false;
    static constexpr int digits = T(2) == T(1) ? 1 : 8 * sizeof(T) - is_signed;
    __device__ static constexpr T max() { return T(~0ull >> (64 - digits)); }
    __device__ static constexpr T min() { return is_signed ? T(~(~0ull >> (64 - digits))) : T(0); }
    __device__ static constexpr T lowest() { return min(); }
    __device__ static constexpr T epsilon() { return 0; }
    __device__ static constexpr T infinity() { return 0; }
};
#define DG_LIMITS(T, DIGITS, MIN, MAX, EPSILON)                                          \
    template <> struct numeric_limits<T> {                                               \
        static constexpr bool is_integer = false, is_signed = true, has_infinity = true; \
        static constexpr int digits = DIGITS;                                            \
        __device__ static constexpr T max() { return MAX; }                              \
        __device__ static constexpr T min() { return MIN; }                              \
        __device__ static constexpr T lowest() { return -MAX; }                          \
        __device__ static constexpr T epsilon() { return EPSILON; }                      \
        __device__ static constexpr T infinity() { return DG_INFINITY; }                 \
        __device__ static constexpr T quiet_NaN() { return DG_NAN; }                     \
    };
DG_LIMITS(float, 24, 0x1p-126f, 0x1.fffffep127f, 0x1p-23f)
DG_LIMITS(double, 53, 0x1p-1022, 0x1.fffffffffffffp1023, 0x1p-52)
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};

//: traits: integral_constant bool_constant true_type false_type is_same is_same_v is_integral is_integral_v is_floating_point is_floating_point_v enable_if enable_if_t conditional conditional_t
template <class T, T v> struct integral_constant {
    typedef T value_type;
    typedef integral_constant type;
    static constexpr T value = v;
    __device__ constexpr operator T() const { return v; }
    __device__ constexpr T operator()() const { return v; }
};
template <bool v> using bool_constant = integral_constant<bool, v>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <class T, class... U> constexpr bool one_of = (is_same_v<const volatile T, const volatile U> || ...);
template <class T> constexpr bool is_floating_point_v = one_of<T, float, double>;
template <class T> constexpr bool is_integral_v =
    one_of<T, bool, char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
           unsigned long, long long, unsigned long long, wchar_t, char16_t, char32_t>;
template <class T> struct is_floating_point : bool_constant<is_floating_point_v<T>> {};
template <class T> struct is_integral : bool_constant<is_integral_v<T>> {};
template <bool, class = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool holds, class T = void> using enable_if_t = typename enable_if<holds, T>::type;
template <bool, class T, class> struct conditional { typedef T type; };
template <class T, class U> struct conditional<false, T, U> { typedef U type; };
template <bool first, class T, class U> using conditional_t = typename conditional<first, T, U>::type;

//: hip: __ldcs __ldcg __ldca __ldlu __stcs __stcg __stwb __stwt __trap
#define DG_LOAD(NAME) template <class T> __device__ T NAME(const T *from) { return *from; }
#define DG_STORE(NAME) template <class T, class V> __device__ void NAME(T *to, V value) { *to = value; }
DG_LOAD(__ldcs) DG_LOAD(__ldcg) DG_LOAD(__ldca) DG_LOAD(__ldlu)
DG_STORE(__stcs) DG_STORE(__stcg) DG_STORE(__stwb) DG_STORE(__stwt)
__device__ inline void __trap() { __builtin_trap(); }

//: hip: __nv_bfloat16 nv_bfloat16 __nv_bfloat162 nv_bfloat162 __float2bfloat16 __float2bfloat16_rn __bfloat162float __halves2bfloat162 __floats2bfloat162_rn __bfloat1622float2 __bfloat16_as_ushort __ushort_as_bfloat16
// Arithmetic is done in float. That of two of them is then rounded, as it is in CUDA.
struct __nv_bfloat16 {
    unsigned short bits;
    __nv_bfloat16() = default;
    __device__ __nv_bfloat16(float x) {
        unsigned all = __float_as_uint(x);
        bits = x != x ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
    }
    __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
    __device__ __nv_bfloat16 &operator+=(float x) { return *this = *this + x; }
    __device__ __nv_bfloat16 &operator-=(float x) { return *this = *this - x; }
    __device__ __nv_bfloat16 &operator*=(float x) { return *this = *this * x; }
    __device__ __nv_bfloat16 &operator/=(float x) { return *this = *this / x; }
};
template <class T> struct dg_only_bfloat16 {};
template <> struct dg_only_bfloat16<__nv_bfloat16> { typedef __nv_bfloat16 type; };
#define DG_ROUNDED(OP)                                                                   \
    template <class T> __device__ typename dg_only_bfloat16<T>::type operator OP(T a, T b) { \
        return float(a) OP float(b);                                                     \
    }
DG_ROUNDED(+) DG_ROUNDED(-) DG_ROUNDED(*) DG_ROUNDED(/)
struct alignas(4) __nv_bfloat162 { __nv_bfloat16 x, y; };
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
#define DG_PAIRWISE(OP)                                                                  \
    __device__ inline nv_bfloat162 operator OP(nv_bfloat162 a, nv_bfloat162 b) {         \
        return {a.x OP b.x, a.y OP b.y};                                                 \
    }                                                                                    \
    __device__ inline nv_bfloat162 &operator OP##=(nv_bfloat162 &a, nv_bfloat162 b) {    \
        return a = a OP b;                                                               \
    }
DG_PAIRWISE(+) DG_PAIRWISE(-) DG_PAIRWISE(*) DG_PAIRWISE(/)
__device__ inline nv_bfloat16 __float2bfloat16(float x) { return x; }
__device__ inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
__device__ inline float __bfloat162float(nv_bfloat16 x) { return x; }
__device__ inline nv_bfloat162 __halves2bfloat162(nv_bfloat16 x, nv_bfloat16 y) { return {x, y}; }
__device__ inline nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }
__device__ inline float2 __bfloat1622float2(nv_bfloat162 v) { return make_float2(v.x, v.y); }
__device__ inline unsigned short __bfloat16_as_ushort(nv_bfloat16 x) { return x.bits; }
__device__ inline nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) {
    nv_bfloat16 x;
    x.bits = bits;
    return x;
}
__device__ inline nv_bfloat162 atomicAdd(nv_bfloat162 *to, nv_bfloat162 v) {
    for (unsigned *word = (unsigned *)to, seen = *word;;) {
        nv_bfloat162 old = {__ushort_as_bfloat16(seen), __ushort_as_bfloat16(seen >> 16)};
        unsigned sum = (old.x + v.x).bits | unsigned((old.y + v.y).bits) << 16, expected = seen;
        if ((seen = atomicCAS(word, expected, sum)) == expected) return old;
    }
}
__device__ inline nv_bfloat16 atomicAdd(nv_bfloat16 *to, nv_bfloat16 v) {
    unsigned shift = (size_t(to) & 2) * 8;
    for (unsigned *word = (unsigned *)(size_t(to) & ~size_t(2)), seen = *word;;) {
        nv_bfloat16 old = __ushort_as_bfloat16(seen >> shift);
        unsigned sum = seen & ~(0xffffu << shift) | unsigned((old + v).bits) << shift, expected = seen;
        if ((seen = atomicCAS(word, expected, sum)) == expected) return old;
    }
}

//: hip: cudaTextureObject_t cudaSurfaceObject_t
typedef hipTextureObject_t cudaTextureObject_t;
typedef hipSurfaceObject_t cudaSurfaceObject_t;

//: warps: warpSize __shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync __ballot_sync __any_sync __all_sync __activemask __syncwarp
// CUDA's warps have 32 lanes. A wavefront of 64 is two of them, which run in step.
constexpr int warpSize = 32;
#define DG_SHUFFLE(NAME)                                                                 \
    template <class T> __device__ auto NAME##_sync(unsigned, T value, int lane, int width = 32) { \
        return NAME(value, lane, width);                                                 \
    }
DG_SHUFFLE(__shfl) DG_SHUFFLE(__shfl_up) DG_SHUFFLE(__shfl_down) DG_SHUFFLE(__shfl_xor)
__device__ inline unsigned __ballot_sync(unsigned mask, int vote) {
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    return unsigned(__ballot(vote) >> (thread % ::warpSize & 32)) & mask;
}
__device__ inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
__device__ inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
__device__ inline unsigned __activemask() { return __ballot_sync(~0u, 1); }
__device__ inline void __syncwarp(unsigned = ~0u) {
    __threadfence_block();
    (void)__ballot(1);
}

//: additions: min max
// In CUDA these are unsigned, where HIP's are double. As templates, they yield to any that HIP gains.
#define DG_MIXED(T, U)                                                                   \
    template <class = void> __device__ unsigned min(T a, U b) { return b + 0u < a + 0u ? b : a; } \
    template <class = void> __device__ unsigned max(T a, U b) { return a + 0u < b + 0u ? b : a; }
DG_MIXED(int, unsigned) DG_MIXED(unsigned, int)

//: additions: reduce
// hiprtc has the groups themselves. Its tiles are at most a wavefront wide.
namespace cooperative_groups {
template <class T> struct plus { __device__ T operator()(T a, T b) const { return a + b; } };
template <class T> struct less { __device__ T operator()(T a, T b) const { return b < a ? b : a; } };
template <class T> struct greater { __device__ T operator()(T a, T b) const { return a < b ? b : a; } };
template <unsigned N, class P, class T, class F>
__device__ T reduce(const thread_block_tile<N, P> &tile, T value, F combine) {
    for (unsigned lane = N / 2; lane; lane /= 2) {
        // A tile shuffles only numbers, and T may be a struct.
        int words[(sizeof(T) + 3) / 4] = {};
        T other = value;
        __builtin_memcpy(words, &value, sizeof(T));
        for (int &word : words) word = tile.shfl_xor(word, lane);
        __builtin_memcpy(&other, words, sizeof(T));
        value = combine(value, other);
    }
    return value;
}
}
