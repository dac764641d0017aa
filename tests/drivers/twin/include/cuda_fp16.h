#pragma once

#define dg standin_borrowed
#include <devgraph_cpu/include/cuda/narrow.hpp>
#undef dg
