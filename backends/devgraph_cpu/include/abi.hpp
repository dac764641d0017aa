// What the runtime and compiled kernels share. records.py writes launches in this layout.
namespace dg {

using u32 = unsigned;
using u64 = unsigned long long;

struct Launch;
struct Services;

// Runs the work-groups [first, last), which are numbered with x fastest.
using Entry = void (*)(const Launch *, u64 first, u64 last, Services *);

// A warp is this many work-items with consecutive linear local ids. A lane is a place in it.
constexpr int WARP = 32;

// What the lanes of a warp gave each other. `values` means nothing for a lane that did not come.
struct Meeting {
    u64 values[WARP];
    u32 lanes;
};

// What the runtime lends to the thread that runs a kernel.
struct Services {
    // Memory for the `__local` pointer parameters of one group.
    char *local;
    // Runs `body(data)` on each of `count` stacks. They start in order.
    void (*run_fibers)(Services *, int count, u64 stack_bytes, void (*body)(void *),
                       void *data);
    // Returns when every other fiber has called it too, or has ended.
    void (*barrier)(Services *);
    // On a fiber, returns when each lane of its warp that `mask` names has called it with that
    // mask, has ended or does not exist. The result is valid until the caller's next wait.
    // A mask of 0 gathers those that call it so, until no other lane of the warp can go on.
    const Meeting *(*meet)(Services *, u32 mask, u64 value);
    // Where the next `meet` is in the user's source, if the kernel cares to say so for errors.
    const char *file;
    int line;
    // Calls an entry that may `fail`.
    void (*attempt)(Entry, const Launch *, u64 first, u64 last, Services *);
    // Ends the launch or replay with a KernelError. It takes a printf format, and never returns.
    void (*fail)(Services *, const char *format, ...);
};

enum Flags : u32 {
    // The time of a work-item depends on the arguments, so an earlier measurement may mislead.
    LOOPS = 1,
    // A copy or a fill. Its size is its first argument, and the runtime chooses its groups.
    TRANSFER = 2,
    // A loop or a branch, whose entry runs whole graphs.
    CONTROL = 4,
};

// program.py explains it.
struct Footprint {
    u32 item_bytes, common_bytes, written;
};

struct Footprints {
    u32 count;
    Footprint each[];
};

// The arguments follow it: buffers first, then the others, each padded to 8 bytes.
struct Launch {
    Entry entry;
    u32 flags;
    u32 stack_bytes;
    double item_ns;  // As last measured, or 0.
    const Footprints *footprints;  // Null unless the kernel is element-wise.
    u32 grid[3];
    u32 block[3];
};

}  // namespace dg
