// Runs neighbouring element-wise kernels tile by tile, instead of one after the other.
//
// If each work-item touches only its own elements, a tile of work-groups can go through all the
// kernels while its data is in the first-level cache, and threads meet once instead of after every
// kernel. Patches move buffers, so each replay checks anew that no two tiles share a written byte.

namespace dg {

constexpr u64 TILE_BYTES = 16 << 10;  // What one kernel touches in a tile.
constexpr u64 MAX_TILED_NODES = 256;
constexpr u32 MAX_STREAMS = 32;

// The bytes that a launch touches through one argument.
struct Stream {
    u64 start, end;
    u64 group_bytes;  // Zero if every group reads them all.
    bool written;

    bool same_as(const Stream &other) const {
        return start == other.start && end == other.end && group_bytes == other.group_bytes;
    }

    // A guard often ends a buffer inside the last group, and the next allocation may start there.
    // That group runs with the first tile, so it may overlap another stream's first group.
    bool ends_before(const Stream &other) const {
        return end <= other.start + least(group_bytes, other.group_bytes);
    }
};

// Launches that follow each other and can run tile by tile.
class Tiling {
public:
    u64 count = 0;

    // Takes as many of `available` launches as it can.
    Tiling(Launch *const *nodes, u64 available)
        : nodes(nodes), groups(nodes[0]->grid[0]), block(nodes[0]->block[0]) {
        while (count < least(available, MAX_TILED_NODES) && admit(*nodes[count])) count++;
        tile = most<u64>(least(TILE_BYTES / group_bytes, groups / (2 * settings.threads)), 1);
    }

    // Whether a launch is large enough to gain, and of the right kind.
    static bool suits(const Launch &node) {
        return u64(node.grid[0]) * node.block[0] >= 4096 && node.footprints;
    }

    void run(Thread &thread) const {
        const u64 tiles = (groups - 2) / tile + 1;
        const double items = double(groups * block * count);
        Launch &first = *nodes[0];
        const Loop loop{run_tiles, reinterpret_cast<const Launch *>(this), false,
                        float(first.item_ns * items / tiles)};
        note_cost(first, run_loop(thread, loop, tiles) / items);
    }

private:
    Launch *const *nodes;
    u64 groups, block;
    u64 tile;             // In groups.
    u64 group_bytes = 1;  // The most that one group of any kernel touches.
    u32 stream_count = 0;
    Stream streams[MAX_STREAMS];

    bool admit(const Launch &node) {
        const bool flat = node.grid[1] == 1 && node.grid[2] == 1 && node.block[1] == 1 &&
                          node.block[2] == 1;
        if (!node.footprints || !flat || node.grid[0] != groups || node.block[0] != block)
            return false;
        const u64 *addresses = &arguments<u64>(&node);
        u64 touched = 0;
        for (u32 i = 0; i < node.footprints->count; i++) {
            const Footprint &footprint = node.footprints->each[i];
            const u64 each = block * footprint.item_bytes;
            const u64 bytes = groups * each + footprint.common_bytes;
            if (bytes && !admit({addresses[i], addresses[i] + bytes, each, footprint.written != 0}))
                return false;
            touched += each;
        }
        group_bytes = most(group_bytes, touched);
        return true;
    }

    bool admit(const Stream &stream) {
        Stream *same = nullptr;
        for (Stream *at = streams; at < streams + stream_count; at++) {
            if (at->same_as(stream))
                same = at;
            else if ((at->written || stream.written) && !at->ends_before(stream) &&
                     !stream.ends_before(*at))
                return false;
        }
        if (same) same->written |= stream.written;
        else if (stream_count == MAX_STREAMS) return false;
        else streams[stream_count++] = stream;
        return true;
    }

    static void run_tiles(const Launch *data, u64 first, u64 last, Services *thread) {
        const Tiling &self = *reinterpret_cast<const Tiling *>(data);
        const u64 tile = self.tile, end = self.groups - 1;
        for (u64 at = first; at < last; at++)
            for (u64 i = 0; i < self.count; i++) {
                const Launch *node = self.nodes[i];
                node->entry(node, at * tile, least((at + 1) * tile, end), thread);
                if (at == 0) node->entry(node, end, end + 1, thread);
            }
    }
};

}  // namespace dg
