// What the headers of this folder share. cuda_library.py adds each to the programs that need it.
// Their functions are templates, so that a program's own function of the same signature wins.

#define DG_BUILTIN template <class = void> static inline

namespace dg {

// CUDA's four ways to round, as the names of its conversions end.
enum Rounding { rn, rz, rd, ru };
#define DG_ROUNDINGS(each, ...) \
    each(__VA_ARGS__, rn) each(__VA_ARGS__, rz) each(__VA_ARGS__, rd) each(__VA_ARGS__, ru)

// Rounds to an integer. What is out of range saturates, and NaN gives what it gives on a GPU.
template <class To, Rounding rounding, class From> static inline To to_integer(From given) {
    constexpr bool is_signed = To(-1) < 0;
    constexpr To least = is_signed ? To(1ull << (8 * sizeof(To) - 1)) : 0, most = ~least;
    constexpr To of_nan = sizeof(To) == 8 || sizeof(From) == 8 ? 1ull << (8 * sizeof(To) - 1) : 0;
    const From x = rounding == rn   ? rint(given)
                   : rounding == rd ? floor(given)
                   : rounding == ru ? ceil(given)
                                    : given;
    return x != x ? of_nan : x <= From(least) ? least : x >= From(most) ? most : To(x);
}

}  // namespace dg
