// One leapfrog step on a grid with fixed edges. `before` becomes the next field.
__kernel void advance(__global float *before, __global const float *now, float c2, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < n - 2) {
        int i = (y + 1) * n + x + 1;
        float around = now[i - 1] + now[i + 1] + now[i - n] + now[i + n];
        before[i] = 2.0f * now[i] - before[i] + c2 * (around - 4.0f * now[i]);
    }
}

// Shakes one cell at `time + offset`.
__kernel void shake(__global float *field, int cell, float time, float offset) {
    field[cell] += sin(time + offset);
}
