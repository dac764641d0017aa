// Runs tasks on the worker thread: kernels on fibers, and memory faults turned into statuses.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "../twin/link.h"
#include "core.h"

// Saves the callee-saved registers on this stack and takes them from another. swapcontext would
// make a system call each time.
extern "C" void standin_switch(void** save, void* resume);

#if defined(__x86_64__)
constexpr int frame_words = 8, return_word = 6;
asm(R"(.pushsection .text
standin_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
.popsection)");
#elif defined(__aarch64__)
constexpr int frame_words = 20, return_word = 11;
asm(R"(.pushsection .text
.p2align 2
standin_switch:
    sub sp, sp, 160
    stp x19, x20, [sp, 0]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
    stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
    stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, 0]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]
    ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
    ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
    add sp, sp, 160
    ret
.popsection)");
#else
#error "the stand-in drivers run on x86-64 and aarch64"
#endif

namespace standin {

namespace {

constexpr unsigned most_threads = 1024;
constexpr size_t stack_bytes = 256 << 10, guard_bytes = 64 << 10;
constexpr int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

struct Waiter {
    unsigned thread;
    bool warp;
    unsigned long long mask, value;
    void* stack;
};

// The block that is running. A thread keeps its fiber only if it meets a barrier.
struct {
    const Task* task;
    Link* link;
    Conditions* conditions;
    std::optional<uint64_t> setter;  // The thread of the grid that has set a condition.
    uint64_t block;
    bool backwards;
    unsigned size, started, thread, warp_size, waiting;
    uint3 indices[most_threads];
    Waiter waiters[most_threads];
    unsigned long long values[most_threads], lanes[most_threads];
    unsigned votes;
    void* scheduler;
    char* stacks[most_threads];
} running;

sigjmp_buf escape;
volatile bool guarded = false;
struct sigaction earlier_actions[NSIG];

auto& printed = *new string;
std::mutex printed_lock;

[[noreturn]] void fault(int status) { siglongjmp(escape, status); }

int print(const char* format, ...) {
    char text[4096];
    va_list values;
    va_start(values, format);
    int length = vsnprintf(text, sizeof text, format, values);
    va_end(values);
    std::lock_guard guard(printed_lock);
    printed += text;
    return length;
}

// A GPU divides by zero without complaint, so step over x86's div or idiv.
bool skip_division([[maybe_unused]] void* state) {
#if defined(__x86_64__)
    auto& counter = static_cast<ucontext_t*>(state)->uc_mcontext.gregs[REG_RIP];
    auto* code = reinterpret_cast<const unsigned char*>(counter);
    while (*code == 0x66 || (*code & 0xf0) == 0x40) code++;
    if ((*code++ & 0xfe) != 0xf6) return false;
    unsigned mode = *code >> 6, base = *code++ & 7;
    if (mode != 3 && base == 4) base = *code++ & 7;
    counter = greg_t(code + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0));
    return true;
#else
    return false;
#endif
}

void on_signal(int number, siginfo_t* info, void* state) {
    if (guarded && on_worker()) {
        if (number == SIGFPE && skip_division(state)) return;
        fault(number == SIGSEGV || number == SIGBUS ? IllegalAddress : LaunchFailed);
    }
    sigaction(number, &earlier_actions[number], nullptr);
    if (info->si_code <= 0) raise(number);
}

void select_thread(unsigned thread) {
    running.thread = thread;
    running.link->thread = running.indices[thread];
}

Meeting meet(bool warp, unsigned long long mask, unsigned long long value) {
    Waiter& waiter = running.waiters[running.waiting++];
    waiter.thread = running.thread, waiter.warp = warp, waiter.mask = mask, waiter.value = value;
    standin_switch(&waiter.stack, running.scheduler);
    unsigned first = running.thread / running.warp_size * running.warp_size;
    return {running.values + first, running.lanes[running.thread], running.votes};
}

void set_conditional(unsigned long long handle, unsigned value) {
    auto found = running.conditions->find(handle);
    if (found == running.conditions->end()) fault(IllegalAddress);
    uint64_t thread = running.block * most_threads + running.thread;
    if (running.setter.value_or(thread) != thread)
        violation("two threads of a kernel set conditions, which may race");
    running.setter = thread, found->second = value;
}

void run_threads() {
    const Function& function = *running.task->function;
    while (running.started < running.size) {
        unsigned next = running.started++;
        select_thread(running.backwards ? running.size - 1 - next : next);
        function.twin->run(running.task->args.data(), function.offsets.data());
    }
    void* unused;
    standin_switch(&unused, running.scheduler);
}

void* new_fiber(unsigned index) {
    char*& stack = running.stacks[index];
    if (!stack) {
        void* base = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (base == MAP_FAILED) fault(LaunchFailed);
        mprotect(base, guard_bytes, PROT_NONE);
        stack = static_cast<char*>(base);
    }
    // Staggered, or the tops of all stacks would compete for one set of the cache.
    void** frame = reinterpret_cast<void**>(stack + stack_bytes - index % 32 * 64) - frame_words;
    std::fill_n(frame, frame_words, nullptr);
    frame[return_word] = reinterpret_cast<void*>(run_threads);
    return frame;
}

// Sets `lanes` for each thread whose warp function has all that its mask names, and clears it for
// the others. Returns whether there are any.
bool match_lanes(const Waiter* waiters, unsigned count) {
    const unsigned width = running.warp_size;
    const Waiter* of_thread[most_threads + 64] = {};
    for (const Waiter* at = waiters; at < waiters + count; at++) of_thread[at->thread] = at;
    bool any = false;
    for (unsigned first = 0; first < running.size; first += width) {
        const Waiter* const* warp = of_thread + first;
        unsigned long long alive = 0, done = 0;
        for (unsigned lane = 0; lane < width; lane++) alive |= 1ull * !!warp[lane] << lane;
        for (unsigned lane = 0; lane < width; lane++) {
            const Waiter* own = warp[lane];
            if (!own || !own->warp || done >> lane & 1) continue;
            unsigned long long came = 0;
            for (unsigned other = lane; other < width; other++)
                if (warp[other] && warp[other]->warp && warp[other]->mask == own->mask)
                    came |= 1ull << other;
            const bool whole = !own->mask || came == (own->mask & alive);
            for (unsigned other = lane; other < width; other++)
                if (came >> other & 1) running.lanes[first + other] = whole ? came : 0;
            done |= came, any |= whole;
        }
    }
    return any;
}

// Every live thread is at a barrier. Those at a warp's go on first; the block's opens for all.
void open_barrier() {
    Waiter* const waiters = running.waiters;
    const unsigned count = running.waiting;
    bool warp = std::any_of(waiters, waiters + count, [](Waiter& waiter) { return waiter.warp; });
    if (warp && !match_lanes(waiters, count)) {
        violation("the mask of a warp function does not name the threads that call it");
        fault(LaunchFailed);
    }
    running.votes = 0;
    for (Waiter* waiter = waiters; waiter < waiters + count; waiter++) {
        running.votes += waiter->value != 0;
        running.values[waiter->thread] = waiter->value;
    }
    running.waiting = 0;
    for (unsigned i = 0; i < count; i++) {
        if (warp && !(waiters[i].warp && running.lanes[waiters[i].thread])) {
            waiters[running.waiting++] = waiters[i];
        } else {
            select_thread(waiters[i].thread);
            standin_switch(&running.scheduler, waiters[i].stack);
        }
    }
}

void run_kernel(const Task& task, bool backwards) {
    constexpr unsigned fence_bytes = 1024;
    Link& link = *task.module->link;
    const Dims &grid = task.grid, &block = task.block;
    link.meet = meet, link.fault = fault, link.print = print, link.set_conditional = set_conditional;
    link.grid_dim = {grid.x, grid.y, grid.z}, link.block_dim = {block.x, block.y, block.z};
    running.task = &task, running.link = &link, running.backwards = backwards;
    running.warp_size = task.context->device->warp(), running.size = 0;
    for (unsigned z = 0; z < block.z; z++)
        for (unsigned y = 0; y < block.y; y++)
            for (unsigned x = 0; x < block.x; x++) running.indices[running.size++] = {x, y, z};
    char* fence = link.shared + task.shared;
    memset(fence, 0xcd, fence_bytes);
    for (uint64_t step = 0, count = grid.volume(); step < count; step++) {
        uint64_t index = backwards ? count - 1 - step : step;
        running.block = index;
        link.block = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y),
                      unsigned(index / grid.x / grid.y)};
        memset(link.shared, 0xcd, task.shared);
        running.started = running.waiting = 0;
        while (running.started < running.size)
            standin_switch(&running.scheduler, new_fiber(running.waiting));
        while (running.waiting) open_barrier();
    }
    if (*fence != char(0xcd) || memcmp(fence, fence + 1, fence_bytes - 1)) fault(IllegalAddress);
}

void run_fill(const Task& task) {
    if (task.width == 1) memset(reinterpret_cast<void*>(task.dest), task.value, task.count);
    if (task.width == 2)
        std::fill_n(reinterpret_cast<uint16_t*>(task.dest), task.count, task.value);
    if (task.width == 4)
        std::fill_n(reinterpret_cast<uint32_t*>(task.dest), task.count, task.value);
}

}  // namespace

// Called whenever the worker wakes, since Python's faulthandler comes and goes.
void catch_faults() {
    static char memory[1 << 17];
    stack_t stack = {memory, 0, sizeof memory};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {}, earlier;
    sigaction(SIGSEGV, nullptr, &earlier);
    if (earlier.sa_sigaction == on_signal) return;
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int number : fault_signals) sigaction(number, &action, &earlier_actions[number]);
}

int execute(const Task& task, bool backwards, Conditions& conditions) {
    if (task.kind == Task::Host) return task.callback(reinterpret_cast<void*>(task.dest)), Success;
    if (int status = sigsetjmp(escape, 0)) return guarded = false, status;
    guarded = true;
    running.conditions = &conditions, running.setter.reset();
    if (task.kind == Task::Kernel) run_kernel(task, backwards);
    if (task.kind == Task::Fill) run_fill(task);
    if (task.kind == Task::Copy)
        memmove(reinterpret_cast<void*>(task.dest), reinterpret_cast<void*>(task.src), task.count);
    guarded = false;
    // CUDA holds the text until the next launch or synchronisation. A poll is neither.
    if (vendor.hip) flush_printed();
    return Success;
}

void flush_printed() {
    std::lock_guard guard(printed_lock);
    if (printed.empty()) return;
    fputs(printed.c_str(), stdout), fflush(stdout);
    printed.clear();
}

}  // namespace standin
