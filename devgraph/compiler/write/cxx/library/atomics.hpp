// Atomics. Each returns the old value. On a CPU one thread runs a whole group, so __local memory
// needs no lock. CUDA and HIP have most operations for unsigned types only.

// == dg_atomic_cmpxchg
template <class T, bool Local> DG_FN T dg_atomic_cmpxchg(T* at, T expected, T value) {
#if DG_DEVICE
    typedef typename dg_traits<T>::word U;
    return T(atomicCAS((U*)at, U(expected), U(value)));
#else
    if (Local && !DG_GPU) {
        T old = *at;
        if (old == expected) *at = value;
        return old;
    }
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return expected;
#endif
}
// == dg_atomic_define
#if DG_DEVICE
#define dg_atomic_define(name, device, host, result)                      \
    template <class T, bool Local> DG_FN T name(T* at, T operand) {       \
        typedef typename dg_traits<T>::word U;                            \
        return dg_as<T>(device((U*)at, dg_as<U>(operand)));               \
    }
#else
#define dg_atomic_define(name, device, host, result)                      \
    template <class T, bool Local> DG_FN T name(T* at, T operand) {       \
        typedef typename dg_traits<T>::word U;                            \
        U value = dg_as<U>(operand), *word = (U*)at;                      \
        if (!Local || DG_GPU) return dg_as<T>(host(word, value, __ATOMIC_ACQ_REL)); \
        U old = *word;                                                    \
        *word = result;                                                   \
        return dg_as<T>(old);                                             \
    }
#endif
// == dg_atomic_add
dg_atomic_define(dg_atomic_add, atomicAdd, __atomic_fetch_add, old + value)
// == dg_atomic_sub
template <class T, bool Local> DG_FN T dg_atomic_sub(T* at, T value) {
    return dg_atomic_add<T, Local>(at, T(0 - dg_ulong(value)));
}
// == dg_atomic_xchg
dg_atomic_define(dg_atomic_xchg, atomicExch, __atomic_exchange_n, value)
// == dg_atomic_and
dg_atomic_define(dg_atomic_and, atomicAnd, __atomic_fetch_and, old & value)
// == dg_atomic_or
dg_atomic_define(dg_atomic_or, atomicOr, __atomic_fetch_or, old | value)
// == dg_atomic_xor
dg_atomic_define(dg_atomic_xor, atomicXor, __atomic_fetch_xor, old ^ value)
// == dg_atomic_extreme
template <class T, bool Local, bool Max> DG_FN T dg_atomic_extreme(T* at, T value) {
#if DG_DEVICE
    return Max ? atomicMax(at, value) : atomicMin(at, value);
#else
    T old = __atomic_load_n(at, __ATOMIC_ACQUIRE);
    while (Max ? old < value : value < old) {
        T seen = dg_atomic_cmpxchg<T, Local>(at, old, value);
        if (seen == old) break;
        old = seen;
    }
    return old;
#endif
}
// == dg_atomic_min
template <class T, bool Local> DG_FN T dg_atomic_min(T* at, T value) {
    return dg_atomic_extreme<T, Local, false>(at, value);
}
// == dg_atomic_max
template <class T, bool Local> DG_FN T dg_atomic_max(T* at, T value) {
    return dg_atomic_extreme<T, Local, true>(at, value);
}
// == dg_atomic_update
// Replaces a float or a double with `next(old)`. It compares bits, so that it ends on a NaN too.
template <class T, bool Local, class Next> DG_FN T dg_atomic_update(T* at, Next next) {
    typedef typename dg_traits<T>::word U;
#if DG_DEVICE
    U expected, found = *(volatile U*)at;
#else
    if (Local && !DG_GPU) {
        T old = *at;
        *at = next(old);
        return old;
    }
    U expected, found = __atomic_load_n((U*)at, __ATOMIC_ACQUIRE);
#endif
    do {
        expected = found;
        found = dg_atomic_cmpxchg<U, Local>((U*)at, expected, dg_as<U>(next(dg_as<T>(expected))));
    } while (found != expected);
    return dg_as<T>(found);
}
// == dg_atomic_real_add
template <class T, bool Local> DG_FN T dg_atomic_real_add(T* at, T value) {
#if DG_DEVICE
    return atomicAdd(at, value);
#else
    return dg_atomic_update<T, Local>(at, [=](T old) { return old + value; });
#endif
}
// == dg_atomic_real_sub
template <class T, bool Local> DG_FN T dg_atomic_real_sub(T* at, T value) {
    return dg_atomic_real_add<T, Local>(at, -value);
}
// == dg_atomic_real_min
template <class T, bool Local> DG_FN T dg_atomic_real_min(T* at, T value) {
    return dg_atomic_update<T, Local>(at, [=](T old) { return dg_fmin(old, value); });
}
// == dg_atomic_real_max
template <class T, bool Local> DG_FN T dg_atomic_real_max(T* at, T value) {
    return dg_atomic_update<T, Local>(at, [=](T old) { return dg_fmax(old, value); });
}
