// Cooperative groups within a block, written on CUDA's own warp functions.

namespace dg::groups {

static inline unsigned rank_in_block() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// Some lanes of one warp, or with an empty mask, the whole block.
class thread_group {
public:
    explicit thread_group(unsigned mask, unsigned rank = 0, unsigned count = 1)
        : dg_mask(mask), meta_rank(rank), meta_size(count) {}

    unsigned dg_mask;

    unsigned num_threads() const {
        return dg_mask ? __builtin_popcount(dg_mask) : blockDim.x * blockDim.y * blockDim.z;
    }
    unsigned size() const { return num_threads(); }
    unsigned thread_rank() const {
        const unsigned rank = rank_in_block();
        return dg_mask ? __builtin_popcount(dg_mask & ((1u << rank % 32) - 1)) : rank;
    }
    void sync() const { dg_mask ? __syncwarp(dg_mask DG_NO_SITE) : __syncthreads(); }

protected:
    unsigned meta_rank, meta_size;
};

struct thread_block : thread_group {
    thread_block() : thread_group(0) {}

    static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned size() { return num_threads(); }
    static unsigned thread_rank() { return rank_in_block(); }
    static void sync() { __syncthreads(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 dim_threads() { return blockDim; }
    static dim3 group_dim() { return blockDim; }
};

// It can count, but not wait: the blocks of a launch do not all run at once.
struct grid_group {
    using Count = unsigned long long;

    static dim3 dim_blocks() { return gridDim; }
    static dim3 group_dim() { return gridDim; }
    static dim3 block_index() { return blockIdx; }
    static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
    static Count block_rank() {
        return blockIdx.x + gridDim.x * (blockIdx.y + Count(gridDim.y) * blockIdx.z);
    }
    static Count num_threads() { return num_blocks() * thread_block::size(); }
    static Count size() { return num_threads(); }
    static Count thread_rank() { return block_rank() * thread_block::size() + rank_in_block(); }
    static bool is_valid() { return false; }
    void sync() const = delete;  // cpu does not support grid synchronisation.
};

class coalesced_group : public thread_group {
public:
    using thread_group::thread_group;

    unsigned meta_group_rank() const { return meta_rank; }
    unsigned meta_group_size() const { return meta_size; }

    template <class T> T shfl(T value, int rank) const { return from_lane(value, lane_of(rank)); }
    template <class T> T shfl_up(T value, unsigned by) const {
        const unsigned rank = thread_rank();
        return shfl(value, by <= rank ? rank - by : rank);
    }
    template <class T> T shfl_down(T value, unsigned by) const {
        const unsigned rank = thread_rank();
        return shfl(value, by < size() - rank ? rank + by : rank);
    }
    int any(int vote) const { return __any_sync(dg_mask, vote DG_NO_SITE); }
    int all(int vote) const { return __all_sync(dg_mask, vote DG_NO_SITE); }
    unsigned ballot(int vote) const { return ranks_of(__ballot_sync(dg_mask, vote DG_NO_SITE)); }
    template <class T> unsigned match_any(T value) const {
        return ranks_of(__match_any_sync(dg_mask, value DG_NO_SITE));
    }
    template <class T> unsigned match_all(T value, int &same) const {
        return ranks_of(__match_all_sync(dg_mask, value, &same DG_NO_SITE));
    }

protected:
    template <class T> T from_lane(T value, int lane) const {
        return __shfl_sync(dg_mask, value, lane, 32 DG_NO_SITE);
    }

private:
    int lane_of(unsigned rank) const {
        unsigned left = dg_mask;
        for (rank %= size(); rank; rank--) left &= left - 1;
        return __builtin_ctz(left);
    }

    unsigned ranks_of(unsigned lanes) const {
        unsigned ranks = 0;
        for (unsigned left = dg_mask, bit = 1; left; left &= left - 1, bit *= 2)
            if (lanes & left & -left) ranks |= bit;
        return ranks;
    }
};

// `Parent` only keeps the spelling of CUDA's types. All tiles of one size are alike.
template <unsigned Size, class Parent = void> class thread_block_tile;

template <unsigned Size> class thread_block_tile<Size, void> : public coalesced_group {
    static_assert(Size && Size <= 32 && !(Size & (Size - 1)),
                  "cpu supports only tiles of 1, 2, 4, 8, 16 and 32 threads");
    static unsigned first_lane() { return rank_in_block() % 32 / Size * Size; }

public:
    thread_block_tile(unsigned rank, unsigned count)
        : coalesced_group(~0u >> (32 - Size) << first_lane(), rank, count) {}

    static constexpr unsigned num_threads() { return Size; }
    static constexpr unsigned size() { return Size; }
    static unsigned thread_rank() { return rank_in_block() % Size; }

    template <class T> T shfl(T value, int rank) const {
        return from_lane(value, first_lane() + unsigned(rank) % Size);
    }
    template <class T> T shfl_up(T value, unsigned by) const {
        return __shfl_up_sync(dg_mask, value, by, Size DG_NO_SITE);
    }
    template <class T> T shfl_down(T value, unsigned by) const {
        return __shfl_down_sync(dg_mask, value, by, Size DG_NO_SITE);
    }
    template <class T> T shfl_xor(T value, unsigned bits) const {
        return __shfl_xor_sync(dg_mask, value, bits, Size DG_NO_SITE);
    }
};

template <unsigned Size, class Parent> class thread_block_tile : public thread_block_tile<Size> {
    using thread_block_tile<Size>::thread_block_tile;
};

template <unsigned = 1024> struct block_tile_memory {};

static inline thread_block this_thread_block() { return {}; }
template <unsigned size> thread_block this_thread_block(block_tile_memory<size> &) { return {}; }
static inline grid_group this_grid() { return {}; }
template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent &parent) {
    return {unsigned(parent.thread_rank() / Size), unsigned((parent.size() + Size - 1) / Size)};
}
static inline thread_block_tile<1> this_thread() { return tiled_partition<1>(thread_block()); }
#ifdef DG_HAS_ACTIVEMASK
static inline coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
#endif

DG_BUILTIN coalesced_group tiled_partition(const thread_group &parent, unsigned size, DG_SITE) {
    if (!size || size > 32 || size & (size - 1))
        DG_FAIL_AT(file, line, "tiled_partition got a size other than 1, 2, 4, 8, 16 and 32");
    const unsigned rank = parent.thread_rank(), count = parent.size();
    // The parent's lanes in this warp, and the rank of the first of them.
    const unsigned base = parent.dg_mask ? 0 : rank / 32 * 32;
    unsigned left = parent.dg_mask ? parent.dg_mask : ~0u, mask = 0;
    for (unsigned at = base; left && at < count; at++, left &= left - 1)
        if (at / size == rank / size) mask |= left & -left;
    return coalesced_group(mask, rank / size, (count + size - 1) / size);
}

template <class T> coalesced_group labeled_partition(const coalesced_group &parent, T label) {
    const unsigned mask = __match_any_sync(parent.dg_mask, label DG_NO_SITE);
    const unsigned leader = mask & -mask;
    const unsigned leaders =
        __ballot_sync(parent.dg_mask, leader >> rank_in_block() % 32 & 1 DG_NO_SITE);
    return coalesced_group(mask, __builtin_popcount(leaders & (leader - 1)),
                           __builtin_popcount(leaders));
}
static inline coalesced_group binary_partition(const coalesced_group &parent, bool side) {
    const unsigned ayes = __ballot_sync(parent.dg_mask, side DG_NO_SITE);
    if (!ayes || ayes == parent.dg_mask) return coalesced_group(parent.dg_mask);
    return coalesced_group(side ? ayes : parent.dg_mask & ~ayes, side, 2);
}

template <class Group> auto sync(const Group &group) -> decltype(group.sync()) { group.sync(); }
template <class Group> auto thread_rank(const Group &group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group &group) { return group.size(); }

#define DG_OPERATION(name, result) \
    template <class T> struct name { T operator()(T a, T b) const { return result; } };
DG_OPERATION(plus, a + b) DG_OPERATION(less, b < a ? b : a) DG_OPERATION(greater, a < b ? b : a)
DG_OPERATION(bit_and, a & b) DG_OPERATION(bit_or, a | b) DG_OPERATION(bit_xor, a ^ b)

// These combine values in the order that CUDA's do, so that sums of floats round alike.
template <class Group, class T, class Operation = plus<T>>
T inclusive_scan(const Group &group, T value, Operation operation = {}) {
    for (unsigned by = 1; by < group.size(); by *= 2) {
        T earlier = group.shfl_up(value, by);
        if (by <= group.thread_rank()) value = operation(value, earlier);
    }
    return value;
}
template <class Group, class T, class Operation = plus<T>>
T exclusive_scan(const Group &group, T value, Operation operation = {}) {
    const T earlier = group.shfl_up(groups::inclusive_scan(group, value, operation), 1);
    return group.thread_rank() ? earlier : T{};
}
template <unsigned Size, class Parent, class T, class Operation>
T reduce(const thread_block_tile<Size, Parent> &tile, T value, Operation operation) {
    for (unsigned bits = Size / 2; bits; bits /= 2) {
        T other = tile.shfl_xor(value, bits);
        value = operation(value, other);
    }
    return value;
}
template <class T, class Operation>
T reduce(const coalesced_group &group, T value, Operation operation) {
    if (group.size() == 32) return groups::reduce(thread_block_tile<32>(0, 1), value, operation);
    return group.shfl(groups::inclusive_scan(group, value, operation), group.size() - 1);
}

}  // namespace dg::groups

namespace cooperative_groups { using namespace dg::groups; }
