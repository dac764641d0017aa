// What the cpu backend's headers need of their own prelude. Twins borrow its rarer intrinsics, its
// 16-bit floats and its cooperative groups. The warp functions under those are the twins' own.
#pragma once

#define DG_SITE int = 0
#define DG_NO_SITE
#define DG_FAIL_AT(...) __trap()
#define DG_HAS_ACTIVEMASK

namespace standin_borrowed {

using u64 = unsigned long long;

template <class T> struct Same { using Type = T; };
template <bool> struct Only {};
template <> struct Only<true> { using Type = int; };
template <bool condition> using If = typename Only<condition>::Type;

template <class T, class Update>
T update_atomically(T* address, Update update) {
    T old = *address;
    *address = update(old);
    return old;
}

}  // namespace standin_borrowed

#define dg standin_borrowed
#include <devgraph_cpu/include/cuda/common.hpp>
#include <devgraph_cpu/include/cuda/intrinsics.hpp>
#include <devgraph_cpu/include/cuda/rounding.hpp>
#undef dg
