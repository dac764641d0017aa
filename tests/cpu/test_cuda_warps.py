"""Warp functions and cooperative groups. tests/gpu/test_built_ins.py runs these on `cuda` too."""

import numpy as np
import pytest

WARPS = """
#define THREAD (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))
template <class T> __device__ void four(T *out, T x, int by, int width) {
    out[0] = __shfl_sync(~0u, x, by + THREAD / 2, width);
    out[1] = __shfl_up_sync(~0u, x, by, width);
    out[2] = __shfl_down_sync(~0u, x, by, width), out[3] = __shfl_xor_sync(~0u, x, by, width);
}
__global__ void shuffles(int *a, double *b, unsigned long long *c, short *d, int by, int width) {
    const int t = THREAD;
    four<int>(a + 4 * t, t, by, width), four<double>(b + 4 * t, t + 1e-12, by, width);
    four(c + 4 * t, t + (1ull * t << 56), by, width), four<short>(d + 4 * t, -t, by, width);
}
__global__ void votes(unsigned *out, const int *values) {
    const int x = values[threadIdx.x], half = threadIdx.x % warpSize / 16;
    const unsigned mask = 0xffffu << 16 * half;
    int same;
    out += 11 * threadIdx.x;
    out[0] = __ballot_sync(~0u, x & 1), out[1] = __ballot_sync(mask, x & 2) & mask;
    out[2] = __any_sync(mask, x == 7) != 0, out[3] = __all_sync(mask, x < 7) != 0;
    out[4] = __match_any_sync(~0u, x), out[5] = __match_all_sync(mask, x < 7, &same);
    out[6] = !!same;
#if !defined __CUDA_ARCH__ || __CUDA_ARCH__ >= 800
    out[7] = __reduce_add_sync(mask, x), out[8] = __reduce_min_sync(~0u, x - 3);
    out[9] = __reduce_max_sync(~0u, x - 3u), out[10] = __reduce_xor_sync(mask, x);
#endif
}

// Each round, the teams of some warps sum their values. Threads leave as the rounds go by.
__global__ void rounds(int *out, const unsigned *teams, const int *lasts, int count) {
    __shared__ int board[128];
    const int t = threadIdx.x, lane = t % 32;
    int x = t;
    for (int round = 0; round < count && round <= lasts[t]; round++) {
        if (const unsigned team = teams[round * blockDim.x + t]) {
            const unsigned here = __ballot_sync(team, 1) & team;
            int sum = 0;
            for (int from = 0; from < 32; from++)
                if (here >> from & 1) sum += __shfl_sync(here, x, from);
            x = (sum + lane) % 1000;
        }
        board[t] = x;
        __syncthreads();
        const int other = (t + 37) % blockDim.x;
        if (lasts[other] >= round) x += board[other];
        __syncthreads();
    }
    out[blockIdx.x * blockDim.x + t] = x;
}
__global__ void through_memory(int *x) {
    __shared__ int part[64];
    part[threadIdx.x] = x[threadIdx.x];
    for (int by = 16; by; by /= 2) {
        __syncwarp();
        if (threadIdx.x % 32 < by) part[threadIdx.x] += part[threadIdx.x + by];
    }
    __syncwarp();
    x[threadIdx.x] = part[threadIdx.x & 32];
}
"""
GROUPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
struct Wide { double a; int b; };
__device__ int sum(cg::thread_group group, int *room, int x) {
    for (int by = group.size() / 2; by; by /= 2) {
        room[group.thread_rank()] = x;
        group.sync();
        x += room[group.thread_rank() ^ by];
        cg::sync(group);
    }
    return x;
}
__global__ void tiles(int *out, const int *values) {
    __shared__ int room[64];
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
    auto tile = cg::tiled_partition<8>(warp);
    const int t = block.thread_rank(), x = values[t];
    out += 18 * t;
    out[0] = tile.thread_rank(), out[1] = tile.meta_group_rank(), out[2] = tile.meta_group_size();
    out[3] = warp.meta_group_rank() + 10 * warp.meta_group_size();
    out[4] = tile.shfl(x, 11), out[5] = tile.shfl_up(x, 2), out[6] = tile.shfl_down(x, 3);
    out[7] = tile.shfl_xor(Wide{0.5, x}, 5).b, out[8] = tile.ballot(x & 1);
    out[9] = !!tile.any(x > 90) + 2 * !!tile.all(x > 9);
    out[10] = cg::reduce(warp, x, cg::plus<int>());
    out[11] = cg::reduce(tile, float(x), cg::less<float>());
    out[12] = cg::reduce(tile, x, cg::greater<int>());
    out[13] = cg::inclusive_scan(tile, x), out[14] = cg::exclusive_scan(warp, x);
    out[15] = cg::inclusive_scan(warp, x, cg::greater<int>());
    out[16] = sum(cg::tiled_partition(block, 4), room + t / 4 * 4, x);
    block.sync();
    out[17] = sum(block, room, x);
}
__global__ void partitions(int *out, const int *values) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const int x = values[threadIdx.x];
    cg::coalesced_group same = cg::labeled_partition(warp, x % 3);
    cg::coalesced_group side = cg::binary_partition(warp, x & 1);
    out += 5 * threadIdx.x;
    out[0] = same.size(), out[1] = same.thread_rank(), out[2] = same.shfl(x, 0);
    out[3] = cg::reduce(side, x, cg::plus<int>()), out[4] = side.shfl_down(x, 1);
}
__device__ int ticket(int *counter) {
    cg::coalesced_group active = cg::coalesced_threads();
    int first = 0;
    if (active.thread_rank() == 0) first = atomicAdd(counter, active.size());
    return active.shfl(first, 0) + active.thread_rank();
}
__global__ void tickets(int *out, int *counters, const int *values) {
    const int t = cg::this_grid().thread_rank();
    if (values[t] % 4 == 0) out[t] = ticket(counters);
    else if (values[t] % 4 == 1) out[t] = ticket(counters + 1);
    else out[t] = ticket(counters + 2);
}
"""


@pytest.fixture(scope="module")
def device(cpu):
    return cpu


@pytest.fixture(scope="module")
def warps(device):
    return device.compile(WARPS, language="cuda")


@pytest.fixture(scope="module")
def groups(device):
    return device.compile(GROUPS, language="cuda")


def over(values, width, combine):
    """Returns for each thread what `combine` makes of its segment."""
    return np.repeat(combine(np.reshape(values, (-1, width)), axis=1), width)


def ballot(votes, width):
    return over(votes.astype(np.int64) << np.arange(len(votes)) % width, width, np.sum)


@pytest.mark.parametrize("width", [1, 4, 16, 32])
def test_shuffles_of_each_type_keep_to_their_segment(device, warps, width):
    t = np.arange(96)
    first = t // width * width
    for by in (0, 1, 3, 5, 16, 31):
        out = [device.zeros((96, 4), dtype) for dtype in ("i4", "f8", "u8", "i2")]
        device.launch(warps["shuffles"], *out, by, width, grid=1, block=(4, 3, 8))
        source = np.transpose([
            first + (by + t // 2) % width,
            np.where(t - by >= first, t - by, t),
            np.where(t + by < first + width, t + by, t),
            np.where(t ^ by < first + width, t ^ by, t),
        ])  # fmt: skip
        wide = source.astype(np.uint64) * np.uint64(2**56 + 1)
        for buffer, expected in zip(out, (source, source + 1e-12, wide, -source), strict=True):
            np.testing.assert_array_equal(buffer.numpy(), expected)


def test_votes_matches_and_reductions(device, warps):
    x = np.random.default_rng(0).integers(0, 7, 64, np.int32)
    x[[3, 50]] = 7
    out = device.zeros((64, 11), np.uint32)
    device.launch(warps["votes"], out, device.asarray(x), grid=1, block=64)
    t = np.arange(64)
    mask, small = 0xFFFF << (t & 16), over(x < 7, 16, np.all)
    expected = [
        ballot(x & 1, 32),
        ballot(x & 2 > 0, 32) & mask,
        ~small,
        small,
        [ballot(x == x[i], 32)[i] for i in t],
        mask * small,
        small,
        over(x, 16, np.sum),
        over(x - 3, 32, np.min).astype(np.uint32),
        over((x - 3).astype(np.uint32), 32, np.max),
        over(x, 16, np.bitwise_xor.reduce),
    ]
    np.testing.assert_array_equal(out.numpy().T, expected)


@pytest.mark.parametrize("threads", [1, 32, 45, 100, 128])
def test_teams_of_lanes_meet_between_barriers_while_threads_leave(device, warps, threads):
    rng, count, t = np.random.default_rng(threads), 6, np.arange(threads)
    for _ in range(8):
        lasts = rng.integers(-1, 3 * count, threads, np.int32)
        lasts[t // 32 == rng.integers(6)] = rng.integers(count)
        teams, x = np.zeros((count, threads), np.uint32), t.copy()
        for round_ in range(count):
            alive, before = lasts >= round_, x.copy()
            for first in range(0, threads, 32):
                # Team 0 does not meet. A team may name lanes that have ended or do not exist.
                labels = rng.integers(0, rng.choice([1, 2, 5, 32]), 32) + rng.integers(2)
                for i in t[first : first + 32]:
                    lanes = np.flatnonzero(labels == labels[i - first])
                    if labels[i - first] and alive[i]:
                        teams[round_, i] = (1 << lanes).sum()
                        members = np.isin(t, first + lanes) & alive
                        x[i] = (before[members].sum() + i % 32) % 1000
            x = x + alive * (x * alive)[(t + 37) % threads]
        out = device.zeros((3, threads), np.int32)
        given = device.asarray(teams), device.asarray(lasts), count
        device.launch(warps["rounds"], out, *given, grid=3, block=threads)
        np.testing.assert_array_equal(out.numpy(), [x] * 3)


def test_syncwarp_orders_shared_memory(device, warps):
    x = device.asarray(np.arange(64, dtype=np.int32))
    device.launch(warps["through_memory"], x, grid=1, block=64)
    np.testing.assert_array_equal(x.numpy(), over(np.arange(64), 32, np.sum))


def test_tiles_shuffle_vote_reduce_and_scan(device, groups):
    x, t = np.random.default_rng(1).integers(0, 99, 64, np.int32), np.arange(64)
    out = device.zeros((64, 18), np.int32)
    device.launch(groups["tiles"], out, device.asarray(x), grid=1, block=(16, 4))
    expected = [
        t % 8, t % 32 // 8, t * 0 + 4, t // 32 + 20,
        x[t // 8 * 8 + 3], x[t - 2 * (t % 8 >= 2)], x[t + 3 * (t % 8 < 5)], x[t ^ 5],
        ballot(x & 1, 8), over(x > 90, 8, np.any) + 2 * over(x > 9, 8, np.all),
        over(x, 32, np.sum), over(x, 8, np.min), over(x, 8, np.max),
        x.reshape(-1, 8).cumsum(1).ravel(), x.reshape(-1, 32).cumsum(1).ravel() - x,
        np.maximum.accumulate(x.reshape(-1, 32), 1).ravel(),
        over(x, 4, np.sum), over(x, 64, np.sum),
    ]  # fmt: skip
    np.testing.assert_array_equal(out.numpy().T, expected)


def test_a_warp_parts_by_label(device, groups):
    x, t = np.random.default_rng(2).integers(0, 99, 64, np.int32), np.arange(64)
    out = device.zeros((64, 5), np.int32)
    device.launch(groups["partitions"], out, device.asarray(x), grid=1, block=64)
    for i, row in enumerate(out.numpy().tolist()):
        same, side = (t[(t // 32 == i // 32) & (x % n == x[i] % n)] for n in (3, 2))
        following = [*side[side > i], i][0]
        assert row == [len(same), (same < i).sum(), x[same[0]], x[side].sum(), x[following]]


def test_coalesced_threads_share_an_atomic(device, groups):
    x = np.random.default_rng(3).integers(0, 99, 300, np.int32)
    out, counters = device.zeros(300, np.int32), device.zeros(3, np.int32)
    device.launch(groups["tickets"], out, counters, device.asarray(x), grid=3, block=100)
    queue = np.minimum(x % 4, 2)
    assert counters.numpy().tolist() == np.bincount(queue).tolist()
    for each in range(3):
        assert sorted(out.numpy()[queue == each]) == list(range((queue == each).sum()))


@pytest.mark.slow
def test_a_block_knows_its_place_in_a_kernel_that_never_waits(device):
    source = """#include <cooperative_groups.h>
    namespace cg = cooperative_groups;
    __global__ void places(int *out) {
        cg::thread_block block = cg::this_thread_block();
        out[cg::this_grid().thread_rank()] = 100 * block.group_index().x + block.thread_index().x;
    }"""
    out = device.zeros((5, 7), np.int32)
    device.launch(device.compile(source, language="cuda")["places"], out, grid=5, block=7)
    np.testing.assert_array_equal(out.numpy(), 100 * np.arange(5)[:, None] + np.arange(7))
