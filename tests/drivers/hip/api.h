// Every function here is defined against its prototype in AMD's own header, of HIP 5.2 or later.
// Those marked EXPORT are missing from the older headers.
#pragma once

#include "../core/core.h"

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

using namespace standin;

// HIP keeps each thread's last error for hipGetLastError.
hipError_t Result(int status);

Task copy_of(void* dest, const void* src, size_t size, hipMemcpyKind kind);
