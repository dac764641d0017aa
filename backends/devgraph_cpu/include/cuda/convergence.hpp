// `__activemask`: the lanes that have taken the same path. cuda_convergence.py marks the paths.

namespace dg {

// A call, a branch or a loop that a thread is in. Threads on one path count the same steps.
struct Step {
    static inline thread_local Step *innermost[MAX_ITEMS];

    Step *outer;
    u32 number;    // Among the steps in the present pass of the outer one.
    u32 depth;
    u32 inner = 0;
    u64 pass = 0;  // Of a loop, or the way that a branch went.

    // A thread that fails an assert leaves its steps behind, so each kernel starts anew.
    explicit Step(bool is_kernel = false) {
        Step *&own = innermost[thread_in_block()];
        outer = is_kernel ? nullptr : own, own = this;
        number = outer ? outer->inner++ : 0, depth = outer ? outer->depth + 1 : 0;
    }
    ~Step() { innermost[thread_in_block()] = outer; }

    bool next() { return pass++, inner = 0, false; }
    template <class T> T choose(T way) { return pass = u64(way), inner = 0, way; }
};

// Negative if a thread at `a` is behind one at `b`, and zero if they are together.
static int compare(const Step *a, const Step *b) {
    if (!a || !b) return 0;
    if (a->depth > b->depth) return compare(a->outer, b);
    if (a->depth < b->depth) return compare(a, b->outer);
    if (int order = compare(a->outer, b->outer)) return order;
    if (a->number != b->number) return a->number < b->number ? -1 : 1;
    return a->pass < b->pass ? -1 : a->pass > b->pass;
}

struct Asking {
    Step step;
    u32 active = 0;
    bool judged = false;
};

// Only the lanes that are furthest behind go on, since they may yet catch up with the others.
static void judge(const Meeting &meeting) {
    auto at = [&](u32 lanes) { return (Asking *)meeting.values[__builtin_ctz(lanes)]; };
    u32 behind = 0;
    for (u32 left = meeting.lanes; left; left &= left - 1) {
        at(left)->judged = true;
        const int order = behind ? compare(&at(left)->step, &at(behind)->step) : -1;
        if (order <= 0) behind = (order ? 0 : behind) | (left & -left);
    }
    for (u32 left = behind; left; left &= left - 1) at(left)->active = behind;
}

}  // namespace dg

DG_BUILTIN unsigned __activemask() {
    dg::Asking asking;
    while (!asking.active) {
        asking.judged = false;
        const dg::Meeting &meeting = dg::meet(0, dg::u64(&asking) DG_NO_SITE);
        // The first lane to wake decides for all, while their steps are still there.
        if (!asking.judged) dg::judge(meeting);
    }
    return asking.active;
}
