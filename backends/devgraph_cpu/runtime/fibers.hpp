// Barriers and warps for any kernel: each work-item has a stack, and they take turns on one thread.

// Pushes the registers that a callee must keep, swaps stacks, and pops the other's.
// `swapcontext` would do, but it makes a system call each time.
extern "C" void dg_switch(void **from, void *to, void *argument) __asm__("dg_switch");

#ifdef __x86_64__
constexpr int SAVED_WORDS = 8, RETURN_WORD = 6;
__asm__(R"(.text
.p2align 4
dg_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    mov %rdx, %rdi
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");
#else
constexpr int SAVED_WORDS = 20, RETURN_WORD = 11;
__asm__(R"(.text
.p2align 4
dg_switch:
    sub sp, sp, #160
    stp x19, x20, [sp, #0]
    stp x21, x22, [sp, #16]
    stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]
    stp x27, x28, [sp, #64]
    stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x9, sp
    str x9, [x0]
    mov sp, x1
    mov x0, x2
    ldp x19, x20, [sp, #0]
    ldp x21, x22, [sp, #16]
    ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]
    ldp x27, x28, [sp, #64]
    ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    add sp, sp, #160
    ret
)");
#endif

namespace dg {

struct Fiber {
    void *stack_pointer;
    Fiber *next, *previous;
    int index;
#ifdef __SANITIZE_ADDRESS__
    const void *bottom;
    size_t bytes;
#endif
};

// The work-items of one group, in a ring. One that ends leaves it. A barrier is one turn of the
// ring, so those before the running one have reached it, and those after it have not.
struct Fibers {
    Fiber *running;
    // From a warp's first meeting until all its lanes have reached the barrier or ended, they take
    // turns among themselves. For that time this is its first lane, and otherwise null.
    Fiber *first_lane;
    Fiber caller;
    void (*body)(void *);
    void *data;
    Thread *thread;
    Warp warp;
};

static inline void switch_to(Fibers &ring, Fiber &from, Fiber &to, [[maybe_unused]] bool ended) {
    ring.running = &to;
#ifdef __SANITIZE_ADDRESS__
    void *frames = nullptr;
    __sanitizer_start_switch_fiber(ended ? nullptr : &frames, to.bottom, to.bytes);
#endif
    dg_switch(&from.stack_pointer, to.stack_pointer, &ring);
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(frames, nullptr, nullptr);
#endif
}

static void fail(Services *services, const char *format, ...) {
    Thread &thread = *static_cast<Thread *>(services);
    if (Status sound = DONE; thread.run->status.compare_exchange_strong(sound, FAILED)) {
        va_list values;
        va_start(values, format);
        vsnprintf(thread.run->failure, FAILURE_BYTES, format, values);
        va_end(values);
    }
    if (Fibers *ring = thread.fibers) switch_to(*ring, *ring->running, ring->caller, true);
    _longjmp(*thread.escape, 1);
}

static void attempt(Entry entry, const Launch *launch, u64 first, u64 last, Services *services) {
    jmp_buf escape;
    static_cast<Thread *>(services)->escape = &escape;
    if (!_setjmp(escape)) entry(launch, first, last, services);
}

static void fail_meeting(Fibers &ring, const Room &room, const char *fault, u32 lanes) {
    char place[1024] = "";
    if (room.file) snprintf(place, sizeof place, "%s:%d: ", room.file, room.line);
    fail(ring.thread, "%sthe mask 0x%08x of a warp function %s (lanes 0x%08x of warp %d)", place,
         room.mask, fault, lanes, ring.first_lane->index / WARP);
}

// Returns the fiber to run once `self`, a lane of the warp that is meeting, cannot go on.
static inline Fiber &next_in_warp(Fibers &ring, Fiber &self) {
    Warp &warp = ring.warp;
    const int lane = self.index % WARP;
    warp.ready &= ~(1u << lane);
    if (!warp.ready)
        if (const Room *stuck = warp.settle())
            fail_meeting(ring, *stuck, "names threads that wait elsewhere", warp.awaited(*stuck));
    // Lanes that have not started must start in order.
    const u32 later = warp.ready >> lane << lane;
    if (warp.ready) return ring.first_lane[__builtin_ctz(later ? later : warp.ready)];
    Fiber &last = warp.alive ? ring.first_lane[WARP - 1 - __builtin_clz(warp.alive)] : self;
    ring.first_lane = nullptr;
    return !warp.alive && self.next == &self ? ring.caller : *last.next;
}

__attribute__((noinline)) static void begin_meetings(Fibers &ring, Fiber &self) {
    const int own = self.index % WARP;
    ring.first_lane = &self - own;
    u32 alive = 1u << own;
    for (Fiber *at = self.next; at > at->previous && at < ring.first_lane + WARP; at = at->next)
        alive |= 1u << at->index % WARP;
    for (Fiber *at = self.previous; at < at->next && at >= ring.first_lane; at = at->previous)
        alive |= 1u << at->index % WARP;
    ring.warp.begin(alive, alive >> own << own);
}

static const Meeting *meet(Services *services, u32 mask, u64 value) {
    Fibers &ring = *static_cast<Thread *>(services)->fibers;
    Fiber &self = *ring.running;
    if (!ring.first_lane) begin_meetings(ring, self);
    const int lane = self.index % WARP;
    Room &room = ring.warp.join(lane, mask, value, *services);
    if (mask && !(mask >> lane & 1))
        fail_meeting(ring, room, "leaves out a thread that calls it", 1u << lane);
    if (mask && !ring.warp.awaited(room)) ring.warp.release(room);
    else if (Fiber &next = next_in_warp(ring, self); &next != &self)
        switch_to(ring, self, next, false);
    return &room;
}

__attribute__((noinline)) static void barrier_in_warp(Fibers &ring, Fiber &self) {
    if (Fiber &next = next_in_warp(ring, self); &next != &self) switch_to(ring, self, next, false);
}

static void fiber_main(Fibers &ring) {
    Fiber &self = *ring.running;
#ifdef __SANITIZE_ADDRESS__
    bool first = self.index == 0;
    __sanitizer_finish_switch_fiber(nullptr, first ? &ring.caller.bottom : nullptr,
                                    first ? &ring.caller.bytes : nullptr);
#endif
    ring.body(ring.data);
    self.previous->next = self.next;
    self.next->previous = self.previous;
    Fiber *next = self.next == &self ? &ring.caller : self.next;
    if (ring.first_lane) {
        ring.warp.alive &= ~(1u << self.index % WARP);
        next = &next_in_warp(ring, self);
    }
    switch_to(ring, self, *next, true);
}

static void barrier(Services *services) {
    Fibers &ring = *static_cast<Thread *>(services)->fibers;
    Fiber &self = *ring.running;
    if (__builtin_expect(ring.first_lane != nullptr, 0)) return barrier_in_warp(ring, self);
    // A group's stacks do not fit the first-level cache.
    const char *soon = static_cast<const char *>(self.next->next->next->stack_pointer);
    __builtin_prefetch(soon), __builtin_prefetch(soon + 64), __builtin_prefetch(soon + 128);
    if (self.next != &self) switch_to(ring, self, *self.next, false);
}

static void run_fibers(Services *services, int count, u64 stack_bytes, void (*body)(void *),
                       void *data) {
    // Guard pages would use up the process's mappings. Instead the compiler has measured the
    // kernel's frames, and this is the room for the C library and for signal handlers.
    constexpr u64 SPARE_BYTES = 128 << 10;
    // Stacks a whole number of pages apart would all meet in the same cache sets.
    constexpr u64 STAGGER_BYTES = 5 * 64;
    const u64 stride = (stack_bytes + SPARE_BYTES + 4095) / 4096 * 4096 + STAGGER_BYTES;
    Thread &thread = *static_cast<Thread *>(services);
    if (thread.stopped()) return;
    if (!thread.fiber_stacks.hold(count * (stride + sizeof(Fiber)))) {
        thread.run->status = OUT_OF_MEMORY;
        return;
    }
    Fiber *fibers = reinterpret_cast<Fiber *>(thread.fiber_stacks.start + count * stride);
    for (int i = 0; i < count; i++) {
        char *bottom = thread.fiber_stacks.start + i * stride;
        void **saved = reinterpret_cast<void **>(bottom + stride) - SAVED_WORDS;
        Fiber &fiber = fibers[i];
#ifdef __SANITIZE_ADDRESS__
        // The last fiber here never returned from its outermost frame.
        __asan_unpoison_memory_region(bottom + stride - 4096, 4096);
        __asan_unpoison_memory_region(&fiber, sizeof fiber);
        fiber.bottom = bottom, fiber.bytes = stride;
#endif
        memset(saved, 0, SAVED_WORDS * sizeof *saved);
        saved[RETURN_WORD] = reinterpret_cast<void *>(fiber_main);
        fiber.stack_pointer = saved;
        fiber.next = fibers + (i + 1 == count ? 0 : i + 1);
        fiber.previous = fibers + (i ? i : count) - 1;
        fiber.index = i;
    }
    Fibers ring;  // Its warp is large, and is set up only if it meets.
    ring.first_lane = nullptr, ring.body = body, ring.data = data, ring.thread = &thread;
    thread.fibers = &ring, thread.file = nullptr;
    switch_to(ring, ring.caller, fibers[0], false);
#ifdef __SANITIZE_ADDRESS__
    // After a failure, the fibers have returned from none of their frames.
    if (thread.stopped()) __asan_unpoison_memory_region(thread.fiber_stacks.start, count * stride);
#endif
    thread.fibers = nullptr;
}

}  // namespace dg
