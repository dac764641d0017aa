// Fills for the patterns and addresses that the drivers' memsets do not take.
typedef unsigned long long u64;
struct Pattern { unsigned char bytes[64]; };
struct alignas(16) Line { u64 low, high; };

__device__ inline void fill(unsigned char *dest, const unsigned char *pattern, u64 length,
                            u64 repeats) {
    const u64 first = blockIdx.x * (u64)blockDim.x + threadIdx.x;
    const u64 stride = gridDim.x * (u64)blockDim.x, total = length * repeats;
    u64 head = 0, lines = 0;
    if (16 % length == 0 && total >= 32) {
        // Every aligned 16 bytes are the same: the pattern, turned by the unaligned head.
        head = (0 - (u64)dest) & 15;
        lines = (total - head) / 16;
        Line line = {0, 0};
        for (int i = 0; i < 8; i++) {
            line.low |= (u64)pattern[(head + i) & (length - 1)] << 8 * i;
            line.high |= (u64)pattern[(head + i + 8) & (length - 1)] << 8 * i;
        }
        for (u64 i = first; i < lines; i += stride) ((Line *)(dest + head))[i] = line;
    }
    for (u64 i = first; i < total - 16 * lines; i += stride) {
        const u64 at = i < head ? i : i + 16 * lines;
        dest[at] = pattern[at % length];
    }
}

extern "C" __global__ void fill_short(unsigned char *dest, Pattern pattern, u64 repeats,
                                      u64 length) {
    fill(dest, pattern.bytes, length, repeats);
}

extern "C" __global__ void fill_long(unsigned char *dest, const unsigned char *pattern,
                                     u64 repeats, u64 length) {
    fill(dest, pattern, length, repeats);
}
