#pragma once

#define dg standin_borrowed
#include <devgraph_cpu/include/cuda/groups.hpp>
#undef dg
