// What translated programs build on. In every file here, a program gets the part that follows
// "// == name" only if it uses that name, and a part may use only the parts before it.

// == dg_base
typedef signed char dg_char;
typedef unsigned char dg_uchar;
typedef unsigned short dg_ushort;
typedef unsigned dg_uint;
typedef long long dg_long;
typedef unsigned long long dg_ulong;
#if DG_GPU
#define DG_FN static __device__ inline
#define DG_METHOD __device__
#define DG_HELPER static __device__ inline
#define DG_KERNEL static __device__ inline
#define DG_LOCAL __shared__
#else
#define DG_FN static inline __attribute__((always_inline))
#define DG_METHOD __attribute__((always_inline))
#endif
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define DG_DEVICE 1
#define DG_LIBM(name) ::name
#else
#define DG_DEVICE 0
#define DG_LIBM(name) __builtin_##name
#endif
#ifdef __CUDA_ARCH__
// Unused names and comparisons of unsigned values with zero would bury the errors in NVRTC's log.
#pragma nv_diag_suppress 174, 177, 186, 550
#define DG_INF __builtin_bit_cast(float, 0x7f800000)
#define DG_NAN __builtin_bit_cast(float, 0x7fc00000)
#else
#define DG_INF __builtin_huge_valf()
#define DG_NAN __builtin_nanf("")
#endif
#define DG_MATH(T, name, ...) \
    T(sizeof(T) == 4 ? DG_LIBM(name##f)(__VA_ARGS__) : DG_LIBM(name)(__VA_ARGS__))
// == dg_half
enum class dg_half : dg_ushort {};
// == dg_array
template <class T, int N> using dg_array = T[N];
// == dg_vector
template <class T, int N> struct alignas(sizeof(T) * (N + (N == 3))) dg_vector { T s[N + (N == 3)]; };
// == dg_box
template <class T> struct dg_box { T value; };
// == dg_initialize
template <class T> DG_FN void dg_initialize(T& object, dg_box<T> box) { *(dg_box<T>*)&object = box; }
// == dg_union
template <class U, class T> DG_FN U dg_union(dg_box<T> member) {
    U whole = {};
    dg_initialize(*(T*)&whole, member);
    return whole;
}
// == dg_as
template <class To, class From> DG_FN To dg_as(From from) {
    To to;
#ifdef __CUDA_ARCH__
    memcpy(&to, &from, sizeof to);
#else
    __builtin_memcpy(&to, &from, sizeof to);
#endif
    return to;
}
// == dg_prefetch
DG_FN void dg_prefetch(const volatile void* address) {
    __builtin_prefetch(const_cast<const void*>(address));
}
// == dg_word
template <int Size> struct dg_word;
template <> struct dg_word<1> { typedef dg_uchar type; };
template <> struct dg_word<2> { typedef dg_ushort type; };
template <> struct dg_word<4> { typedef dg_uint type; };
template <> struct dg_word<8> { typedef dg_ulong type; };
// == dg_traits
template <class T> struct dg_traits {
    typedef typename dg_word<sizeof(T)>::type word;
    static constexpr int bits = 8 * sizeof(T);
    static constexpr bool real = T(0.5) != T(0);
    static constexpr bool sign = T(-1) < T(0);
    // Of integers only.
    static constexpr T max = T(word(-1) >> int(sign));
    static constexpr T min = sign ? T(-1) - max : T(0);
};
// == dg_copy_volatile
template <class T> DG_FN void dg_copy_volatile(volatile T& to, const volatile T& from) {
    typedef volatile typename dg_word<(alignof(T) < 8 ? alignof(T) : 8)>::type Word;
    for (dg_ulong k = 0; k < sizeof(T) / sizeof(Word); k++) ((Word*)&to)[k] = ((Word*)&from)[k];
}
// == dg_read_volatile
template <class T> DG_FN T dg_read_volatile(volatile T& from) {
    T value;
    dg_copy_volatile<T>(value, from);
    return value;
}
// == dg_write_volatile
template <class T> DG_FN T dg_write_volatile(volatile T& to, T value) {
    dg_copy_volatile<T>(to, value);
    return value;
}
// == dg_select
template <class T> DG_FN T dg_select(T no, T yes, bool test) { return test ? yes : no; }
// == dg_bitselect
template <class T> DG_FN T dg_bitselect(T no, T yes, T mask) {
    typedef typename dg_traits<T>::word U;
    U m = dg_as<U>(mask);
    return dg_as<T>(U((dg_as<U>(no) & ~m) | (dg_as<U>(yes) & m)));
}
// == dg_printf
#if DG_GPU
#define dg_printf printf
#else
extern "C" int fflush(void*);
#define dg_printf(...) (__builtin_printf(__VA_ARGS__), fflush(nullptr))
#endif
