// Sub-groups. One is `W` work-items with consecutive linear local ids, so it lies within a warp or
// a wave. A lane is a place in it. Every target combines values in the same order.

// == dg_sub_group
template <dg_uint W> struct dg_sub_group {
    dg_uint item, items;
#if !DG_GPU
    dg::Services* services;
    const char* file;
    dg_uint line;
#endif
    DG_METHOD dg_uint width() const { return W; }
    DG_METHOD dg_uint lane() const { return item % W; }
    DG_METHOD dg_uint id() const { return item / W; }
    DG_METHOD dg_uint count() const { return (items + W - 1) / W; }
    DG_METHOD dg_uint size() const { return dg_min(W, items - id() * W); }
    // Where it lies in a warp of 32.
    DG_METHOD dg_uint first() const { return item % 32 - lane(); }
    DG_METHOD dg_uint mask() const { return ~0u >> (32 - size()) << first(); }
};
// == dg_this_sub_group
#if DG_GPU
#define dg_this_sub_group(W)                                                                    \
    (dg_sub_group<W>{threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z),       \
                     dg_uint(blockDim.x) * blockDim.y * blockDim.z})
#else
template <dg_uint W>
DG_FN dg_sub_group<W> dg_sub_group_of(DG_CONTEXT at, const char* file, int line) {
    const int width = at.local_size(0), height = at.local_size(1);
    return {dg_uint(at.local_id(0) + width * (at.local_id(1) + height * at.local_id(2))),
            dg_uint(width * height * at.local_size(2)), at.services, file, dg_uint(line)};
}
#define dg_this_sub_group(W) dg_sub_group_of<W>(dg_ctx, __FILE__, __LINE__)
#endif
// == dg_words
template <class T> struct dg_words { dg_uint at[(sizeof(T) + 3) / 4]; };
template <class T> DG_FN dg_words<T> dg_to_words(T value) {
    if constexpr (sizeof(T) < 4) return {{dg_as<typename dg_word<sizeof(T)>::type>(value)}};
    else return dg_as<dg_words<T>>(value);
}
// == dg_meet
#if !DG_GPU
// What each lane gave. `lanes` leaves out those that have returned.
struct dg_given {
    const dg_ulong* values;
    dg_uint lanes;
};
// A word travels with its line, so that calls which do not belong together are noticed.
template <dg_uint W>
static __attribute__((noinline)) dg_given dg_meet(const dg_sub_group<W>& own, dg_uint word) {
    own.services->file = own.file, own.services->line = own.line;
    const auto* met = own.services->meet(own.services, own.mask(), dg_ulong(own.line) << 32 | word);
    const dg_uint line = met->values[__builtin_ctz(met->lanes)] >> 32;
    if (line != own.line)
        own.services->fail(own.services,
                           "%s:%u: some work-items of a sub-group call a sub-group function here, "
                           "while others call one at line %u", own.file, own.line, line);
    return {met->values + own.first(), met->lanes >> own.first()};
}
#endif
// == dg_ballot
// Returns a bit for each lane that has not returned and whose vote is true.
template <dg_uint W> DG_FN dg_uint dg_ballot(dg_sub_group<W> own, bool vote) {
#if !DG_GPU
    const dg_given given = dg_meet(own, vote);
    dg_uint votes = 0;
    for (dg_uint k = 0; k < W; k++) votes |= dg_uint(given.values[k] & 1) << k;
    return votes & given.lanes;
#elif defined(__CUDA_ARCH__)
    return (__ballot_sync(own.mask(), vote) & own.mask()) >> own.first();
#else
    const dg_uint votes = __ballot(vote) >> (own.item % warpSize - own.lane());
    return votes & own.mask() >> own.first();
#endif
}
// == dg_sub_group_any
template <dg_uint W> DG_FN int dg_sub_group_any(dg_sub_group<W> own, int vote) {
    return dg_ballot(own, vote) != 0;
}
// == dg_sub_group_all
template <dg_uint W> DG_FN int dg_sub_group_all(dg_sub_group<W> own, int vote) {
    return dg_ballot(own, !vote) == 0;
}
// == dg_sub_group_barrier
template <dg_uint W> DG_FN void dg_sub_group_barrier(dg_sub_group<W> own, dg_uint) {
#if !DG_GPU
    dg_meet(own, 0);
#elif defined(__CUDA_ARCH__)
    __syncwarp(own.mask());
#else
    // The lanes of a wave run in step, so only memory needs ordering.
    __threadfence_block(), __ballot(1), __threadfence_block();
#endif
}
// == dg_sub_group_shuffle
// Returns the value of the lane `from`, modulo the width. Past the last lane it is the caller's.
template <dg_uint W, class T>
DG_FN T dg_sub_group_shuffle(dg_sub_group<W> own, T value, dg_uint from) {
    from = from % W < own.size() ? from % W : own.lane();
    dg_words<T> words = dg_to_words(value);
    for (dg_uint& word : words.at) {
#if !DG_GPU
        const dg_given given = dg_meet(own, word);
        if (given.lanes >> from & 1) word = given.values[from];
#elif defined(__CUDA_ARCH__)
        word = __shfl_sync(own.mask(), word, from, W);
#else
        word = __shfl(word, from, W);
#endif
    }
    return dg_as<T>(words);
}
// The same where rewrites/staging.py has put the values of the whole group in an array. A lane that
// does not exist gives zero, as it does for CUDA C++ on fibers.
template <dg_uint W, class T>
DG_FN T dg_sub_group_shuffle(dg_sub_group<W> own, T* values, dg_uint from) {
    const dg_uint item = own.item - own.lane() + from % W;
    const T value = values[int(item)];
    return item < own.items ? value : T{};
}
// == dg_sub_group_shuffle_xor
template <dg_uint W, class T>
DG_FN auto dg_sub_group_shuffle_xor(dg_sub_group<W> own, T value, dg_uint by) {
    return dg_sub_group_shuffle(own, value, own.lane() ^ by);
}
// == dg_sub_group_shuffle_up
template <dg_uint W, class T>
DG_FN auto dg_sub_group_shuffle_up(dg_sub_group<W> own, T value, dg_uint by) {
    return dg_sub_group_shuffle(own, value, own.lane() - (by <= own.lane() ? by : 0));
}
// == dg_sub_group_shuffle_down
template <dg_uint W, class T>
DG_FN auto dg_sub_group_shuffle_down(dg_sub_group<W> own, T value, dg_uint by) {
    return dg_sub_group_shuffle(own, value, own.lane() + (by < W - own.lane() ? by : 0));
}
// == dg_intel_sub_group_shuffle_down
template <dg_uint W, class T>
DG_FN T dg_intel_sub_group_shuffle_down(dg_sub_group<W> own, T current, T next, dg_uint by) {
    const dg_uint from = own.lane() + by;
    current = dg_sub_group_shuffle(own, current, from);
    next = dg_sub_group_shuffle(own, next, from);
    return from < W ? current : next;
}
// == dg_intel_sub_group_shuffle_up
template <dg_uint W, class T>
DG_FN T dg_intel_sub_group_shuffle_up(dg_sub_group<W> own, T previous, T current, dg_uint by) {
    return dg_intel_sub_group_shuffle_down(own, previous, current, W - by);
}
// == dg_fold_add
struct dg_fold_add {
    template <class T> DG_FN T none() { return T(0); }
    template <class T> DG_FN T of(T a, T b) {
        if constexpr (dg_traits<T>::real) return a + b;
        else return T(dg_ulong(a) + dg_ulong(b));
    }
};
// == dg_fold_min
struct dg_fold_min {
    template <class T> DG_FN T none() {
        if constexpr (dg_traits<T>::real) return DG_INF;
        else return dg_traits<T>::max;
    }
    template <class T> DG_FN T of(T a, T b) { return (b < a) | (a != a) ? b : a; }
};
// == dg_fold_max
struct dg_fold_max {
    template <class T> DG_FN T none() {
        if constexpr (dg_traits<T>::real) return -DG_INF;
        else return dg_traits<T>::min;
    }
    template <class T> DG_FN T of(T a, T b) { return (a < b) | (a != a) ? b : a; }
};
// == dg_fold_kind
enum dg_fold_kind { dg_reduce, dg_scan_inclusive, dg_scan_exclusive };
// == dg_fold_lanes
#if !DG_GPU
// Returns the result of one lane. Only `lanes` of `all` hold a value, and all of it is overwritten.
template <class Fold, dg_fold_kind Kind, dg_uint W, class T>
DG_FN T dg_fold_lanes(T* all, dg_uint lanes, int lane) {
    const int size = 32 - dg_clz(lanes);
    for (int k = 0; lanes & (lanes + 1) && k < size; k++)
        if (!(lanes >> k & 1)) all[k] = Fold::template none<T>();
    if constexpr (Kind == dg_reduce) {
        auto fold = [all](int count) __attribute__((always_inline)) {
#pragma GCC unroll 5
            for (int step = W / 2; step; step /= 2)
                for (int k = 0; k < dg_min(step, count - step); k++)
                    all[k] = Fold::of(all[k], all[k + step]);
        };
        // With a constant count, the loops become a few vector instructions.
        size == W ? fold(W) : fold(size);
        return all[0];
    } else {
        const int last = lane - (Kind == dg_scan_exclusive);
        for (int step = 1; step <= last; step *= 2)
            for (int k = last; k >= step; k -= 2 * step) all[k] = Fold::of(all[k - step], all[k]);
        return last < 0 ? Fold::template none<T>() : all[last];
    }
}
#endif
// == dg_sub_group_fold
template <class Fold, dg_fold_kind Kind, dg_uint W, class T>
DG_FN T dg_sub_group_fold(dg_sub_group<W> own, T value) {
    const dg_uint lane = own.lane();
#if DG_GPU
    if constexpr (Kind == dg_reduce) {
        const dg_uint size = 32 - dg_clz(dg_ballot(own, true));
        for (dg_uint step = W / 2; step; step /= 2) {
            const T other = dg_sub_group_shuffle_xor(own, value, step);
            if ((lane ^ step) < size) value = Fold::of(value, other);
        }
        return dg_sub_group_shuffle(own, value, 0);
    } else {
        for (dg_uint step = 1; step < W; step *= 2) {
            const T other = dg_sub_group_shuffle_up(own, value, step);
            if (lane >= step) value = Fold::of(other, value);
        }
        if (Kind == dg_scan_inclusive) return value;
        value = dg_sub_group_shuffle_up(own, value, 1);
        return lane ? value : Fold::template none<T>();
    }
#else
    dg_words<T> words[W], mine = dg_to_words(value);
    dg_uint lanes = 0;
    for (dg_uint at = 0; at < sizeof mine / 4; at++) {
        const dg_given given = dg_meet(own, mine.at[at]);
        for (dg_uint k = 0; k < W; k++) words[k].at[at] = given.values[k];
        lanes = given.lanes;
    }
    T all[W];
    for (dg_uint k = 0; k < W; k++) all[k] = dg_as<T>(words[k]);
    return dg_fold_lanes<Fold, Kind, W>(all, lanes, lane);
#endif
}
// == dg_sub_group_put
// This part and the next two are the steps of rewrites/staging.py. Each array has a place for each
// work-item. `present` starts as zeros, and a fold leaves it so.
template <dg_uint W, class T> DG_FN void dg_sub_group_put(dg_sub_group<W> own, T* values, T value) {
    values[int(own.item)] = value;
}
// == dg_sub_group_own
template <dg_uint W, class T> DG_FN T dg_sub_group_own(dg_sub_group<W> own, T* values) {
    return values[int(own.item)];
}
// == dg_staged_fold
// The first work-item of a sub-group to get here puts the results of all in place of their values.
template <class Fold, dg_fold_kind Kind, dg_uint W, class T>
DG_FN void dg_staged_fold(dg_sub_group<W> own, T* values, dg_uchar* present) {
    if (__builtin_expect(!present[int(own.item)], 1)) return;
    values += own.id() * W, present += own.id() * W;
    dg_uint lanes = 0;
    for (dg_uint k = 0; k < W; k++) lanes |= dg_uint(present[k]) << k, present[k] = 0;
    if constexpr (Kind == dg_reduce) {
        const T result = dg_fold_lanes<Fold, Kind, W>(values, lanes, 0);
        for (dg_uint k = 0; k < W; k++) values[k] = result;
    } else {
        const T none = Fold::template none<T>();
        for (dg_uint k = 0; k < W; k++) values[k] = lanes >> k & 1 ? values[k] : none;
        for (int step = 1; step < int(W); step *= 2)
            for (int k = W - 1; k >= step; k--) values[k] = Fold::of(values[k - step], values[k]);
        if (Kind == dg_scan_inclusive) return;
        for (int k = W - 1; k; k--) values[k] = values[k - 1];
        values[0] = none;
    }
}
