#pragma OPENCL EXTENSION cl_khr_local_int32_base_atomics : enable
#define TILE 8
#define AT(matrix, row, column, width) (matrix)[(row) * (width) + (column)]

typedef float real;

__kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void matmul(__global real *restrict c, __global const real *a, __global const real *b, int n) {
    __local real left[TILE][TILE], right[TILE][TILE];
    const int x = get_local_id(0), y = get_local_id(1);
    const int column = get_global_id(0), row = get_global_id(1);
    real sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = row < n && start + x < n ? AT(a, row, start + x, n) : 0;
        right[y][x] = column < n && start + y < n ? AT(b, start + y, column, n) : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (int k = 0; k < TILE; ++k) sum = mad(left[y][k], right[k][x], sum);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < n && column < n) AT(c, row, column, n) = sum;
}

void sweep(local uint *tree, uint n);

// The exclusive prefix sums of each group's slice. The barriers are in a function defined later.
kernel void scan(global uint *out, global const uint *in, local uint *tree) {
    size_t item = get_local_id(0), n = 2 * get_local_size(0);
    vstore2(vload2(get_global_id(0), in), item, tree);
    sweep(tree, n);
    vstore2(vload2(item, tree), get_global_id(0), out);
}

void sweep(local uint *tree, uint n) {
    uint item = get_local_id(0), stride = 1;
    for (uint active = n >> 1; active; active >>= 1, stride <<= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < active) tree[stride * (2 * item + 2) - 1] += tree[stride * (2 * item + 1) - 1];
    }
    if (!item) tree[n - 1] = 0;
    for (uint active = 1; active < n; active *= 2) {
        stride >>= 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < active) {
            local uint *low = tree + stride * (2 * item + 1) - 1, *high = low + stride;
            uint carried = *low;
            *low = *high;
            *high += carried;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

__kernel void histogram(volatile __global uint *total, __global const uchar4 *pixels, uint n) {
    __local uint bins[256];
    for (uint k = get_local_id(0); k < 256; k += get_local_size(0)) bins[k] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k = get_global_id(0); k < n; k += get_global_size(0)) {
        uchar4 pixel = pixels[k];
        atomic_inc(&bins[pixel.x]);
        atomic_inc(&bins[pixel.y]);
        atom_inc(bins + pixel.z);
        atomic_add(bins + pixel.w, 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k = get_local_id(0); k < 256; k += get_local_size(0)) atomic_add(total + k, bins[k]);
}

__constant real weights[3][3] = {{1, 2, 1}, {2, 4, 2}, {1, 2, 1}};

__kernel void stencil(__global real *out, __global const real *in, int2 size) {
    int2 here = (int2)(get_global_id(0), get_global_id(1));
    if (any(here >= size)) return;
    real sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) {
            int2 near = clamp(here + (int2)(dx, dy), (int2)0, size - 1);
            sum += weights[dy + 1][dx + 1] * AT(in, near.y, near.x, size.x);
        }
    AT(out, here.y, here.x, size.x) = sum / 16;
}

typedef struct { int first, count; } Vertex;

__kernel void expand(__global int *depth, __global const Vertex *vertices, __constant int *edges,
                     int level, int n) {
    int v = get_global_id(0);
    if (v >= n || atomic_or(&depth[v], 0) != level) return;
    Vertex vertex = vertices[v];
    for (int e = vertex.first; e < vertex.first + vertex.count; e++)
        atomic_cmpxchg(&depth[edges[e]], -1, level + 1);
}

// Reverses every other value of each group's slice, through two __local parameters.
__kernel void stage(__global float *out, __global const float *in, __local float *a,
                    __local float *b) {
    size_t n = get_local_size(0), item = get_local_id(0), start = get_group_id(0) * n;
    event_t loaded = async_work_group_strided_copy(a, in + 2 * start, n, 2, 0);
    wait_group_events(1, &loaded);
    b[item] = a[n - 1 - item];
    barrier(CLK_LOCAL_MEM_FENCE);
    event_t stored = async_work_group_copy(out + start, b, n, 0);
    wait_group_events(1, &stored);
}

__kernel void stencil_again(__global real *out, __global const real *in, int width, int height) {
    stencil(out, in, (int2)(width, height));
}
