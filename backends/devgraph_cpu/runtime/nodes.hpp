// Runs one kernel, copy or fill, on as many threads as it repays.

namespace dg {

constexpr u64 TRANSFER_GROUP = 8192;  // Bytes of a copy, or repeats of a pattern.

// A node that is expected to take less than this is called with no look at the clock.
constexpr double DIRECT_NS = 1 * US;
// A guard can make a large grid look free until its bound is patched, so none is taken to be.
constexpr double LEAST_ITEM_NS = 0.06;

struct CopyArguments {
    u64 nbytes;
    char *dest;
    const char *src;
};

struct FillArguments {
    u64 repeats;
    char *dest;
    u64 pattern_bytes;  // The pattern follows.
};

template <class Arguments> static const Arguments &arguments(const Launch *launch) {
    return *reinterpret_cast<const Arguments *>(launch + 1);
}

DG_EXPORT void dg_copy(const Launch *launch, u64 first, u64 last, Services *) {
    const auto &copy = arguments<CopyArguments>(launch);
    const u64 start = first * TRANSFER_GROUP, end = least(last * TRANSFER_GROUP, copy.nbytes);
    memcpy(copy.dest + start, copy.src + start, end - start);
}

DG_EXPORT void dg_fill(const Launch *launch, u64 first, u64 last, Services *) {
    const auto &fill = arguments<FillArguments>(launch);
    const char *pattern = reinterpret_cast<const char *>(&fill + 1);
    const u64 start = first * TRANSFER_GROUP, end = least(last * TRANSFER_GROUP, fill.repeats);
    const u64 nbytes = (end - start) * fill.pattern_bytes;
    char *dest = fill.dest + start * fill.pattern_bytes;
    if (memcmp(pattern, pattern + 1, fill.pattern_bytes - 1) == 0) {
        memset(dest, pattern[0], nbytes);
        return;
    }
    // Doubles what is written until that would outgrow the first-level cache.
    memcpy(dest, pattern, fill.pattern_bytes);
    for (u64 done = fill.pattern_bytes, piece = done; done < nbytes;) {
        memcpy(dest + done, dest, least(piece, nbytes - done));
        done += piece;
        if (done <= 8192) piece = done;
    }
}

struct Size {
    u64 groups;
    double items;
};

static inline Size size_of(const Launch &node) {
    if (node.flags & TRANSFER) {
        const u64 count = arguments<u64>(&node);
        return {(count + TRANSFER_GROUP - 1) / TRANSFER_GROUP, double(int64_t(count)) / 4};
    }
    int64_t groups;
    if (__builtin_mul_overflow(int64_t(node.grid[0]) * node.grid[1], node.grid[2], &groups))
        groups = INT64_MAX;
    return {u64(groups), double(groups) * double(node.block[0] * node.block[1] * node.block[2])};
}

static inline void note_cost(Launch &node, double item_ns) {
    item_ns = most(item_ns, LEAST_ITEM_NS);
    // Workers read the node too, and a store would take its cache line away from them.
    if (item_ns > 1.25 * node.item_ns || item_ns < 0.8 * node.item_ns) node.item_ns = item_ns;
}

__attribute__((noinline)) static void run_timed(Thread &thread, Launch &node, Size size) {
    if (size.groups == 1 && node.flags & LOOPS) {
        node.entry(&node, 0, 1, &thread);
        thread.proceed(now_ns(ROUGH_CLOCK));
        return;
    }
    const float group_ns = node.item_ns * size.items / size.groups;
    const Loop loop{node.entry, &node, bool(node.flags & LOOPS), group_ns};
    note_cost(node, run_loop(thread, loop, size.groups) / size.items);
}

static inline bool is_direct(const Launch &node, Size size) {
    return !(node.flags & LOOPS) && node.item_ns && size.items * node.item_ns < DIRECT_NS;
}

static inline void run_node(Thread &thread, Launch &node) {
    const Size size = size_of(node);
    if (!size.groups) return;
    if (is_direct(node, size))
        node.entry(&node, 0, size.groups, &thread);
    else
        run_timed(thread, node, size);
}

}  // namespace dg
