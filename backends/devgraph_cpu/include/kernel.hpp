// What generated entry points use to read arguments and to loop over groups and work-items.
// Ids are ints in a local object: loops vectorise only if the compiler sees that they cannot wrap.

#define DG_FORCE inline __attribute__((always_inline))
#define DG_LAMBDA __attribute__((always_inline))
#define DG_ENTRY(name)                                                                  \
    extern "C" __attribute__((visibility("default"), flatten)) void name(               \
        const dg::Launch *dg_launch, dg::u64 dg_first, dg::u64 dg_last, dg::Services *dg_services)
// compiler.py looks for this, and spares such an entry point the compiler's slowest passes.
#define DG_LONG_ENTRY DG_ENTRY

namespace dg {

constexpr int MAX_ITEMS = 1024;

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

static DG_FORCE void assume_ranges(const Item &group) {
    const Axes block = group.block, origin = group.origin;
    assume(block.x > 0), assume(block.y > 0), assume(block.z > 0), assume(block.x <= MAX_ITEMS);
    assume(origin.x >= 0), assume(origin.y >= 0), assume(origin.z >= 0);
}

class Arguments {
public:
    DG_FORCE Arguments(const Launch *launch, int buffer_count, Services *services)
        : buffers(reinterpret_cast<const char *>(launch + 1)),
          values(buffers + 8 * buffer_count),
          free(services->local) {}

    // g++ takes a pointer that is made from bytes to overlap private arrays, and then keeps those
    // in memory. It knows better of one that is loaded as a pointer.
    template <class T> DG_FORCE T buffer() {
        buffers += 8;
        return (T) * reinterpret_cast<void *const *>(buffers - 8);
    }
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
// With `bounded`, they make no more than the largest group, for which there is room to keep values.
template <bool merged, bool bounded = false, class Body>
static DG_FORCE void each_group(const Launch *launch, u64 first, u64 last, Services *services,
                                 Body body) {
    const Axes grid{int(launch->grid[0]), int(launch->grid[1]), int(launch->grid[2])};
    const Axes block{int(launch->block[0]), int(launch->block[1]), int(launch->block[2])};
    assume(block.x > 0), assume(block.y > 0), assume(block.z > 0), assume(block.x <= MAX_ITEMS);
    const int most = bounded ? MAX_ITEMS / (block.x * block.y * block.z) : 0;
    Axes at{int(first), 0, 0};
    if (first >= u64(grid.x)) {
        const u64 row = first / grid.x;
        at = {int(first % grid.x), int(row % grid.y), int(row / grid.y)};
    }
    for (u64 left = last - first; left;) {
        int count = !merged ? 1 : left < u64(grid.x - at.x) ? int(left) : grid.x - at.x;
        if (bounded && count > most) count = most;
        const Axes origin{at.x * block.x, at.y * block.y, at.z * block.z};
        assume(origin.x >= 0), assume(origin.y >= 0), assume(origin.z >= 0);
        body(Item{{}, origin, at, block, grid, count * block.x, services});
        left -= count;
        if ((at.x += count) < grid.x) continue;
        at.x = 0;
        if (++at.y == grid.y) at.y = 0, at.z++;
    }
}

// Calls `body(group)`, and compiles it once more for flat groups of the likely `width`. A loop over
// so short a row costs as much to start as to run, unless its length is a constant.
template <int width, class Body> static DG_FORCE void usually(Item group, Body body) {
    if (group.width != width || group.block.z != 1) return body(group);
    group.width = group.block.x = width, group.block.z = 1;
    body(group);
}

template <class T, int alignment> struct Slot {
    alignas(alignment) T value;
};

// A variable that each work-item of a group keeps across barriers.
template <class T, int alignment = alignof(T)> using Kept = Slot<T, alignment>[MAX_ITEMS];

// Returns the address of a thread-local array that will be used only through it for one group.
// Otherwise g++ may ask the C library for that address again for each work-item.
static __attribute__((noinline, malloc)) void *located(const volatile void *array) {
    __asm__ volatile("" : "+r"(array) : : "memory");
    return const_cast<void *>(array);
}
// Hides such an array, which an outer scope declares, behind a reference of the same name.
#define DG_LOCATE(name)                                             \
    auto *const dg_at_##name = (decltype(&name))dg::located(&name); \
    auto &name = *dg_at_##name;

template <bool value> struct Flag {
    constexpr operator bool() const { return value; }
};

// Some neighbouring local ids along x.
struct Span {
    int from, to;

    // Takes an index that is `first` for `item` and rises by one. Returns the first local id from
    // there on at which `index < bound` fails, or with `equal`, `<=`.
    template <class T, bool equal, class Bound>
    static DG_FORCE int cut(const Item &item, T first, Bound bound) {
        if (equal ? first > bound : first >= bound) return item.local.x;
        const u64 room = u64(bound) - u64(first);
        const int x = item.local.x;
        return room < u64(item.width - x) ? x + int(room) + equal : item.width;
    }
    DG_FORCE int clamp(int id) const { return id < from ? from : id < to ? id : to; }
    DG_FORCE Span below(int id) const { return {from, clamp(id)}; }
    DG_FORCE Span above(int id) const { return {clamp(id), to}; }
    DG_FORCE Span only_if(bool test) const { return {from, test ? to : from}; }

    // Ends the span before an index that is `first` at its start wraps around.
    template <class T> DG_FORCE Span unwrapped(T first) const {
        constexpr u64 largest = ~u64(0) >> (64 - 8 * sizeof(T) + (T(-1) < 0));
        return at_most(largest - u64(first));
    }
    // Ends it before such an index, which is not negative, reaches the next multiple of `period`.
    DG_FORCE Span within(u64 first, u64 period) const {
        return at_most(period - 1 - first % period);
    }
    // Keeps its first id and `more` others.
    DG_FORCE Span at_most(u64 more) const {
        return {from, more < u64(to - from) ? from + int(more) + 1 : to};
    }
};

// Calls `body(item, its index in the group, whether it is in the span)` for the ids `work` of a
// row, whose first item has the index `row`. With `unordered`, items cannot affect each other,
// and g++ need not compare their pointers at run time before it uses vectors. With `tiny`, g++
// unrolls the loop once: a loop of so few instructions is otherwise fast or slow by its address.
template <bool guarded, bool unordered = false, bool tiny = false, class Body>
static DG_FORCE void along_row(Item item, long row, Span work, Span span, Body body) {
    assume(span.from >= 0), assume(span.to >= span.from);
    // Two passes, so that the body is compiled once for both ends of the row.
#pragma GCC unroll 1
    for (int pass = 0; pass < 1 + guarded; pass++) {
        if constexpr (guarded) {
            const int from = pass ? span.to : work.from, to = pass ? work.to : span.from;
            for (int x = from; x < to; x++) item.local.x = x, body(item, row + x, Flag<false>());
        }
        if (pass) break;
        if constexpr (unordered) {
#pragma GCC ivdep
            for (int x = span.from; x < span.to; x++)
                item.local.x = x, body(item, row + x, Flag<true>());
#ifndef __clang__
        } else if constexpr (tiny) {
#pragma GCC unroll 2
            for (int x = span.from; x < span.to; x++)
                item.local.x = x, body(item, row + x, Flag<true>());
#endif
        } else {
            for (int x = span.from; x < span.to; x++)
                item.local.x = x, body(item, row + x, Flag<true>());
        }
    }
}

// A place among the rows of a group, a row being its work-items with one y and z.
struct Rows {
    Item item;
    // The index in the group of the row's first item, and the local id at which the row ends.
    long first = 0;
    int end;

    DG_FORCE Rows(const Item &group) : item(group), end(group.width) { item.local = {}; }
    DG_FORCE Span rest() const { return {item.local.x, end}; }
    DG_FORCE bool exists() const { return item.local.z < item.block.z; }
    DG_FORCE void next() {
        item.local.x = 0, first += item.width;
        if (++item.local.y == item.block.y) item.local.y = 0, item.local.z++;
    }
};

// Repeats a block, with `dg_ctx` at the start of what is left of a row, until it has been through
// all rows. The block moves `dg_at.item.local.x` on. A lambda would take longer to compile.
#define DG_EACH_PIECE(rows)                               \
    for (auto dg_at = rows; dg_at.exists(); dg_at.next()) \
        for (const dg::Item &dg_ctx = dg_at.item; dg_ctx.local.x < dg_at.end;)

// The work-items of a group that have not returned. Each run of neighbours counts as a row.
template <int capacity> class LiveRows {
    struct Run {
        short y, z, row, from, to;
    };

public:
    DG_FORCE LiveRows(const Item &group) {
        __builtin_memset(gone, false, group.width * group.block.y * group.block.z);
        for (int y = 0, z = 0, row = 0; z < group.block.z; row += group.width) {
            runs[count++] = {short(y), short(z), short(row), 0, short(group.width)};
            if (++y == group.block.y) y = 0, z++;
        }
    }

    struct Cursor : Rows {
        const Run *run, *last;

        DG_FORCE bool exists() {
            if (run == last) return false;
            item.local = {run->from, run->y, run->z}, first = run->row, end = run->to;
            return true;
        }
        DG_FORCE void next() { run++; }
    };
    DG_FORCE Cursor rows(const Item &group) const { return {group, runs, runs + count}; }

    // A store that every item makes can be vectorised, so each first says that it stays.
    DG_FORCE void note(int item, bool leaves) { gone[item] = leaves; }

    // Drops those who have left, and returns whether any work-item remains.
    DG_FORCE bool update(const Item &group) {
        const Axes block{group.width, group.block.y, group.block.z};
        if (__builtin_memchr(gone, true, block.x * block.y * block.z)) count = find_runs(block);
        return count;
    }

private:
    int count = 0;
    Run runs[capacity];
    char gone[capacity];

    __attribute__((noinline)) int find_runs(Axes block) {
        int found = 0;
        for (int y = 0, z = 0, row = 0; z < block.z; row += block.x) {
            auto next = [&](int x, char flag) {
                const void *at = __builtin_memchr(gone + row + x, flag, block.x - x);
                return short(at ? static_cast<const char *>(at) - gone - row : block.x);
            };
            for (short from, to = 0; (from = next(to, false)) < block.x;)
                runs[found++] = {short(y), short(z), short(row), from, to = next(from, true)};
            if (++y == block.y) y = 0, z++;
        }
        return found;
    }
};

// Calls `body(group)` in a function of its own. It takes copies, which no store can change.
template <class Body>
static __attribute__((noinline, flatten)) void apart(const Item group, const Body body) {
    assume_ranges(group), body(group);
}

// Runs `along_row` on each row of a group.
template <bool guarded, class Body>
static DG_FORCE void each_item(const Item &group, Span span, Body body) {
    for (Rows at(group); at.exists(); at.next())
        along_row<guarded>(at.item, at.first, at.rest(), span, body);
}

// Returns `vote(item)`, which is not negative, if it is the same for the whole group. Otherwise -1.
template <class Vote> static DG_FORCE int agreed(const Item &group, Vote vote) {
    int any = 0, all = -1;
    each_item<false>(group, {0, group.width}, [&](const Item &item, long, bool) DG_LAMBDA {
        const int bits = vote(item);
        any |= bits, all &= bits;
    });
    return any == all ? all : -1;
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
