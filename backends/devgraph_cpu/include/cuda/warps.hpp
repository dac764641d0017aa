// Warps of 32 threads. Each function is one meeting of the runtime's, or more for a large value.

#define DG_SITE const char *file = __builtin_FILE(), int line = __builtin_LINE()
#define DG_NO_SITE , nullptr, 0

namespace dg {

static DG_FORCE int thread_in_block() { return local_x + block_x * (local_y + block_y * local_z); }
static DG_FORCE int own_lane() { return thread_in_block() & (WARP - 1); }

static inline const Meeting &meet(u32 mask, u64 value, const char *file, int line) {
    const Axes local{local_x, local_y, local_z}, global{global_x, global_y, global_z};
    fiber_services->file = file, fiber_services->line = line;
    const Meeting *meeting = fiber_services->meet(fiber_services, mask, value);
    set_local(local), set_global(global);
    return *meeting;
}

// To the runtime, an empty mask has a meaning of its own.
static inline const Meeting &meet_in(u32 mask, u64 value, const char *file, int line) {
    if (!mask)
        fiber_services->fail(fiber_services, "%s:%d: the mask of a warp function is 0", file, line);
    return meet(mask, value, file, line);
}

template <class T>
static inline T shuffle(u32 mask, T value, int from, const char *file, int line) {
    for (u32 at = 0; at < sizeof value; at += 8) {
        const u32 bytes = sizeof value - at < 8 ? sizeof value - at : 8;
        u64 word = 0;
        __builtin_memcpy(&word, (char *)&value + at, bytes);
        const Meeting &meeting = meet_in(mask, word, file, line);
        word = meeting.lanes >> from & 1 ? meeting.values[from] : 0;
        __builtin_memcpy((char *)&value + at, &word, bytes);
    }
    return value;
}

// The lanes of a meeting that gave this value.
static inline u32 lanes_with(const Meeting &meeting, u64 value) {
    u32 found = 0;
    for (int lane = 0; lane < WARP; lane++) found |= u32(meeting.values[lane] == value) << lane;
    return found & meeting.lanes;
}

template <class T> static inline u64 word_of(T value) {
    static_assert(sizeof value <= 8, "a warp compares values of up to 8 bytes");
    u64 word = 0;
    __builtin_memcpy(&word, &value, sizeof value);
    return word;
}

// CUDA has no overloads for small integers and enumerations, so they are promoted.
template <class T, If<!__is_class(T) && !__is_union(T)> = 0> auto promoted(T x) -> decltype(+x);
template <class T, If<__is_class(T) || __is_union(T)> = 0> T promoted(T);

}  // namespace dg

// `first` and `last` bound the segment of `width` lanes that the thread is in.
#define DG_SHUFFLE(name, source)                                                              \
    template <class T, class... None>                                                         \
    static inline auto name(unsigned mask, T value, unsigned by, int width = dg::WARP,        \
                            DG_SITE, None...) -> decltype(dg::promoted(value)) {              \
        const int lane = dg::own_lane(), step = by % dg::WARP, inside = (width - 1) & 31;     \
        const int first = lane & ~inside, last = first | inside;                              \
        return dg::shuffle<decltype(dg::promoted(value))>(mask, value, source, file, line);   \
    }
DG_SHUFFLE(__shfl_sync, first | (step & inside))
DG_SHUFFLE(__shfl_up_sync, lane - step >= first ? lane - step : lane)
DG_SHUFFLE(__shfl_down_sync, lane + step <= last ? lane + step : lane)
DG_SHUFFLE(__shfl_xor_sync, (lane ^ step) <= last ? lane ^ step : lane)

DG_BUILTIN void __syncwarp(unsigned mask = ~0u, DG_SITE) { dg::meet_in(mask, 0, file, line); }
DG_BUILTIN unsigned __ballot_sync(unsigned mask, int vote, DG_SITE) {
    return dg::lanes_with(dg::meet_in(mask, vote != 0, file, line), 1);
}
DG_BUILTIN int __any_sync(unsigned mask, int vote, DG_SITE) {
    return __ballot_sync(mask, vote, file, line) != 0;
}
DG_BUILTIN int __all_sync(unsigned mask, int vote, DG_SITE) {
    return __ballot_sync(mask, !vote, file, line) == 0;
}
template <class T> static inline unsigned __match_any_sync(unsigned mask, T value, DG_SITE) {
    return dg::lanes_with(dg::meet_in(mask, dg::word_of(value), file, line), dg::word_of(value));
}
template <class T>
static inline unsigned __match_all_sync(unsigned mask, T value, int *same, DG_SITE) {
    const dg::Meeting &meeting = dg::meet_in(mask, dg::word_of(value), file, line);
    *same = dg::lanes_with(meeting, dg::word_of(value)) == meeting.lanes;
    return *same ? meeting.lanes : 0;
}

#define DG_REDUCE(name, T, combined)                                           \
    DG_BUILTIN T __reduce_##name##_sync(unsigned mask, T total, DG_SITE) {     \
        const dg::Meeting &meeting = dg::meet_in(mask, total, file, line);     \
        for (unsigned left = meeting.lanes & ~(1u << dg::own_lane()); left; left &= left - 1) { \
            const T x = meeting.values[__builtin_ctz(left)];                   \
            total = combined;                                                  \
        }                                                                      \
        return total;                                                          \
    }
DG_REDUCE(add, int, unsigned(total) + x) DG_REDUCE(add, unsigned, total + x)
DG_REDUCE(min, int, x < total ? x : total) DG_REDUCE(min, unsigned, x < total ? x : total)
DG_REDUCE(max, int, x > total ? x : total) DG_REDUCE(max, unsigned, x > total ? x : total)
DG_REDUCE(and, unsigned, total & x) DG_REDUCE(or, unsigned, total | x)
DG_REDUCE(xor, unsigned, total ^ x)
