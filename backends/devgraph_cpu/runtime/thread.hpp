// The state of one thread, and of the run that it works on.
#include <atomic>
#include <new>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define DG_EXPORT extern "C" __attribute__((visibility("default")))

namespace dg {

// library.py turns these into exceptions.
enum Status : int { DONE, INTERRUPTED, OUT_OF_MEMORY, REENTERED, FAILED };

constexpr int64_t US = 1000, MS = 1000 * US;
constexpr int CACHE_LINE = 128;

// Set once, by `dg_start`.
static struct Settings {
    u64 threads, local_bytes, main_thread;
    int (*lock_python)();
    void (*unlock_python)(int);
    int (*check_signals)();
    void (*fetch_error)(void **, void **, void **);
    void (*restore_error)(void *, void *, void *);
} settings;

static void *signal_error[3];

// Every thread works on a stack of ours, since nothing says how much is left of its own. The guard
// is larger than any frame, so that endless recursion is a fault. The spare bytes are for the
// runtime, the C library and recursion. `dg_reserve_stack` adds what the largest program needs.
constexpr u64 GUARD_BYTES = 2 << 20, SPARE_STACK_BYTES = 8 << 20;
static std::atomic<u64> work_stack_bytes{GUARD_BYTES + SPARE_STACK_BYTES};

// The same clock, where it can be read faster by letting it lag some milliseconds.
#ifdef CLOCK_MONOTONIC_COARSE
constexpr clockid_t ROUGH_CLOCK = CLOCK_MONOTONIC_COARSE;
#else
constexpr clockid_t ROUGH_CLOCK = CLOCK_MONOTONIC;
#endif

static int64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

template <class T> static T least(T a, T b) { return a < b ? a : b; }
template <class T> static T most(T a, T b) { return a < b ? b : a; }

constexpr int FAILURE_BYTES = 4096;

// One replay or eager launch.
struct alignas(CACHE_LINE) Run {
    char *failure;  // Takes the message of the first kernel that fails.
    std::atomic<Status> status{DONE};
};

struct Thread : Services {
    Run *run = nullptr;
    struct Fibers *fibers = nullptr;
    Reserve local_memory, work_stack, fiber_stacks;
    Stack native_stack{};  // The one that the thread came with, while it is on the work stack.
    int64_t next_poll = INT64_MAX;
    u32 passes = 0;  // Of all loops together, so that nested short ones count too.
    bool is_worker = false;
    // Work that ran without help because the workers were asleep, and when the last of it ends.
    int64_t unaided_ns = 0, unaided_until = 0;
    jmp_buf *escape = nullptr;    // Out of a kernel that fails.
    char failure[FAILURE_BYTES];  // Of the runs that this thread starts.

    bool stopped() const { return run->status.load(std::memory_order_relaxed) != DONE; }

    // Calls `work()` on the work stack, or returns false if there is no memory for one.
    template <class Work> bool on_work_stack(Work work) {
        if (!work_stack.hold(work_stack_bytes.load(std::memory_order_relaxed), GUARD_BYTES))
            return false;
        call_on({work_stack.start + work_stack.bytes, work_stack.start, work_stack.bytes},
                native_stack, work);
        return true;
    }

    // Gives Python's signal handlers a turn now and then. Returns whether to go on.
    bool proceed(int64_t now) {
        if (__builtin_expect(now >= next_poll, 0)) poll();
        return !stopped();
    }

    void poll_later(int64_t now) { next_poll = now + 50 * MS; }

private:
    __attribute__((noinline)) void poll() {
        next_poll = INT64_MAX;
        if ((u64)pthread_self() != settings.main_thread || stopped()) return;
        // Python compares the stack pointer with its thread's bounds to detect deep recursion.
        Stack left;
        call_on(native_stack, left, [&] {
            int lock = settings.lock_python();
            if (settings.check_signals()) {
                settings.fetch_error(signal_error, signal_error + 1, signal_error + 2);
                run->status = INTERRUPTED;
            }
            settings.unlock_python(lock);
        });
        poll_later(now_ns());
    }
};

// Null until the thread first works for us.
static thread_local Thread *current_thread;

static Thread *this_thread();

}  // namespace dg
