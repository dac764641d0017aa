// What generated entry points use to read arguments and to loop over groups and work-items.
// Ids are ints in a local object: loops vectorise only if the compiler sees that they cannot wrap.

#define DG_FORCE inline __attribute__((always_inline))
#define DG_LAMBDA __attribute__((always_inline))
#define DG_ENTRY(name)                                                                  \
    extern "C" __attribute__((visibility("default"), flatten)) void name(               \
        const dg::Launch *dg_launch, dg::u64 dg_first, dg::u64 dg_last, dg::Services *dg_services)

namespace dg {

constexpr int MAX_ITEMS = 1024;
// A split kernel takes this for the largest group, whatever its block. Fibers take what they touch.
constexpr u64 MAX_KEPT_BYTES = 4096;

static DG_FORCE void assume(bool fact) {
    if (!fact) __builtin_unreachable();
}

struct Axes {
    int x, y, z;

    DG_FORCE int at(unsigned axis, int otherwise) const {
        return axis == 0 ? x : axis == 1 ? y : axis == 2 ? z : otherwise;
    }
};

struct Item {
    Axes local, origin, group, block, grid;
    // How far `local.x` runs: further than `block.x` where neighbouring groups are merged.
    int width;
    Services *services;

    DG_FORCE int local_id(unsigned axis) const { return local.at(axis, 0); }
    DG_FORCE int group_id(unsigned axis) const { return group.at(axis, 0); }
    DG_FORCE int global_id(unsigned axis) const { return origin.at(axis, 0) + local_id(axis); }
    DG_FORCE int local_size(unsigned axis) const { return block.at(axis, 1); }
    DG_FORCE int num_groups(unsigned axis) const { return grid.at(axis, 1); }
    DG_FORCE int global_size(unsigned axis) const { return num_groups(axis) * local_size(axis); }
    DG_FORCE void barrier() const { services->barrier(services); }
};

class Arguments {
public:
    DG_FORCE Arguments(const Launch *launch, int buffer_count, Services *services)
        : buffers(reinterpret_cast<const char *>(launch + 1)),
          values(buffers + 8 * buffer_count),
          free(services->local) {}

    template <class T> DG_FORCE T buffer() { return read<T>(buffers); }
    template <class T> DG_FORCE T value() { return read<T>(values); }
    template <class T> DG_FORCE T local() {
        char *start = free;
        free += (read<u64>(values) + 127) / 128 * 128;
        return (T)start;
    }
    // CUDA's `extern __shared__` memory, which has no argument and follows no other local memory.
    template <class T> DG_FORCE T shared() { return (T)free; }

private:
    const char *buffers, *values;
    char *free;

    template <class T> static DG_FORCE T read(const char *&from) {
        struct Bytes { char bytes[sizeof(T)]; } bytes;
        __builtin_memcpy(&bytes, from, sizeof bytes);
        from += (sizeof bytes + 7) / 8 * 8;
        return __builtin_bit_cast(T, bytes);
    }
};

// Calls `body(group)` for the groups [first, last). With `merged`, which is for kernels that cannot
// tell groups apart, neighbours along x come as one, so that small blocks make long loops too.
template <bool merged, class Body>
static DG_FORCE void each_group(const Launch *launch, u64 first, u64 last, Services *services,
                                 Body body) {
    const Axes grid{int(launch->grid[0]), int(launch->grid[1]), int(launch->grid[2])};
    const Axes block{int(launch->block[0]), int(launch->block[1]), int(launch->block[2])};
    assume(block.x > 0), assume(block.y > 0), assume(block.z > 0), assume(block.x <= MAX_ITEMS);
    Axes at{int(first), 0, 0};
    if (first >= u64(grid.x)) {
        const u64 row = first / grid.x;
        at = {int(first % grid.x), int(row % grid.y), int(row / grid.y)};
    }
    for (u64 left = last - first; left;) {
        const int count = !merged ? 1 : left < u64(grid.x - at.x) ? int(left) : grid.x - at.x;
        const Axes origin{at.x * block.x, at.y * block.y, at.z * block.z};
        assume(origin.x >= 0), assume(origin.y >= 0), assume(origin.z >= 0);
        body(Item{{}, origin, at, block, grid, count * block.x, services});
        left -= count;
        if ((at.x += count) < grid.x) continue;
        at.x = 0;
        if (++at.y == grid.y) at.y = 0, at.z++;
    }
}

template <class T, int alignment> struct Slot {
    alignas(alignment) T value;
};

// A variable that each work-item of a group keeps across barriers.
template <class T, int alignment = alignof(T)> using Kept = Slot<T, alignment>[MAX_ITEMS];

template <bool value> struct Flag {
    constexpr operator bool() const { return value; }
};

// The local ids along x for which a kernel's guard is known to pass.
struct Span {
    int from, to;

    // Returns the first local id at which `T(offset + id) < bound` fails, or with `equal`, `<=`.
    template <class T, bool equal, class Bound>
    static DG_FORCE int cut(const Item &group, int offset, Bound bound) {
        const T first = offset, last = offset + group.width - 1;
        if (equal ? last <= bound : last < bound) return group.width;
        return (equal ? first <= bound : first < bound) ? int(bound) - offset + equal : 0;
    }
    DG_FORCE Span below(int id) const { return {from < id ? from : id, to < id ? to : id}; }
    DG_FORCE Span above(int id) const { return {from > id ? from : id, to > id ? to : id}; }
};

// Calls `body(item, its index in the group, whether it is in the span)` for each item of a group.
template <bool guarded, class Body>
static DG_FORCE void each_item(const Item &group, Span span, Body body) {
    assume(span.from >= 0), assume(span.to >= span.from);
    Item item = group;
    for (int y = 0, z = 0, row = 0; z < group.block.z; row += group.block.x) {
        // Two passes, so that the body is compiled once for both ends of the row.
#pragma GCC unroll 1
        for (int pass = 0; pass < 1 + guarded; pass++) {
            if constexpr (guarded) {
                const int from = pass ? span.to : 0, to = pass ? group.width : span.from;
                for (int x = from; x < to; x++)
                    item.local = {x, y, z}, body(item, row + x, Flag<false>());
            }
            if (pass) break;
            for (int x = span.from; x < span.to; x++)
                item.local = {x, y, z}, body(item, row + x, Flag<true>());
        }
        if (++y == group.block.y) y = 0, z++;
    }
}

// Calls `body(item)` for each item of a group, so that it may call `item.barrier()`.
template <class Body>
static DG_FORCE void each_fiber(const Launch *launch, const Item &group, Body body) {
    struct Shared { Item group; Body body; Axes next; } shared{group, body, {}};
    auto start = [](void *data) __attribute__((flatten)) {
        Shared &shared = *static_cast<Shared *>(data);
        Item item = shared.group;
        Axes &next = shared.next;
        item.local = next;
        if (++next.x == item.block.x) {
            next.x = 0;
            if (++next.y == item.block.y) next.y = 0, next.z++;
        }
        shared.body(item);
    };
    const int count = group.block.x * group.block.y * group.block.z;
    group.services->run_fibers(group.services, count, launch->stack_bytes, start, &shared);
}

}  // namespace dg
