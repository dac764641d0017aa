// The kernels that merged and unmerged graphs are compared on. Each keeps to y[:n] and x[:n].

#define KERNEL(name) __kernel void name(__global float *y, __global const float *x, float a, int n)
#define ID int i = get_global_id(0)

// It ends in a product, and `add` starts with a sum.
KERNEL(scale) { ID; if (i < n) y[i] = a * x[i]; }
KERNEL(add) { ID; if (i >= n) return; y[i] = y[i] + x[i]; }
KERNEL(saxpy) { ID; if (i < n) y[i] += a * x[i]; }
KERNEL(damp) { ID; if (i < n) y[i] = (y[i] + x[i]) * a; }
KERNEL(root) { ID; y[i] = x[i] / sqrt(1.5f + a * a + fabs(y[i])); }
KERNEL(wave) { ID; y[i] = sin(x[i]) + a * exp(-fabs(y[i])); }
KERNEL(pairs) { ID; if (2 * i + 1 < n) y[2 * i] = a - x[2 * i + 1]; }
KERNEL(blur) { ID; if (i > 0 && i < n - 1) y[i] = a * (x[i - 1] + x[i + 1]) + 0.3f * x[i]; }
KERNEL(flip) { ID; if (i < n) y[i] = x[n - 1 - i] - a; }
KERNEL(sweep) { ID; for (; i < n; i += get_global_size(0)) y[i] = y[i] * a - x[i]; }

KERNEL(plane) {
    ID;
    int row = get_global_id(1), at = row * 12 + i;
    if (i < 12 && at < n) y[at] = a * x[at] + (row & 3);
}

KERNEL(place) {
    int at = get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (at < n) y[at] = a * x[at] + get_local_id(0) + get_num_groups(0) % 3;
}

KERNEL(rows) {
    ID;
    if (i >= n / 4) return;
    float total = a;
    for (int k = 0; k < 4; k++) total += 0.3f * x[4 * i + k];
    y[i] = total;
}

KERNEL(reduce) {
    ID;
    __local float part[8];
    int lane = get_local_id(0);
    part[lane] = i < n ? a * x[i] : 0;
    for (int width = 4; width; width /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < width) part[lane] += part[lane + width];
    }
    if (lane == 0 && i < n) y[get_group_id(0)] = part[0];
}
