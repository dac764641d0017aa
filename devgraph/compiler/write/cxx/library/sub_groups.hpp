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
#define dg_this_sub_group(W)                                                                    \
    (dg_sub_group<W>{                                                                           \
        dg_uint(dg_ctx.local_id(0) +                                                            \
                dg_ctx.local_size(0) * (dg_ctx.local_id(1) + dg_ctx.local_size(1) * dg_ctx.local_id(2))), \
        dg_uint(dg_ctx.local_size(0) * dg_ctx.local_size(1) * dg_ctx.local_size(2)),            \
        dg_ctx.services, __FILE__, __LINE__})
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
template <dg_uint W> static __attribute__((noinline)) dg_given dg_meet(const dg_sub_group<W>& own, dg_uint word) {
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
    return dg_uint(__ballot(vote) >> (own.item % warpSize - own.lane())) & own.mask() >> own.first();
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
template <dg_uint W, class T> DG_FN T dg_sub_group_shuffle(dg_sub_group<W> own, T value, dg_uint from) {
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
// == dg_sub_group_shuffle_xor
template <dg_uint W, class T> DG_FN T dg_sub_group_shuffle_xor(dg_sub_group<W> own, T value, dg_uint by) {
    return dg_sub_group_shuffle(own, value, own.lane() ^ by);
}
// == dg_sub_group_shuffle_up
template <dg_uint W, class T> DG_FN T dg_sub_group_shuffle_up(dg_sub_group<W> own, T value, dg_uint by) {
    return dg_sub_group_shuffle(own, value, own.lane() - (by <= own.lane() ? by : 0));
}
// == dg_sub_group_shuffle_down
template <dg_uint W, class T> DG_FN T dg_sub_group_shuffle_down(dg_sub_group<W> own, T value, dg_uint by) {
    return dg_sub_group_shuffle(own, value, own.lane() + (by < W - own.lane() ? by : 0));
}
// == dg_intel_sub_group_shuffle_down
template <dg_uint W, class T>
DG_FN T dg_intel_sub_group_shuffle_down(dg_sub_group<W> own, T current, T next, dg_uint by) {
    const dg_uint from = own.lane() + by;
    current = dg_sub_group_shuffle(own, current, from), next = dg_sub_group_shuffle(own, next, from);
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
// == dg_gather
#if !DG_GPU
// Fills `all` up to the last lane that has not returned, and returns how many that is.
template <class Fold, dg_uint W, class T>
DG_FN dg_uint dg_gather(const dg_sub_group<W>& own, T value, T* all) {
    dg_words<T> words[W], mine = dg_to_words(value);
    dg_uint lanes = 0;
    for (dg_uint at = 0; at < sizeof mine / 4; at++) {
        const dg_given given = dg_meet(own, mine.at[at]);
        for (dg_uint k = 0; k < W; k++) words[k].at[at] = given.values[k];
        lanes = given.lanes;
    }
    for (dg_uint k = 0; k < W; k++) all[k] = dg_as<T>(words[k]);
    const dg_uint size = 32 - __builtin_clz(lanes);
    if (lanes & (lanes + 1))
        for (dg_uint k = 0; k < size; k++)
            if (!(lanes >> k & 1)) all[k] = Fold::template none<T>();
    return size;
}
#endif
// == dg_sub_group_reduce
template <class Fold, dg_uint W, class T> DG_FN T dg_sub_group_reduce(dg_sub_group<W> own, T value) {
#if DG_GPU
    const dg_uint size = 32 - dg_clz(dg_ballot(own, true));
    for (dg_uint step = W / 2; step; step /= 2) {
        const T other = dg_sub_group_shuffle(own, value, own.lane() ^ step);
        if ((own.lane() ^ step) < size) value = Fold::of(value, other);
    }
    return dg_sub_group_shuffle(own, value, 0);
#else
    T all[W];
    const dg_uint size = dg_gather<Fold>(own, value, all);
#pragma GCC unroll 5
    for (dg_uint step = W / 2; step; step /= 2)
        for (dg_uint k = 0; k < step; k++)
            all[k] = k + step < size ? Fold::of(all[k], all[k + step]) : all[k];
    return all[0];
#endif
}
// == dg_scan
template <class Fold, dg_uint W, class T> DG_FN T dg_scan(dg_sub_group<W> own, T value, bool inclusive) {
    const int last = own.lane() - !inclusive;
#if DG_GPU
    for (dg_uint step = 1; step < W; step *= 2) {
        const T other = dg_sub_group_shuffle_up(own, value, step);
        if (own.lane() >= step) value = Fold::of(other, value);
    }
    if (!inclusive) value = dg_sub_group_shuffle_up(own, value, 1);
    return last < 0 ? Fold::template none<T>() : value;
#else
    T all[W];
    dg_gather<Fold>(own, value, all);
    for (int step = 1; step <= last; step *= 2)
        for (int k = last; k >= step; k -= 2 * step) all[k] = Fold::of(all[k - step], all[k]);
    return last < 0 ? Fold::template none<T>() : all[last];
#endif
}
// == dg_sub_group_scan_inclusive
template <class Fold, dg_uint W, class T> DG_FN T dg_sub_group_scan_inclusive(dg_sub_group<W> own, T value) {
    return dg_scan<Fold>(own, value, true);
}
// == dg_sub_group_scan_exclusive
template <class Fold, dg_uint W, class T> DG_FN T dg_sub_group_scan_exclusive(dg_sub_group<W> own, T value) {
    return dg_scan<Fold>(own, value, false);
}
