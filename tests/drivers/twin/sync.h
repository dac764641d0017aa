// Barriers, warp exchanges and atomics. Threads take turns, so plain updates are atomic.
#pragma once

inline void __syncthreads() { standin_link.meet(false, 0); }
inline int __syncthreads_count(int vote) { return standin_link.meet(false, vote != 0).votes; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __syncwarp(unsigned long long = ~0ull) { standin_link.meet(true, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) {}

namespace standin {

inline int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

// `source` counts from the start of this lane's segment; outside it, a lane keeps its own value.
template <class T>
T shuffle(T value, int source, int width) {
    Meeting meeting = standin_link.meet(true, bits<unsigned long long>(value));
    if (source < 0 || source >= width) return value;
    return bits<T>(meeting.values[lane() / width * width + source]);
}

inline unsigned long long ballot(bool vote) {
    Meeting meeting = standin_link.meet(true, vote);
    unsigned long long votes = 0;
    for (int lane = 0; lane < warpSize; lane++) votes |= (meeting.values[lane] & 1) << lane;
    return votes & meeting.lanes;
}

}  // namespace standin

#define TWIN_SHUFFLE(name, source)                                               \
    template <class T>                                                           \
    T name(T value, int by, int width = warpSize) {                              \
        [[maybe_unused]] int lane = standin::lane() % width;                     \
        return standin::shuffle(value, source, width);                           \
    }                                                                            \
    template <class T>                                                           \
    T name##_sync(unsigned long long, T value, int by, int width = warpSize) {   \
        return name(value, by, width);                                           \
    }
TWIN_SHUFFLE(__shfl, by & (width - 1))
TWIN_SHUFFLE(__shfl_up, lane - by)
TWIN_SHUFFLE(__shfl_down, lane + by)
TWIN_SHUFFLE(__shfl_xor, lane ^ by)

inline unsigned long long __ballot(int vote) { return standin::ballot(vote); }
inline int __any(int vote) { return __ballot(vote) != 0; }
inline int __all(int vote) { return __ballot(!vote) == 0; }
inline auto __ballot_sync(unsigned long long mask, int vote) { return __ballot(vote) & mask; }
inline int __any_sync(unsigned long long mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned long long mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline unsigned long long __activemask() { return __ballot(1); }

#define TWIN_ATOMIC(name, result)                                   \
    template <class T>                                              \
    T name(T* address, typename standin::Same<T>::type value) {     \
        T old = *address;                                           \
        *address = result;                                          \
        return old;                                                 \
    }                                                               \
    template <class T, class V>                                     \
    T name##_block(T* address, V value) {                           \
        return name(address, value);                                \
    }                                                               \
    template <class T, class V>                                     \
    T name##_system(T* address, V value) {                          \
        return name(address, value);                                \
    }
TWIN_ATOMIC(atomicAdd, old + value)
TWIN_ATOMIC(atomicSub, old - value)
TWIN_ATOMIC(atomicExch, value)
TWIN_ATOMIC(atomicMin, value < old ? value : old)
TWIN_ATOMIC(atomicMax, value > old ? value : old)
TWIN_ATOMIC(atomicAnd, old & value)
TWIN_ATOMIC(atomicOr, old | value)
TWIN_ATOMIC(atomicXor, old ^ value)
TWIN_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
TWIN_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T>
T atomicCAS(T* address, typename standin::Same<T>::type expected,
            typename standin::Same<T>::type value) {
    T old = *address;
    if (old == expected) *address = value;
    return old;
}

template <class T>
T __ldg(const T* address) {
    return *address;
}
