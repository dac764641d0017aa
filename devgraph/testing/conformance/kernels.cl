// The conformance suite's required kernels. A backend with no OpenCL C gives the same ones, with the
// same parameter names and types, in `Backend.conformance_kernels`. Each optional kernel has a file
// of its own, so that a compiler which refuses one still takes the rest.

typedef float real;
typedef int extent;

__kernel void affine(__global float *dest, __global const float *src, float a, real b, extent n) {
    int i = get_global_id(0);
    if (i < n) dest[i] = a * src[i] + b;
}

// One work-item digests src, spins, then stirs the digest into dest. The result is defined however
// the two overlap, and it changes if launches are lost, repeated or reordered.
__kernel void fold(__global uint *dest, __global const uint *src,
                   int dest_size, int src_size, uint salt, int rounds) {
    if (get_global_id(0) != 0) return;
    uint digest = salt + (uint)get_global_size(0);
    for (int i = 0; i < src_size; i++) digest = digest * 31 + src[i];
    for (int i = 0; i < rounds; i++) digest = (digest ^ (digest >> 7)) * 5 + 1;
    for (int i = 0; i < dest_size; i++) dest[i] = dest[i] * 3 + digest + i;
}

// Each item gets its mirror image in the group, plus 100 times its right-hand neighbour.
__kernel void mirror(__global float *dest, __global const float *src, __local float *spare) {
    __local float tile[8];
    int i = get_local_id(0), size = get_local_size(0);
    tile[i] = src[get_global_id(0)];
    spare[i] = 100 * tile[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    dest[get_global_id(0)] = tile[size - 1 - i] + spare[(i + 1) % size];
}

// Each item stores its group ids and local ids as six decimal digits, plus origin->w.
__kernel void locate(__global int *out, __global const float4 *origin) {
    int code = 0;
    for (int axis = 0; axis < 3; axis++) code = code * 10 + get_group_id(axis);
    for (int axis = 0; axis < 3; axis++) code = code * 10 + get_local_id(axis);
    size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    out[row * get_global_size(0) + get_global_id(0)] = code + (origin ? (int)origin[0].w : 0);
}
