// Every function here is defined against its prototype in NVIDIA's own header.
#pragma once

#include <algorithm>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "../core/core.h"

using namespace standin;
using Result = CUresult;

// Applies one of the attributes that launches and kernel nodes share.
void set_attribute(Dims& cluster, bool& cooperative, CUlaunchAttributeID id,
                   const CUlaunchAttributeValue& value);

inline bool is_zero(const void* first, const void* end) {
    return std::all_of(static_cast<const char*>(first), static_cast<const char*>(end),
                       [](char byte) { return !byte; });
}

inline void require_plain(const CUgraphEdgeData* edges, size_t count) {
    require(!edges || is_zero(edges, edges + count), InvalidValue,
            "edge data is for kernels, and the stand-in has none");
}

int function_attribute(const Function& function, CUfunction_attribute attribute);
void set_function_attribute(Function& function, CUfunction_attribute attribute, int value);
void parameter_info(const Function& function, size_t index, size_t* offset, size_t* size);

// A kernel of a library. It belongs to no context, and has a function in each.
struct LibraryKernel : Object {
    static constexpr char name[] = "kernel";
    struct Library* library;
    size_t index;  // Among the functions of the library's modules.
};

Function& function_in(Context& context, CUkernel kernel);

// Returns a function that refuses every call, or null if the name needs none.
void* placeholder_for(const char* name);
