// Barriers, warp exchanges and atomics. Threads take turns, so plain updates are atomic.
#pragma once

inline void __syncthreads() { standin_link.meet(false, 0, 0); }
inline int __syncthreads_count(int vote) { return standin_link.meet(false, 0, vote != 0).votes; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) {}

namespace standin {

#ifdef TWIN_HIP
using Mask = unsigned long long;
#else
using Mask = unsigned;
#endif

inline int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

// A lane that does not take part gives garbage.
template <class T>
T shuffle(Mask mask, T value, int source) {
    for (size_t at = 0; at < sizeof value; at += 8) {
        size_t bytes = sizeof value - at < 8 ? sizeof value - at : 8;
        unsigned long long word = 0;
        __builtin_memcpy(&word, (char*)&value + at, bytes);
        Meeting meeting = standin_link.meet(true, mask, word);
        word = meeting.lanes >> source & 1 ? meeting.values[source] : 0xcdcdcdcdcdcdcdcd;
        __builtin_memcpy((char*)&value + at, &word, bytes);
    }
    return value;
}

// The lanes that give `wanted`.
inline Mask match(Mask mask, unsigned long long value, unsigned long long wanted) {
    Meeting meeting = standin_link.meet(true, mask, value);
    Mask found = 0;
    for (int lane = 0; lane < warpSize; lane++) found |= Mask(meeting.values[lane] == wanted) << lane;
    return found & meeting.lanes;
}

}  // namespace standin

// `source` counts from the start of this lane's segment.
#define TWIN_SHUFFLE(name, source)                                               \
    template <class T>                                                           \
    T name##_sync(standin::Mask mask, T value, int by, int width = warpSize) {   \
        int lane = standin::lane() % width, first = standin::lane() - lane;      \
        by &= warpSize - 1;                                                      \
        return standin::shuffle(mask, value, first + (source));                  \
    }                                                                            \
    template <class T>                                                           \
    T name(T value, int by, int width = warpSize) {                              \
        return name##_sync(0, value, by, width);                                 \
    }
TWIN_SHUFFLE(__shfl, by % width)
TWIN_SHUFFLE(__shfl_up, lane < by ? lane : lane - by)
TWIN_SHUFFLE(__shfl_down, lane + by < width ? lane + by : lane)
TWIN_SHUFFLE(__shfl_xor, ((first + lane) ^ by) - first < width ? ((first + lane) ^ by) - first : lane)

inline void __syncwarp(standin::Mask mask = ~0ull) { standin_link.meet(true, mask, 0); }
inline auto __ballot_sync(standin::Mask mask, int vote) { return standin::match(mask, !!vote, 1); }
inline int __any_sync(standin::Mask mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(standin::Mask mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline auto __ballot(int vote) { return __ballot_sync(0, vote); }
inline int __any(int vote) { return __any_sync(0, vote); }
inline int __all(int vote) { return __all_sync(0, vote); }

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __etext[];

// The lanes that have come here through the same calls, in whatever pass of a loop.
__attribute__((noinline)) inline auto __activemask() {
    unsigned long long calls = 0;
    auto frame = (const char* const*)__builtin_frame_address(0);
    for (; frame[1] >= __ehdr_start && frame[1] < __etext; frame = (const char* const*)frame[0])
        calls = calls * 1000003 + (frame[1] - __ehdr_start);
    return standin::match(0, calls, calls);
}

template <class T>
auto __match_any_sync(standin::Mask mask, T value) {
    auto word = standin::bits<unsigned long long>(value);
    return standin::match(mask, word, word);
}
template <class T>
auto __match_all_sync(standin::Mask mask, T value, int* same) {
    auto alike = __match_any_sync(mask, value);
    *same = alike == __ballot_sync(mask, 1);
    return *same ? alike : 0;
}

#define TWIN_REDUCE(name, combined)                                      \
    template <class T>                                                   \
    T __reduce_##name##_sync(standin::Mask mask, T total) {              \
        standin::Meeting meeting = standin_link.meet(true, mask, total); \
        for (int lane = 0; lane < warpSize; lane++)                      \
            if (T x = meeting.values[lane]; meeting.lanes >> lane & 1 && lane != standin::lane()) \
                total = combined;                                        \
        return total;                                                    \
    }
TWIN_REDUCE(add, total + x) TWIN_REDUCE(min, min(total, x)) TWIN_REDUCE(max, max(total, x))
TWIN_REDUCE(and, total & x) TWIN_REDUCE(or, total | x) TWIN_REDUCE(xor, total ^ x)

#define TWIN_ATOMIC(name, result)                                   \
    template <class T>                                              \
    T name(T* address, typename standin::Same<T>::type value) {     \
        T old = *address;                                           \
        *address = result;                                          \
        return old;                                                 \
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
