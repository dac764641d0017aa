// Runs nodes and graphs, and is what Python calls. schedule.py explains strands and waves.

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

__attribute__((noinline)) static void run_timed(Thread &thread, Launch &node, Size size) {
    if (size.groups == 1 && node.flags & LOOPS) {
        node.entry(&node, 0, 1, &thread);
        thread.proceed(now_ns());
        return;
    }
    const float group_ns = node.item_ns * size.items / size.groups;
    const Loop loop{node.entry, &node, bool(node.flags & LOOPS), group_ns};
    const double item_ns = most(run_loop(thread, loop, size.groups) / size.items, LEAST_ITEM_NS);
    // Workers read the node too, and a store would take its cache line away from them.
    if (item_ns > 1.25 * node.item_ns || item_ns < 0.8 * node.item_ns) node.item_ns = item_ns;
}

static inline void run_node(Thread &thread, Launch &node) {
    const Size size = size_of(node);
    if (!size.groups) return;
    if (!(node.flags & LOOPS) && node.item_ns && size.items * node.item_ns < DIRECT_NS)
        node.entry(&node, 0, size.groups, &thread);
    else
        run_timed(thread, node, size);
}

struct Strand {
    Launch **nodes;
    u64 count;
    u64 done;  // It has run ahead of the rest of its wave.
};

struct Wave {
    Strand *strands;
    u64 count;
    double strand_ns;  // As last measured, or 0.
};

struct Graph {
    Wave *waves;
    u64 count;
    double seconds;
};

static inline void run_strand(Thread &thread, const Strand &strand) {
    for (u64 i = 0; i < strand.count && !thread.stopped(); i++) {
        run_node(thread, *strand.nodes[i]);
        if (i % 256 == 255) thread.proceed(now_ns());
    }
}

static void run_strands(const Launch *wave, u64 first, u64 last, Services *thread) {
    const Strand *strands = reinterpret_cast<const Wave *>(wave)->strands;
    for (u64 i = first; i < last; i++)
        if (!strands[i].done) run_strand(*static_cast<Thread *>(thread), strands[i]);
}

// Whether a strand can keep every thread busy by itself.
static bool is_wide(const Strand &strand) {
    for (u64 i = 0; i < strand.count; i++) {
        const Launch &node = *strand.nodes[i];
        const Size size = size_of(node);
        if (size.groups >= 2 * settings.threads && size.items * node.item_ns >= WAKE_NS)
            return true;
    }
    return false;
}

static void run_wave(Thread &thread, Wave &wave) {
    if (wave.count == 1) return run_strand(thread, wave.strands[0]);
    // A few long strands of unequal length would leave threads idle.
    const bool few = wave.count < 4 * settings.threads;
    for (u64 i = 0; few && i < wave.count; i++) {
        Strand &strand = wave.strands[i];
        if (const bool wide = is_wide(strand); wide != strand.done) strand.done = wide;
        if (strand.done) run_strand(thread, strand);
    }
    Loop loop{run_strands, reinterpret_cast<const Launch *>(&wave), true, float(wave.strand_ns)};
    if (wave.count * wave.strand_ns < PART_NS && wave.strand_ns) loop.uneven = false;
    wave.strand_ns = double(run_loop(thread, loop, wave.count)) / wave.count;
}

__attribute__((noinline)) static Thread *new_thread() {
    // Room to align each of the most `__local` parameters that a kernel can have.
    constexpr u64 PADDING_BYTES = 512 * 128;
    static thread_local Thread thread;
    if (!thread.local_memory.hold(settings.local_bytes + PADDING_BYTES)) return nullptr;
    static_cast<Services &>(thread) = {thread.local_memory.start, run_fibers, barrier};
    return current_thread = &thread;
}

static Thread *this_thread() { return current_thread ? current_thread : new_thread(); }

template <class Work> static inline Status with_thread(int64_t now, Work work) {
    Thread *thread = this_thread();
    if (!thread) return OUT_OF_MEMORY;
    if (thread->run) return REENTERED;
    Run run;
    thread->run = &run;
    thread->poll_later(now);
    work(*thread);
    thread->run = nullptr;
    return run.status;
}

DG_EXPORT Status dg_launch(Launch *node) {
    return with_thread(now_ns(), [&](Thread &thread) { run_node(thread, *node); });
}

DG_EXPORT Status dg_replay(Graph *graph) {
    const int64_t start = now_ns();
    return with_thread(start, [&](Thread &thread) {
        for (u64 i = 0; i < graph->count && !thread.stopped(); i++)
            run_wave(thread, graph->waves[i]);
        graph->seconds = (now_ns() - start) * 1e-9;
    });
}

// Raises what a signal handler raised during a run. The caller holds the GIL.
DG_EXPORT void dg_raise() {
    settings.restore_error(signal_error[0], signal_error[1], signal_error[2]);
}

DG_EXPORT void dg_start(const Settings *given) {
    settings = *given;
    settings.threads = least(settings.threads, MAX_THREADS);
}

}  // namespace dg
