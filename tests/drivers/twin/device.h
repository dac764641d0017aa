// The CUDA and HIP device language on the host. It includes no standard header, to compile fast.
#pragma once

#include "link.h"

#define TWIN_EXPORT extern "C" __attribute__((visibility("default")))

TWIN_EXPORT standin::Link standin_link;
standin::Link standin_link;

// twins.py rewrites __shared__.
#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __block_size__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

extern "C" {
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
void* malloc(size_t);
void free(void*);
}

inline void* operator new(size_t, void* place) noexcept { return place; }

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

static constexpr const uint3& threadIdx = standin_link.thread;
static constexpr const uint3& blockIdx = standin_link.block;
static constexpr const uint3& blockDim = standin_link.block_dim;
static constexpr const uint3& gridDim = standin_link.grid_dim;
static constexpr int warpSize = TWIN_WARP_SIZE;

#ifdef TWIN_HIP
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#endif

template <class... Values>
int printf(const char* format, Values... values) {
    return standin_link.print(format, values...);
}

inline void __trap() { standin_link.fault(719); }
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : standin_link.fault(710))
#endif

#ifndef TWIN_HIP
extern "C" inline void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
    standin_link.set_conditional(handle, value);
}
#endif

// What -fsanitize=alignment calls.
extern "C" __attribute__((used)) inline void __ubsan_handle_type_mismatch_v1(void*, void*) {
    standin_link.fault(716);
}

namespace standin {

template <class T>
struct Same {
    using type = T;
};

template <class To, class From>
To bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

// Binds to the reference that stands for an `extern __shared__` array.
struct DynamicShared {
    template <class T>
    operator T&() const {
        return *reinterpret_cast<T*>(standin_link.shared);
    }
};

template <class T>
constexpr bool is_pointer = false;
template <class T>
constexpr bool is_pointer<T*> = true;

template <class T>
T argument(const char* bytes) {
    union Slot {
        Slot() {}
        T value;
    } slot;
    __builtin_memcpy((void*)&slot.value, bytes, sizeof(T));
    return slot.value;
}

template <unsigned...>
struct Indices {};

template <class Signature>
struct Entry;

template <class... Params>
struct Entry<void (*)(Params...)> {
    static constexpr TwinParam params[] = {{sizeof(Params), is_pointer<Params>}..., {}};

    template <unsigned... I>
    static void call(void (*kernel)(Params...), const char* args, const unsigned* offsets,
                     Indices<I...>) {
        kernel(argument<Params>(args + offsets[I])...);
    }

    template <void (*kernel)(Params...)>
    static void run(const char* args, const unsigned* offsets) {
        call(kernel, args, offsets, Indices<__integer_pack(sizeof...(Params))...>{});
    }
};

template <class... Params>
struct Entry<void (*)(Params...) noexcept> : Entry<void (*)(Params...)> {};

template <auto kernel>
constexpr TwinKernel twin_of(const char* name) {
    return {name, Entry<decltype(kernel)>::template run<kernel>, Entry<decltype(kernel)>::params};
}

}  // namespace standin

#include "math.h"
#include "sync.h"
#include "vectors.h"
// These build on the above.
#include "borrowed.h"
