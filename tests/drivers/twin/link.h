// What a host twin and the stand-in that runs it know of each other.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

namespace standin {

struct TwinParam {
    unsigned size;
    bool pointer;
};

struct TwinKernel {
    const char* name;
    void (*run)(const char* args, const unsigned* offsets);
    const TwinParam* params;  // Ends with size 0.
};

struct TwinVariable {
    const char* name;
    const volatile void* address;
};

// What the threads at one barrier brought to it.
struct Meeting {
    const unsigned long long* values;  // By lane.
    unsigned long long lanes;          // Those of a warp that came.
    unsigned votes;                    // The threads of a block whose value was not 0.
};

constexpr unsigned max_shared_bytes = 228 << 10;

struct Link {
    uint3 thread, block, block_dim, grid_dim;
    // For a warp, a mask of 0 meets whichever lanes have come with none.
    Meeting (*meet)(bool warp, unsigned long long mask, unsigned long long value);
    void (*fault)(int status);
    int (*print)(const char* format, ...);
    void (*set_conditional)(unsigned long long handle, unsigned value);
    alignas(1024) char shared[max_shared_bytes + 1024];
};

}  // namespace standin
