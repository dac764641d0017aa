// `assert` and `__trap`, which leave a kernel at once. The runtime calls such a program's entries.

namespace dg {

static thread_local Services *failing_services;

// Neighbouring blocks may run as one, so only the global ids tell where a thread is.
[[noreturn]] __attribute__((noinline, cold)) static void fail_at(
    const char *file, int line, const char *what, int x, int y, int z, int nx, int ny, int nz) {
    failing_services->fail(failing_services, "%s:%d: %s in block (%d, %d, %d), thread (%d, %d, %d)",
                           file, line, what, x / nx, y / ny, z / nz, x % nx, y % ny, z % nz);
    __builtin_unreachable();
}

}  // namespace dg

#define DG_FAIL_AT(file, line, what)                                                     \
    dg::fail_at(file, line, what, dg::global_x, dg::global_y, dg::global_z, dg::block_x, \
                dg::block_y, dg::block_z)

DG_BUILTIN void __trap(const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
    DG_FAIL_AT(file, line, "__trap was called");
}

#undef DG_ENTRY
#define DG_ENTRY(name)                                                                         \
    static void name##_body(const dg::Launch *, dg::u64, dg::u64, dg::Services *);             \
    extern "C" __attribute__((visibility("default"))) void name(                               \
        const dg::Launch *launch, dg::u64 first, dg::u64 last, dg::Services *services) {       \
        dg::failing_services = services;                                                       \
        services->attempt(name##_body, launch, first, last, services);                         \
    }                                                                                          \
    __attribute__((flatten)) static void name##_body(                                          \
        const dg::Launch *dg_launch, dg::u64 dg_first, dg::u64 dg_last, dg::Services *dg_services)
