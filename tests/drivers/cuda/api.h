// Every function here is defined against its prototype in NVIDIA's own header.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "../core/core.h"

using namespace standin;
using Result = CUresult;

// Applies one of the attributes that launches and kernel nodes share.
void set_attribute(Dims& cluster, bool& cooperative, CUlaunchAttributeID id,
                   const CUlaunchAttributeValue& value);
