#pragma once

#include "cuda_fp16.h"
#define DG_BFLOAT16
#define dg standin_borrowed
#include <devgraph_cpu/include/cuda/narrow.hpp>
#undef dg
