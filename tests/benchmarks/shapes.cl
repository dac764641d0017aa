// Kernels in the shapes that benchmark suites and libraries use. shapes.py launches and checks them.

// Barriers under a guard: 32 work-items share each row of a sparse matrix.
kernel void sparse_rows(global float *restrict out, global const float *restrict values,
                        global const int *restrict columns, global const int *restrict starts,
                        global const float *restrict x, int n) {
    int t = get_local_id(0), lane = t & 31;
    int row = get_group_id(0) * (get_local_size(0) / 32) + t / 32;
    local volatile float partial[128];
    partial[t] = 0;
    if (row < n) {
        int start = starts[row], end = starts[row + 1];
        float sum = 0;
        for (int j = start + lane; j < end; j += 32) sum += values[j] * x[columns[j]];
        partial[t] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int reach = 16; reach > 0; reach /= 2) {
            if (lane < reach) partial[t] += partial[t + reach];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (lane == 0) out[row] = partial[t];
    }
}

kernel void sparse_gather(global float *out, global const float *values, global const int *columns,
                          global const int *starts, global const float *x, int n) {
    int row = get_global_id(0);
    if (row < n) {
        float sum = 0;
        for (int j = starts[row]; j < starts[row + 1]; j++) sum += values[j] * x[columns[j]];
        out[row] = sum;
    }
}

kernel void nine_taps(global float *b, global float *a, int ni, int nj) {
    int j = get_global_id(0), i = get_global_id(1);
    float c11 = 0.2f, c21 = 0.5f, c31 = -0.8f, c12 = -0.3f, c22 = 0.6f, c32 = -0.9f;
    float c13 = 0.4f, c23 = 0.7f, c33 = 0.1f;
    if ((i < ni - 1) && (j < nj - 1) && (i > 0) && (j > 0)) {
        b[i * nj + j] = c11 * a[(i - 1) * nj + (j - 1)] + c21 * a[(i - 1) * nj + (j + 0)]
                      + c31 * a[(i - 1) * nj + (j + 1)] + c12 * a[(i + 0) * nj + (j - 1)]
                      + c22 * a[(i + 0) * nj + (j + 0)] + c32 * a[(i + 0) * nj + (j + 1)]
                      + c13 * a[(i + 1) * nj + (j - 1)] + c23 * a[(i + 1) * nj + (j + 0)]
                      + c33 * a[(i + 1) * nj + (j + 1)];
    }
}

kernel void half_stencil(global half *out, global const half *in, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
    int at = y * width + x;
    float around = vload_half(at - 1, in) + vload_half(at + 1, in) + vload_half(at - width, in)
                 + vload_half(at + width, in);
    vstore_half(0.5f * vload_half(at, in) + 0.125f * around, at, out);
}

#define TILE 32
kernel void float4_product(global float4 *c, global const float4 *a, global const float4 *b, int n) {
    const int x = get_local_id(0), y = get_local_id(1);
    const int column = (TILE / 4) * get_group_id(0) + x, row = TILE * get_group_id(1) + y;
    local float4 left[TILE][TILE / 4], right[TILE][TILE / 4];
    float4 sum = (float4)(0.0f);
    for (int tile = 0; tile < n / TILE; tile++) {
        left[y][x] = a[row * (n / 4) + (TILE / 4) * tile + x];
        right[y][x] = b[(TILE * tile + y) * (n / 4) + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE / 4; k++) {
            float4 four = left[y][k];
            sum += four.x * right[4 * k][x];
            sum += four.y * right[4 * k + 1][x];
            sum += four.z * right[4 * k + 2][x];
            sum += four.w * right[4 * k + 3][x];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * (n / 4) + column] = sum;
}

// An early return before barriers.
kernel void block_norm(global float *out, global const float *in, local float *squares, int n) {
    int i = get_global_id(0), t = get_local_id(0);
    if (i >= n) return;
    float value = in[i];
    squares[t] = value * value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = get_local_size(0) / 2; reach > 0; reach >>= 1) {
        if (t < reach) squares[t] += squares[t + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[i] = value * rsqrt(squares[0] / get_local_size(0) + 1e-5f);
}

kernel void tiled_product(global float *c, global const float *a, global const float *b, int n) {
    local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_group_id(0) * 16 + x, row = get_group_id(1) * 16 + y;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void plain_product(global float *c, global float *a, global float *b, float alpha, int n) {
    int j = get_global_id(0), i = get_global_id(1);
    if (i < n && j < n) {
        c[i * n + j] = 0;
        for (int k = 0; k < n; k++) c[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
    }
}

kernel void reduction(global float *out, global const float *in, local float *part, unsigned n) {
    const unsigned t = get_local_id(0), size = get_local_size(0);
    const unsigned stride = size * 2 * get_num_groups(0);
    unsigned i = get_group_id(0) * (size * 2) + t;
    part[t] = 0;
    while (i < n) {
        part[t] += in[i] + in[i + size];
        i += stride;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (unsigned s = size / 2; s > 0; s >>= 1) {
        if (t < s) part[t] += part[t + s];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) out[get_group_id(0)] = part[0];
}

inline uint scan_group(uint value, local uint *room) {
    int at = get_local_id(0);
    room[at] = 0;
    at += get_local_size(0);
    room[at] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = 1; reach < get_local_size(0); reach *= 2) {
        uint before = room[at - reach];
        barrier(CLK_LOCAL_MEM_FENCE);
        room[at] += before;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return room[at];
}

kernel void scan(global uint *out, global const uint *in, local uint *room) {
    out[get_global_id(0)] = scan_group(in[get_global_id(0)], room);
}

kernel void transpose(global float *out, global const float *in, int width, int height) {
    local float tile[16 * 17];
    unsigned x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height) tile[get_local_id(1) * 17 + get_local_id(0)] = in[y * width + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    x = get_group_id(1) * 16 + get_local_id(0);
    y = get_group_id(0) * 16 + get_local_id(1);
    if (x < height && y < width) out[y * height + x] = tile[get_local_id(0) * 17 + get_local_id(1)];
}

kernel void histogram(global uint *out, global const uchar *in, int n) {
    local uint bins[256];
    int t = get_local_id(0);
    for (int k = t; k < 256; k += get_local_size(0)) bins[k] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&bins[in[i]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = t; k < 256; k += get_local_size(0)) atomic_add(&out[k], bins[k]);
}

kernel void bodies(global float4 *pull, global const float4 *places, int n, float softening) {
    int i = get_global_id(0);
    float4 me = places[i], sum = (float4)(0.0f);
    for (int j = 0; j < n; j++) {
        float4 other = places[j];
        float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
        float inverse = rsqrt(dx * dx + dy * dy + dz * dz + softening);
        float scale = other.w * inverse * inverse * inverse;
        sum.x += dx * scale;
        sum.y += dy * scale;
        sum.z += dz * scale;
    }
    pull[i] = sum;
}

kernel void convolution(global float *out, global const float *in, constant float *weights,
                        int width, int taps) {
    const int x = get_global_id(0), y = get_global_id(1), in_width = width + taps - 1;
    float sum = 0;
    for (int r = 0; r < taps; r++) {
        const int start = (y + r) * in_width + x;
        for (int c = 0; c < taps; c++) sum += weights[r * taps + c] * in[start + c];
    }
    out[y * width + x] = sum;
}

kernel void grid_stride(global float *out, global const float *x, global const float *y, float a,
                        int n) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) out[i] = a * x[i] + y[i];
}

kernel void nearest_centre(global int *nearest, global const float *features,
                           global const float *centres, int points, int count, int dimensions) {
    unsigned point = get_global_id(0);
    if (point < points) {
        int index = 0;
        float least = FLT_MAX;
        for (int i = 0; i < count; i++) {
            float distance = 0;
            for (int d = 0; d < dimensions; d++) {
                float step = features[d * points + point] - centres[i * dimensions + d];
                distance += step * step;
            }
            if (distance < least) {
                least = distance;
                index = i;
            }
        }
        nearest[point] = index;
    }
}

// Clamped neighbours, and a loop with barriers and a break.
kernel void cheapest_path(global int *out, global const int *wall, local int *before,
                          local int *after, int columns, int rows) {
    int t = get_local_id(0), size = get_local_size(0), x = get_global_id(0);
    int west = max(t - 1, 0), east = min(t + 1, size - 1);
    before[t] = wall[x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int row = 1; row < rows; row++) {
        after[t] = min(min(before[west], before[t]), before[east]) + wall[row * columns + x];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (row == rows - 1) break;
        before[t] = after[t];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[x] = after[t];
}

kernel void escape_time(global int *out, int width, float step, int limit) {
    int x = get_global_id(0), y = get_global_id(1), count = 0;
    float cr = x * step - 2, ci = y * step - 1.25f, zr = 0, zi = 0;
    while (count < limit && zr * zr + zi * zi <= 4) {
        float next = zr * zr - zi * zi + cr;
        zi = 2 * zr * zi + ci;
        zr = next;
        count++;
    }
    out[y * width + x] = count;
}
