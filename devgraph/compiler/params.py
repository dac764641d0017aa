"""Asks a C++ compiler what a kernel's parameters are: one integer for each."""

from __future__ import annotations

from devgraph.backend import Param

# `dg_param<T>::code` is a positive `unsigned long long` that describes a parameter of type T.
# Under NVRTC and hiprtc it knows their vector types. Elsewhere, `DG_VECTORS(float)` after this text
# adds `float1` to `float4`.
PARAM_TRAIT = """
template <class T> struct dg_lanes { static constexpr unsigned kind = 0, count = 1, size = 0; };
#define DG_LANES(T, KIND, COUNT, SIZE) \\
    template <> struct dg_lanes<T> { \\
        static constexpr unsigned kind = KIND, count = COUNT, size = SIZE; \\
    };
#define DG_SCALAR(T) DG_LANES(T, ((T)0.5 != 0 ? 4 : (T)-1 < (T)1 ? 2 : 3), 1, sizeof(T))
#define DG_VECTOR(V, COUNT) DG_LANES(V, dg_lanes<decltype(V::x)>::kind, COUNT, sizeof(V::x))
#define DG_VECTORS(T) DG_VECTOR(T##1, 1) DG_VECTOR(T##2, 2) DG_VECTOR(T##3, 3) DG_VECTOR(T##4, 4)
DG_LANES(bool, 1, 1, 1)
DG_SCALAR(char) DG_SCALAR(signed char) DG_SCALAR(unsigned char)
DG_SCALAR(short) DG_SCALAR(unsigned short) DG_SCALAR(int) DG_SCALAR(unsigned)
DG_SCALAR(long) DG_SCALAR(unsigned long) DG_SCALAR(long long) DG_SCALAR(unsigned long long)
DG_SCALAR(float) DG_SCALAR(double)
#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
DG_VECTORS(char) DG_VECTORS(uchar) DG_VECTORS(short) DG_VECTORS(ushort)
DG_VECTORS(int) DG_VECTORS(uint) DG_VECTORS(long) DG_VECTORS(ulong)
DG_VECTORS(longlong) DG_VECTORS(ulonglong) DG_VECTORS(float) DG_VECTORS(double)
#endif
template <class T, bool = __is_enum(T)> struct dg_number : dg_lanes<T> {};
template <class T> struct dg_number<T, true> : dg_lanes<__underlying_type(T)> {};
template <class T, class = void> struct dg_object {
    static constexpr unsigned long long code = 1 << 16;
};
template <class T> struct dg_object<T, decltype(void(sizeof(T)))> {
    static constexpr unsigned long long code = 1ull * sizeof(T) << 32 | alignof(T) << 16
        | dg_number<T>::size << 12 | dg_number<T>::count << 5 | dg_number<T>::kind << 2;
};
template <> struct dg_object<void> { static constexpr unsigned long long code = 1 << 16; };
template <class T> struct dg_pointee : dg_object<T> {};
template <class T> struct dg_pointee<volatile T> : dg_object<T> {};
template <class T> struct dg_pointee<const T> {
    static constexpr unsigned long long code = dg_object<T>::code | 2;
};
template <class T> struct dg_pointee<const volatile T> : dg_pointee<const T> {};
template <class T> struct dg_param : dg_object<T> {};
template <class T> struct dg_param<T*> {
    static constexpr unsigned long long code = dg_pointee<T>::code | 1;
};
template <class T> struct dg_param<T* __restrict__> : dg_param<T*> {};
"""

_FAMILIES = {2: "int", 3: "uint", 4: "float"}
DTYPES = {
    "char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32",
    "uint": "uint32", "long": "int64", "ulong": "uint64", "half": "float16", "float": "float32",
    "double": "float64", "bool": "bool",
}  # fmt: skip
_C_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def decode_param(code: int, name: str | None = None, declared: str | None = None) -> Param:
    """Turns `dg_param<T>::code` into a `Param`. Without `declared`, it makes up the type's text."""
    pointer, const = bool(code & 1), bool(code & 2)
    kind, lanes, lane_bytes = code >> 2 & 7, max(code >> 5 & 127, 1), code >> 12 & 15
    align, size = code >> 16 & 0xFFFF, code >> 32
    dtype = None if kind == 0 else "bool" if kind == 1 else f"{_FAMILIES[kind]}{8 * lane_bytes}"
    if declared is None:
        base = _C_NAMES[dtype] if dtype else "struct" if size else "void"
        declared = base + (str(lanes) if lanes > 1 else "") + "*" * pointer
    return Param("buffer" if pointer else "value", declared, dtype, size, align, lanes, const, name)
