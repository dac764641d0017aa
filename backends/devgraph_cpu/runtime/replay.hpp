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
    float strand_ns;  // As last measured, or 0.
    u32 untimed;      // In a body: how many more runs go by without a look at the clock.
};

struct Graph {
    Wave *waves;
    u64 count;
    double seconds;
};

// The arguments of a loop, whose one body comes first, or of a branch.
struct Control {
    const void *flag;
    u64 value;       // The most passes, or the flag of a branch that has none in memory.
    u64 flag_bytes;  // Zero if there is no flag in memory.
    Graph *bodies[2];

    bool is_set() const {
        if (flag_bytes == 4) return *static_cast<const u32 *>(flag);
        if (flag_bytes == 1) return *static_cast<const uint8_t *>(flag);
        if (flag_bytes == 8) return *static_cast<const u64 *>(flag);
        return flag_bytes ? *static_cast<const uint16_t *>(flag) : value != 0;
    }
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

static bool is_wide(const Control &control);

// Whether a strand has a node of at least `ns` that can keep every thread busy by itself.
static bool is_wide(const Strand &strand, double ns = WAKE_NS) {
    for (u64 i = 0; i < strand.count; i++) {
        const Launch &node = *strand.nodes[i];
        const Size size = size_of(node);
        if (size.groups >= 2 * settings.threads && size.items * node.item_ns >= ns) return true;
        if (node.flags & CONTROL && is_wide(arguments<Control>(&node))) return true;
    }
    return false;
}

// A loop keeps the workers awake, so far less work in its body is worth sharing.
static bool is_wide(const Control &control) {
    for (const Graph *body : control.bodies)
        for (u64 i = 0; body && i < body->count; i++) {
            const Wave &wave = body->waves[i];
            for (u64 k = 0; k < wave.count; k++)
                if (is_wide(wave.strands[k], 2 * PART_NS)) return true;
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
    Loop loop{run_strands, reinterpret_cast<const Launch *>(&wave), true, wave.strand_ns};
    if (wave.count * wave.strand_ns < PART_NS && wave.strand_ns) loop.uneven = false;
    wave.strand_ns = float(run_loop(thread, loop, wave.count)) / wave.count;
}

// Reading the clock costs more than a small node, so a body does it once in this many runs.
constexpr u32 UNTIMED_RUNS = 64;

static inline void count_pass(Thread &thread) {
    if (++thread.passes % UNTIMED_RUNS == 0) thread.proceed(now_ns());
}

static inline void run_body(Thread &thread, const Graph &body) {
    for (Wave *wave = body.waves; wave < body.waves + body.count; wave++) {
        if (wave->count > 1 && !wave->untimed) {
            run_wave(thread, *wave);
            if (wave->count * wave->strand_ns < PART_NS) wave->untimed = UNTIMED_RUNS;
            continue;
        }
        if (wave->count > 1) wave->untimed--;
        for (u64 i = 0; i < wave->count; i++) run_strand(thread, wave->strands[i]);
    }
    count_pass(thread);
}

// A body of small nodes as a plain list of calls. Nothing is patched while a loop runs, so what
// `run_node` would decide in each pass can be decided once.
struct Calls {
    static constexpr u64 MOST = 128;
    u64 count = 0;
    struct {
        const Launch *node;
        u64 groups;
    } each[MOST];

    // Returns false if the body is too long, or has work that is timed or shared among threads.
    bool list(const Graph &body) {
        count = 0;
        for (const Wave *wave = body.waves; wave < body.waves + body.count; wave++) {
            if (wave->count > 1 && !wave->untimed) return false;
            for (const Strand *at = wave->strands; at < wave->strands + wave->count; at++)
                for (u64 i = 0; i < at->count; i++) {
                    const Launch *node = at->nodes[i];
                    const Size size = size_of(*node);
                    if (!size.groups) continue;
                    if (count == MOST || !is_direct(*node, size)) return false;
                    each[count++] = {node, size.groups};
                }
        }
        return true;
    }

    void run(Thread &thread) const {
        for (u64 i = 0; i < count && !thread.stopped(); i++)
            each[i].node->entry(each[i].node, 0, each[i].groups, &thread);
        count_pass(thread);
    }
};

DG_EXPORT void dg_loop(const Launch *launch, u64, u64, Services *services) {
    Thread &thread = *static_cast<Thread *>(services);
    const Control loop = arguments<Control>(launch);
    Calls calls;
    bool listed = false;
    for (u64 pass = 0; pass < loop.value && !thread.stopped() && loop.is_set(); pass++) {
        // The first two passes measure the nodes, and a shorter loop would gain nothing.
        if (pass % UNTIMED_RUNS == 2 && !listed) listed = calls.list(*loop.bodies[0]);
        listed ? calls.run(thread) : run_body(thread, *loop.bodies[0]);
    }
}

DG_EXPORT void dg_branch(const Launch *launch, u64, u64, Services *thread) {
    const Control &branch = arguments<Control>(launch);
    run_body(*static_cast<Thread *>(thread), *branch.bodies[branch.is_set() ? 0 : 1]);
}

__attribute__((noinline)) static Thread *new_thread() {
    // Room to align each of the most `__local` parameters that a kernel can have.
    constexpr u64 PADDING_BYTES = 512 * 128;
    static thread_local Thread thread;
    if (!thread.local_memory.hold(settings.local_bytes + PADDING_BYTES)) return nullptr;
    static_cast<Services &>(thread) = {
        thread.local_memory.start, run_fibers, barrier, meet, nullptr, 0, attempt, fail};
    return current_thread = &thread;
}

static Thread *this_thread() { return current_thread ? current_thread : new_thread(); }

template <class Work> static inline Status with_thread(int64_t now, Work work) {
    Thread *thread = this_thread();
    if (!thread) return OUT_OF_MEMORY;
    if (thread->run) return REENTERED;
    Run run{thread->failure};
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

// Returns the message of this thread's last run that ended as FAILED.
DG_EXPORT const char *dg_failure() { return current_thread->failure; }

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
