// Runs graphs, and is what Python calls. waves.py explains strands and waves.

namespace dg {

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

// Runs the first of `count` launches, with those that can share its tiles. Returns how many ran.
__attribute__((noinline)) static u64 run_leading(Thread &thread, Launch **nodes, u64 count) {
    const Tiling tiling(nodes, count);
    if (tiling.count < 2) {
        run_node(thread, **nodes);
        return 1;
    }
    tiling.run(thread);
    return tiling.count;
}

static inline void run_strand(Thread &thread, const Strand &strand) {
    for (u64 i = 0; i < strand.count && !thread.stopped(); i++) {
        if (Tiling::suits(*strand.nodes[i]))
            i += run_leading(thread, strand.nodes + i, strand.count - i) - 1;
        else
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
    if (!thread->on_work_stack([&] { work(*thread); })) run.status = OUT_OF_MEMORY;
    thread->run = nullptr;
    return run.status;
}

DG_EXPORT Status dg_launch(Launch *node) {
    return with_thread(now_ns(ROUGH_CLOCK), [&](Thread &thread) { run_node(thread, *node); });
}

static inline Status replay(Graph *graph, int64_t now) {
    return with_thread(now, [&](Thread &thread) {
        for (u64 i = 0; i < graph->count && !thread.stopped(); i++)
            run_wave(thread, graph->waves[i]);
    });
}

DG_EXPORT Status dg_replay(Graph *graph) { return replay(graph, now_ns(ROUGH_CLOCK)); }

DG_EXPORT Status dg_timed_replay(Graph *graph) {
    const int64_t start = now_ns();
    const Status status = replay(graph, start);
    graph->seconds = (now_ns() - start) * 1e-9;
    return status;
}

// Raises what a signal handler raised during a run. The caller holds the GIL.
DG_EXPORT void dg_raise() {
    settings.restore_error(signal_error[0], signal_error[1], signal_error[2]);
}

// Makes room on every thread's work stack for a program whose frames take this many bytes.
DG_EXPORT void dg_reserve_stack(u64 bytes) {
    constexpr u64 STEP = 1 << 20;
    const u64 wanted = GUARD_BYTES + SPARE_STACK_BYTES + bytes / STEP * STEP;
    for (u64 now = work_stack_bytes; now < wanted;)
        if (work_stack_bytes.compare_exchange_weak(now, wanted)) break;
}

DG_EXPORT void dg_start(const Settings *given) {
    settings = *given;
    settings.threads = least(settings.threads, MAX_THREADS);
}

}  // namespace dg
