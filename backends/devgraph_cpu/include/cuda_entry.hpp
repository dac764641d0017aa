// Entry points, signatures and variables of a CUDA C++ program. It follows the parameter trait.

DG_VECTORS(char) DG_VECTORS(uchar) DG_VECTORS(short) DG_VECTORS(ushort)
DG_VECTORS(int) DG_VECTORS(uint) DG_VECTORS(long) DG_VECTORS(ulong)
DG_VECTORS(longlong) DG_VECTORS(ulonglong) DG_VECTORS(float) DG_VECTORS(double)

namespace dg {

enum Mode { MERGED, GROUPS, FIBERS };

template <class T> constexpr bool is_buffer = dg_param<T>::code & 1;

template <class T> constexpr bool is_reference = false;
template <class T> constexpr bool is_reference<T &> = true;

template <class T> static DG_FORCE T next_argument(Arguments &in) {
    if constexpr (is_buffer<T>) return in.buffer<T>();
    else return in.value<T>();
}

// A kernel's guard compares a global id of type `Index` with the parameter at `position`, if any.
template <class Index, int position> struct Guard {
    template <class Bound, class... Rest>
    static DG_FORCE Span span(const Item &group, Bound bound, Rest... rest) {
        constexpr unsigned kind = dg_lanes<Bound>::kind;
        constexpr bool integer = (kind == 2 || kind == 3) && !__is_class(Bound);
        if constexpr (position > 0) return Guard<Index, position - 1>::span(group, rest...);
        else if constexpr (integer)
            return {0, Span::cut<Index, false>(group, group.origin.x, bound)};
        else return {0, 0};
    }
    static constexpr bool exists = position >= 0;
};

// Naming the kernel also makes the compiler check an instance of a template that nothing calls.
template <auto kernel, class Function = decltype(kernel)> struct Signature {
    static_assert(sizeof(Function) == 0, "a kernel must return void");
};

template <auto kernel, class... Params> struct Signature<kernel, void (*)(Params...)> {
    static_assert(!(is_reference<Params> || ...), "a kernel's parameter cannot be a reference");
    u64 words[1 + sizeof...(Params)] = {sizeof...(Params), dg_param<Params>::code...};
    static constexpr u64 BYTES = (0 + ... + ((sizeof(Params) + 7) / 8 * 8));
};

// Runs `entry` with the addresses of variables before the `bytes` of the launch's own arguments.
template <u64 bytes, class... Variables>
static void with_variables(Entry entry, const Launch *launch, u64 first, u64 last,
                           Services *services, Variables &...variables) {
    struct {
        Launch launch;
        const volatile void *addresses[sizeof...(Variables)];
        char arguments[bytes + 1];
    } longer{*launch, {__builtin_addressof(variables)...}};
    __builtin_memcpy(longer.arguments, launch + 1, bytes);
    entry(&longer.launch, first, last, services);
}

template <Mode mode, class Guard, auto kernel, class Function = decltype(kernel)> struct Kernel {};

template <Mode mode, class Guard, auto kernel, class... Params>
struct Kernel<mode, Guard, kernel, void (*)(Params...)> {
    static constexpr int BUFFERS = (0 + ... + is_buffer<Params>);

    static DG_FORCE void run_group(const Launch *launch, const Item &group, Params... args) {
        if constexpr (mode == FIBERS) {
            fiber_services = group.services;
            each_fiber(launch, group,
                       [=](const Item &item) { enter(item, false), kernel(args...); });
        } else {
            Span span{0, group.width};
            if constexpr (Guard::exists) span = Guard::span(group, args...);
            each_item<Guard::exists>(group, span,
                                     [&](const Item &item, int, bool passes)
                                         DG_LAMBDA { enter(item, passes), kernel(args...); });
        }
    }

    // A constructor, because only braces promise to evaluate arguments from left to right.
    struct Call {
        DG_FORCE Call(const Launch *launch, u64 first, u64 last, Services *services,
                      Params... args) {
            each_group<mode == MERGED>(launch, first, last, services,
                                       [&](const Item &group)
                                           DG_LAMBDA { run_group(launch, group, args...); });
        }
    };

    static DG_FORCE void run(const Launch *launch, u64 first, u64 last, Services *services) {
        Arguments in(launch, BUFFERS, services);
        Call{launch, first, last, services, next_argument<Params>(in)...};
    }
};

struct Variable {
    const volatile void *address;
    u64 nbytes;  // Zero if it is `const`: the compiler may have put its value into the code.
};

template <class T> constexpr bool is_const = false;
template <class T> constexpr bool is_const<const T> = true;

template <class T> constexpr Variable describe(T &object) {
    return {__builtin_addressof(object), is_const<T> ? 0 : sizeof object};
}

// Hides a variable's address from the compiler, unless it is `const`.
template <class T> constexpr T &movable(T &object) {
    if constexpr (is_const<T>) return object;
    else return *static_cast<T *>(opaque((void *)__builtin_addressof(object)));
}

}  // namespace dg

#define DG_TABLE extern "C" __attribute__((visibility("default"))) const
#define DG_EXPORT_SIGNATURE(index, ...) DG_TABLE dg::Signature<__VA_ARGS__> dg_params_##index = {};
#define DG_EXPORT_ENTRY(index, ...)                                                                \
    DG_ENTRY(dg_entry_##index) {                                                                   \
        dg::Kernel<__VA_ARGS__>::run(dg_launch, dg_first, dg_last, dg_services);                   \
    }
#define DG_EXPORT_WITH_VARIABLES(index, inner, ...)                                                \
    DG_ENTRY(dg_entry_##index) {                                                                   \
        dg::with_variables<dg_params_##index.BYTES>(dg_unit_##inner::dg_entry_##inner, dg_launch,  \
                                                    dg_first, dg_last, dg_services, __VA_ARGS__);  \
    }
#define DG_REFERENCE(name, symbol)                                                           \
    __attribute__((visibility("default"), used)) decltype(dg_own_##name) &name __asm__(symbol) = \
        dg::movable(dg_own_##name);
#define DG_DYNAMIC_SHARED(name) \
    dg_type_##name &name = *reinterpret_cast<dg_type_##name *>(dg::dynamic_shared);
